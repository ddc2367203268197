// The names that have been found in modules so far. A packed trace carries them, for machines without the
// modules.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "analyzer/symbols/frame.h"

namespace gputrace::symbols {

inline constexpr char kNamesFile[] = "names.json";

struct ModuleKey {
    std::string path;
    std::vector<uint8_t> build_id;
    auto operator<=>(const ModuleKey&) const = default;
};

// By ELF address.
struct ModuleNames {
    std::map<uint64_t, std::vector<Frame>> frames;
    std::map<uint64_t, std::string> variables;
    std::string problem;
    bool is_packed = false;  // then no file on this machine is asked
};

using KnownNames = std::map<ModuleKey, ModuleNames>;

std::string to_json(const KnownNames& names);

// Adds what the file has, if there is one. False if it is damaged.
bool load_names(const std::filesystem::path& file, KnownNames& names);

}  // namespace gputrace::symbols
