// Python loops whose body, and not their head, shows what they wait for.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace gputrace::monitor {

struct RewrittenLoop {
    std::string head;
    std::vector<std::string> body;  // without the way out
    size_t line = 0;                // of the test or the call, from 1
};

// Of a `while True` with one way out: `if done: break` gives `while not done:`.
std::optional<RewrittenLoop> with_test_as_condition(std::span<const std::string> body);

// Of `while pending:`, the statement that leaves only the unfinished threads, children or tasks in that list.
// Its head stays empty.
std::optional<RewrittenLoop> without_sifting(std::string_view head, std::span<const std::string> body);

// Of a `while True`, a wait for a task or a child in a `try`, which is left unless that times out. Its head
// stays empty.
std::optional<RewrittenLoop> without_retried_wait(std::span<const std::string> body);

}  // namespace gputrace::monitor
