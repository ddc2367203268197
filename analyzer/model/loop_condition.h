// What a loop waits for, as far as its first line shows.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace gputrace {

// What its condition joins with `and`, each as the head of a loop of its own.
std::vector<std::string> tests_of(std::string_view head);

// Whether it goes on until a flag is set or a file exists. A loop that compares numbers, calls other
// functions or has no condition may be waiting for a count or a deadline.
bool tests_only_flags(std::string_view head);

// Likewise, until a variable or an event of the program's own is set. Another object's attribute may be a
// property that asks anyone.
bool awaits_a_plain_flag(std::string_view head);

// Until an item is in one of the program's own containers.
bool awaits_an_item(std::string_view head);

// Until a queue is empty, or is not.
bool awaits_a_queue(std::string_view head);

// Until they have finished.
bool awaits_threads(std::string_view head);
bool awaits_futures(std::string_view head);

// Whether its condition is named as a service's flag for stopping is: `running`, `should_stop()`.
bool tests_a_stop_flag(std::string_view head);

bool names_a_stop_flag(std::string code);

}  // namespace gputrace
