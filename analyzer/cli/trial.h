// Runs a short command under the recorder, and reads what it recorded.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "analyzer/model/run.h"

namespace gputrace::cli {

// A new folder in `parent`, removed with all that is in it. Throws std::system_error.
class ScratchFolder {
public:
    explicit ScratchFolder(const std::filesystem::path& parent);
    ScratchFolder(const ScratchFolder&) = delete;
    ScratchFolder& operator=(const ScratchFolder&) = delete;
    ~ScratchFolder();

    const std::filesystem::path& path() const { return path_; }

private:
    std::filesystem::path path_;
};

struct Trial {
    Ending ending;       // still running if it was given up on
    std::string output;  // the last line of each stream
    std::string errors;
    std::map<std::string, CallTotals> calls;
    bool has_python_frames = false;
    bool had_monitor = false;

    bool saw(const std::string& call) const { return calls.contains(call) && calls.at(call).count > 0; }

    // For one that did not end well: how it ended, and its last words.
    std::string failure() const;
};

enum class Recorded { no, without_monitor, with_monitor };

Trial try_command(const std::vector<std::string>& command, Recorded recorded);

}  // namespace gputrace::cli
