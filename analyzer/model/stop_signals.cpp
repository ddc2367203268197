#include "analyzer/model/stop_signals.h"

#include <algorithm>
#include <array>
#include <csignal>

namespace gputrace {
namespace {

// Python catches SIGINT by itself, and so does asyncio.run. faulthandler.register, which ends no wait, does
// not pass through the signal module.
bool is_set_by_the_program(const Stack& stack) {
    auto frame = std::ranges::find_if(stack.frames, &Frame::is_python);
    if (frame == stack.frames.end() || !frame->is_in_library() || !frame->file.ends_with("/signal.py"))
        return false;
    frame = std::find_if(frame + 1, stack.frames.end(), [](const Frame& caller) {
        return caller.is_python && !caller.function.ends_with("add_signal_handler");
    });
    return frame != stack.frames.end() && !frame->is_in_library();
}

}  // namespace

bool handles_a_stop_signal(const Run& run, ProcessId process, const format::FileHeader& header,
                           const read::SeenProcess& seen) {
    const auto is_handled = [&](int signal) {
        return (seen.caught_signals >> (signal - 1) & 1) != 0 &&
               (header.python_version == 0 ||
                is_set_by_the_program(run[StackRef{process, header.python_handlers[signal]}]));
    };
    return seen.catches_sigterm ||
           std::ranges::any_of(std::array{SIGHUP, SIGINT, SIGQUIT, SIGUSR1, SIGUSR2}, is_handled);
}

}  // namespace gputrace
