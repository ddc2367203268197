#include "analyzer/model/endings.h"

#include <algorithm>

namespace gputrace {
namespace {

bool is_main_thread_s_last(const Run& run, const Exception& exception) {
    return exception.tid == run[exception.stack.process].pid &&
           std::ranges::none_of(run.exceptions, [&](const Exception& other) {
               return other.stack.process == exception.stack.process && other.tid == exception.tid &&
                      other.time > exception.time;
           });
}

bool follows(const Crash& crash, const Exception& exception) {
    constexpr std::chrono::seconds kShutdown{10};
    const bool is_exiting =
        crash.has(format::kFinalizingPython) || crash.has(format::kExiting) || crash.exiting_tid != 0;
    return crash.stack.process == exception.stack.process && is_exiting && crash.time > exception.time &&
           crash.time - exception.time < kShutdown;
}

}  // namespace

bool ended_its_process(const Run& run, const Exception& exception) {
    const auto is_after = [&](const Crash& crash) { return follows(crash, exception); };
    return (has_failed(run[exception.stack.process].ending) ||
            std::ranges::any_of(run.faults.crashes, is_after)) &&
           is_main_thread_s_last(run, exception);
}

bool is_after_fatal_exception(const Run& run, const Crash& crash) {
    return std::ranges::any_of(run.exceptions, [&](const Exception& exception) {
        return follows(crash, exception) && !is_request_to_stop(exception) &&
               is_main_thread_s_last(run, exception);
    });
}

const Exception* exception_that_ended(const Run& run) {
    const auto found = std::ranges::find_if(run.exceptions, [&](const Exception& exception) {
        return exception.stack.process == run.root() && ended_its_process(run, exception);
    });
    return found != run.exceptions.end() ? &*found : nullptr;
}

bool is_request_to_stop(const Exception& exception) {
    return exception.type == "KeyboardInterrupt" || exception.type == "SignalException";
}

bool tells_of_a_failed_child(const Exception& exception) {
    return exception.type == "ChildFailedError" || exception.type == "ProcessExitedException" ||
           exception.type == "CalledProcessError";
}

bool tells_of_a_lost_rank(const Exception& exception) {
    const auto says = [&](const char* words) { return exception.message.find(words) != std::string::npos; };
    const bool is_closed = says("closed by peer") || says("reset by peer") || says("Broken pipe") ||
                           says("Connection was likely closed");
    return says("ncclRemoteError") || says("remote process exited") ||
           (is_closed && (says("gloo") || says("c10d") || exception.type.ends_with("DistNetworkError")));
}

}  // namespace gputrace
