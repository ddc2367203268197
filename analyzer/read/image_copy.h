// A compressed copy of a .gpt file that is consistent although its writer goes on.
#pragma once

#include <map>
#include <string>

#include "analyzer/read/image_bytes.h"

namespace gputrace::read {

// Construct one for each file of the run, and only then finish any. The waits that are left in the copies
// were then all in progress at one moment, so a cycle among them is real. Both throw DamagedFile.
class ImageCopy {
public:
    explicit ImageCopy(std::filesystem::path path);

    // A packed trace is read as of the moment that it was made, and any other copy as of now.
    enum class Reading { as_of_then, as_of_now };
    std::string finish(Reading reading) const;

    bool was_running() const { return was_running_; }

private:
    std::filesystem::path path_;
    bool was_running_ = false;
    std::map<uint64_t, std::string>
        threads_;  // the first reading of that table, by the offsets of its chunks
};

}  // namespace gputrace::read
