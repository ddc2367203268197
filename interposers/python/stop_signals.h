// Notes when the interpreter is sent a signal to stop. A job that then saves its work and exits with 0 leaves
// no other sign that it did not get over its hang.
//
// The interpreter has one native handler for all signals. The kernel is given a stand-in, which notes the
// time and goes on to that one. So there is nothing to keep in step, and the stand-in is right wherever it
// ends up.
#pragma once

#include <csignal>

namespace gputrace::interposers::python {

// With the GIL, for an action that is about to be set. `is_from_python` if signal.signal sets it.
void learn_native_handler(int signal, const struct sigaction& action, bool is_from_python);

// What the kernel is to have.
sighandler_t handler_to_install(int signal, sighandler_t handler);

// What the program had set, of what the kernel has.
sighandler_t handler_to_show(sighandler_t installed);

}  // namespace gputrace::interposers::python
