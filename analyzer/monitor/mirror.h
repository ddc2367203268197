// Copies live files from local storage to a trace folder on a network file system.
// shim/format/live_folder.h has the layout.
#pragma once

#include <chrono>
#include <filesystem>
#include <optional>

#include "analyzer/monitor/held_folder.h"

namespace gputrace::monitor {

// The folder that a run's processes on this host write to, or are going to: `run_folder` itself, on a local
// disk.
std::filesystem::path live_folder_of(const std::filesystem::path& run_folder);

// The reverse.
std::filesystem::path run_folder_of(const std::filesystem::path& live_folder);

// Does nothing where the live folder is the run's folder. Never throws: a copy that fails is tried again
// later.
class Mirror {
public:
    explicit Mirror(const std::filesystem::path& live_folder);

    void copy_if_due();  // a few times a second
    void copy_now();     // at each stall and death
    void finish();       // when the run is over; removes the live folder

private:
    using Clock = std::chrono::steady_clock;

    void follow_destination();
    // True if everything was copied, and no process runs any more.
    bool copy();

    std::filesystem::path live_;
    std::optional<HeldFolder> destination_;
    Clock::duration period_;
    Clock::time_point began_ = Clock::now();
    Clock::time_point due_;
};

}  // namespace gputrace::monitor
