#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "analyzer/symbols/names.h"

namespace gputrace {

// Or the program itself.
struct Library {
    std::string path;
    uint64_t size = 0;     // 0 if unknown
    std::string build_id;  // known if it appears in a stack

    // Without its version, or the hash that a wheel adds: "libgomp" for libgomp-a34b3233.so.1.0.0.
    std::string name() const;
    std::string file() const { return path.substr(path.rfind('/') + 1); }

    auto operator<=>(const Library&) const = default;
};

// What each process had loaded, other than the recorder and what it inherited by a fork.
std::vector<std::pair<ProcessId, Library>> libraries_of(const read::Recording& recording);

}  // namespace gputrace
