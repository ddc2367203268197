// Where in its stream each CUDA event was last recorded. Once the event is done, so is all before that mark.
#pragma once

#include <cstdint>
#include <optional>

#include "shim/format/resources.h"

namespace gputrace::shim {

struct EventMark {
    format::LaunchRecord settling;  // as of when the call began
    format::Ticks returned;         // a wait that began before this may have been for an earlier record
};

// A mark that another event's displaces only leaves more suspects.
void set_event_mark(uint64_t event, const EventMark& mark);
void clear_event_mark(uint64_t event);

// Only once: programs ask about a finished event again and again.
std::optional<EventMark> take_event_mark(uint64_t event);

}  // namespace gputrace::shim
