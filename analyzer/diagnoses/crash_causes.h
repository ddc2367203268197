// What a crash's signal, address and stack say of its cause.
#pragma once

#include "analyzer/model/run.h"

namespace gputrace {

struct Cause {
    std::string words;
    std::string advice;
};

Cause cause_of(const Run& run, const Crash& crash);

// Python, as it shuts down, has stopped a daemon thread in the middle of a read or a write.
bool is_for_lock_of_a_stream(const Run& run, const Crash& crash);

// Not in `raise`, where every abort ends.
std::string place_of_crash(Stack stack);

// Whether it has a native frame of one of these.
bool passes_through(const Stack& stack, std::initializer_list<std::string_view> functions);

// A `catch` block that calls std::terminate for another reason has an exception too.
bool is_for_its_exception(const Run& run, const Crash& crash);

// Python, as it shut down, ended a thread that was inside C++ code.
bool is_for_the_end_of_a_daemon(const Run& run, const Crash& crash);

}  // namespace gputrace
