#pragma once

#include <span>

namespace gputrace::shim {

// Runs `start` in a task that shares this memory, and sleeps until that has ended or called exec. No handler
// of the program's runs in it, and errno is kept. Returns its id, or -1.
int run_in_clone(int (*start)(void*), void* argument, std::span<char> stack, int flags);

}  // namespace gputrace::shim
