// Whether a program got over a limit that it met.
#pragma once

#include <string>

#include "analyzer/model/limits.h"

namespace gputrace {

struct Aftermath {
    std::string consequence;  // "aborted with SIGABRT"; empty if it recovered
    const Crash* crash = nullptr;
    const Exception* exception = nullptr;
};

Aftermath aftermath_of(const Run& run, const Exhaustion& exhaustion);

// Puts first the refusal at the place where the process failed, and drops those that its thread had got past.
void begin_at_fatal_refusal(const Run& run, const Aftermath& aftermath, Exhaustion& exhaustion);

}  // namespace gputrace
