// Which process is the monitor of a run on this host: see format::kMonitorClaim.
#pragma once

#include <filesystem>

namespace gputrace::monitor {

// A descriptor that holds the claim for as long as it is open, or -1 if another has it.
int take_claim(const std::filesystem::path& live_folder);
bool is_claimed(const std::filesystem::path& live_folder);

// An empty file, which the monitor removes once it has taken a snapshot that began after it appeared.
std::filesystem::path request_in(const std::filesystem::path& live_folder);

}  // namespace gputrace::monitor
