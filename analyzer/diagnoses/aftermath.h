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

}  // namespace gputrace
