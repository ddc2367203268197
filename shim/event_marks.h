// Where in its stream each CUDA event was last recorded. Once the event is done, so is all before that mark.
#pragma once

#include <cstdint>
#include <optional>

#include "shim/format/resources.h"

namespace gputrace::shim {

// A mark that another event's displaces only leaves more suspects.
void set_event_mark(uint64_t event, const format::LaunchRecord& mark);
void clear_event_mark(uint64_t event);

// Only once: programs ask about a finished event again and again.
std::optional<format::LaunchRecord> take_event_mark(uint64_t event);

}  // namespace gputrace::shim
