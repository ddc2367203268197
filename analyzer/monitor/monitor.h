// The monitor of one run on this host. See docs/hangs.md.
#pragma once

#include <chrono>
#include <filesystem>
#include <memory>

namespace gputrace::monitor {

// Whoever owns it calls step() in a loop, and must leave the reaping of its children to it.
class Monitor {
public:
    // With `prints`, the verdict on a hang goes to stderr too. `claim` is a descriptor, and becomes its own.
    Monitor(const std::filesystem::path& live_folder, int claim, bool prints);
    Monitor(const Monitor&) = delete;
    Monitor& operator=(const Monitor&) = delete;
    ~Monitor();

    // Does what is due, and returns how long until the next call. It never waits for the job.
    std::chrono::nanoseconds step();

    // Whether the run has had no process here for a moment, or its folder is gone.
    bool is_over() const;
    bool has_lost_its_folder() const;

    // Takes note of the last ends, and writes everything out.
    void finish();

private:
    class State;
    std::unique_ptr<State> state_;
};

}  // namespace gputrace::monitor
