// What a blocked thread's system call waits for.
#pragma once

#include "analyzer/model/sightings.h"
#include "analyzer/monitor/descriptors.h"
#include "analyzer/monitor/proc.h"
#include "analyzer/monitor/remote.h"

namespace gputrace::monitor {

bool has_timeout(const SystemCall& call);

// Whether it is a wait on an epoll set of one. Given the descriptors, those that stand for a process or lead
// to a child do not count.
bool has_one_descriptor(const SystemCall& call, int32_t pid, Descriptors* but_for_children = nullptr);

// Fills in what `doing` awaits, and returns the pids that could end the wait through a descriptor.
std::vector<int32_t> interpret(const SystemCall& call, int32_t pid, const Remote& memory,
                               Descriptors& descriptors, Doing& doing);

}  // namespace gputrace::monitor
