// Copies live files from local storage to a trace folder on a network file system.
#pragma once

#include <filesystem>

namespace gputrace::monitor {

// The folder that a run's processes on this host write to: `run_folder` itself, on a local disk.
std::filesystem::path live_folder_of(const std::filesystem::path& run_folder);

// Does nothing where the live folder is the run's folder.
class Mirror {
public:
    explicit Mirror(const std::filesystem::path& live_folder);

    void copy_if_due();  // a few times a second
    void copy_now();     // at each stall and death
    void finish();       // when the run is over
};

}  // namespace gputrace::monitor
