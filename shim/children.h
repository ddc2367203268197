// The processes that this one has started, and how they ended.
#pragma once

#include <cstdint>

#include "shim/format/records.h"

namespace gputrace::shim {

struct Thread;

void record_child(Thread& creator, int32_t pid, format::StackId stack, format::Ticks time);
void record_reaping(Thread& reaper, int32_t pid, int wait_status, format::Ticks time);
void record_signal_to_child(const Thread& sender, int32_t pid, int signal, format::StackId stack);

void restart_children_after_fork();

}  // namespace gputrace::shim
