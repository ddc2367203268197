// Which process is the monitor of a run on this host (see format::kMonitorClaim), and how to ask it to look.
#pragma once

#include <filesystem>

namespace gputrace::monitor {

// A descriptor that holds the claim for as long as it is open, or -1 if another has it.
int take_claim(const std::filesystem::path& live_folder);
bool is_claimed(const std::filesystem::path& live_folder);

inline constexpr char kRequestPrefix[] = "monitor-request-";

// An empty file, which the monitor removes once it has taken a snapshot that began after it appeared.
std::filesystem::path request_in(const std::filesystem::path& live_folder);

// Waits for it. False unless the run is going on, on this machine, with a monitor.
bool ask_for_snapshot(const std::filesystem::path& run_folder);

}  // namespace gputrace::monitor
