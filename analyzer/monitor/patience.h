// Loops that do nothing but wait for something, and perhaps say so. What they print and count is no progress.
#pragma once

#include <span>
#include <string>
#include <string_view>

namespace gputrace::monitor {

struct Patience {
    bool is_aloud = false;     // it prints or counts meanwhile
    bool is_one_wait = false;  // as if the wait had no timeout: nothing else ends the loop
};

// `body` has a statement or a line of one in each string. `waiting` is the line that the thread is in.
Patience patience_of(std::string_view head, std::span<const std::string> body, std::string_view waiting,
                     std::span<const std::string> file);

// Of a loop that repeats one wait until it succeeds, and runs `body` after each timeout.
Patience patience_between_tries(std::string_view waiting, std::span<const std::string> body,
                                std::span<const std::string> file);

// Whether these lines only sleep, count and print, by every call that is in them.
bool only_passes_time(std::span<const std::string> body, std::span<const std::string> file);

}  // namespace gputrace::monitor
