// What a thread's source says that it will do once enough time has passed. Printing, trying again, noting the
// time, and failing as a watchdog does are no action: they end nobody's wait.
#pragma once

#include <span>
#include <string>
#include <string_view>

namespace gputrace::monitor {

struct ClockTests {
    bool has_any = false;
    bool has_action = false;       // under an `if` that asks the time
    bool has_other_tests = false;  // an `if` that asks anything else, or more
};

ClockTests clock_tests_in(std::span<const std::string> body);

// Whether a loop's head reads the clock, itself or through a function that `lines` define or that is named
// so.
bool asks_the_time(std::span<const std::string> lines, std::string_view head);

// What follows when the call in this line of Python raises queue.Empty. Lines count from 1.
enum class OnEmptyQueue { nothing, a_message, an_action };
OnEmptyQueue on_empty_queue(std::span<const std::string> lines, int line);

}  // namespace gputrace::monitor
