// Python's `while True` with one way out, which then serves as its condition.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

namespace gputrace::monitor {

struct RewrittenLoop {
    std::string head;
    std::vector<std::string> body;  // without the way out
    size_t line = 0;                // of the test or the call, from 1
};

// `if done: break` gives `while not done:`.
std::optional<RewrittenLoop> with_test_as_condition(std::span<const std::string> body);

// A wait for a task or a child in a `try`, which is left unless that times out. Its head stays empty.
std::optional<RewrittenLoop> without_retried_wait(std::span<const std::string> body);

}  // namespace gputrace::monitor
