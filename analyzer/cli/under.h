#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace gputrace::cli {

// The command that runs `command` under that profiler. Called once LD_PRELOAD and GPUTRACE_* are set in
// this process's environment, which it may change. Throws InputError.
std::vector<std::string> under_profiler(const std::string& profiler, const std::vector<std::string>& command,
                                        const std::filesystem::path& run_folder);

}  // namespace gputrace::cli
