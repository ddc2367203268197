// The part of the model that the monitor adds: what no hook can see.
#pragma once

#include <cstdint>
#include <string>

#include "analyzer/model/resources.h"

namespace gputrace {

enum class Activity {
    blocked,    // in one system call, throughout
    polling,    // wakes, finds nothing changed, and sleeps again
    spinning,   // the same without sleeping
    computing,  // or anything else that changes something
    stopped,    // by a signal or a debugger
};

// A thread, as the snapshot of the last stall found it.
struct Sighting {
    Activity activity = Activity::blocked;
    std::string system_call;  // empty outside one
    StackRef stack;
};

// A stretch without progress that lasted until the job was ended, or lasts until now.
struct Stall {
    Time since{};
    Time seen{};
};

// What a process used at one moment.
struct Usage {
    Time time{};
    Time cpu{};
    uint64_t resident = 0;
    uint64_t threads = 0;
    uint64_t descriptors = 0;
};

}  // namespace gputrace
