#pragma once

#include <filesystem>

namespace gputrace::monitor {

// Does nothing unless the run is going on, on this machine.
void ask_for_snapshot(const std::filesystem::path& run_folder);

}  // namespace gputrace::monitor
