#include "analyzer/model/endings.h"

#include <algorithm>
#include <csignal>

#include "analyzer/model/fork_server.h"
#include "analyzer/model/last_words.h"
#include "analyzer/model/remote_tasks.h"
#include "analyzer/model/stack_kinds.h"
#include "analyzer/model/wording.h"
#include "analyzer/symbols/source_code.h"

namespace gputrace {
namespace {

constexpr std::chrono::seconds kShutdown{10};

bool is_main_thread_s_last(const Run& run, const Exception& exception) {
    return exception.tid == run[exception.stack.process].pid &&
           std::ranges::none_of(run.exceptions, [&](const Exception& other) {
               return other.stack.process == exception.stack.process && other.tid == exception.tid &&
                      other.time > exception.time;
           });
}

bool follows(const Crash& crash, const Exception& exception) {
    const bool is_exiting =
        crash.has(format::kFinalizingPython) || crash.has(format::kExiting) || crash.exiting_tid != 0;
    return crash.stack.process == exception.stack.process && is_exiting && crash.time > exception.time &&
           crash.time - exception.time < kShutdown;
}

// The interrupt is recorded just before what is raised while it is being handled. What the program's own
// handler fails at, such as a last checkpoint, is a failure.
bool is_library_s_answer_to_ctrl_c(const Run& run, const Exception& exception) {
    const std::vector<Frame>& frames = run[exception.stack].frames;
    const auto own = std::ranges::find_if_not(frames, &Frame::is_in_library);
    return std::ranges::any_of(run.exceptions, [&](const Exception& other) {
        if (other.type != "KeyboardInterrupt" || other.stack.process != exception.stack.process ||
            other.tid != exception.tid || other.time > exception.time ||
            exception.time - other.time > std::chrono::seconds(1) || run[other.stack].frames.empty())
            return false;
        const Frame& catcher = run[other.stack].frames.back();
        return std::any_of(frames.begin(), own,
                           [&](const Frame& frame) { return frame.shares_function_with(catcher); });
    });
}

}  // namespace

bool was_told_to_stop(const Ending& ending) {
    const int number = signal_behind(ending);
    return number == SIGTERM || number == SIGINT || number == SIGHUP;
}

bool ended_its_process(const Run& run, const Exception& exception) {
    const auto is_after = [&](const Crash& crash) { return follows(crash, exception); };
    const Process& process = run[exception.stack.process];
    const bool was_overtaken = process.parent && process.ending.is_over() &&
                               was_told_to_stop(process.ending) &&
                               process.ending.time - exception.time < kShutdown;
    return (has_failed(process.ending) || was_overtaken ||
            std::ranges::any_of(run.faults.crashes, is_after)) &&
           is_main_thread_s_last(run, exception);
}

// Programs also leave on request, through exceptions such as click's Exit, or from a signal handler.
bool is_cause_of_exit(const Run& run, const Exception& handled, const Stack& exit) {
    const bool is_error = (handled.type.ends_with("Error") || handled.type.ends_with("Exception")) &&
                          handled.type != "CancelledError";
    // The built-in exit is written in Python.
    const auto caller = std::ranges::find_if(exit.frames, [](const Frame& frame) {
        return frame.is_python && frame.file.find("_sitebuiltins") == std::string::npos;
    });
    const std::vector<Frame>& traceback = run[handled.stack].frames;
    const auto is_earlier = [&](const Exception& other) {
        return other.stack.process == handled.stack.process && other.tid == handled.tid;
    };
    return (is_error || handled.type == "KeyboardInterrupt") && caller != exit.frames.end() &&
           !traceback.empty() && caller->shares_function_with(traceback.back()) &&
           std::ranges::none_of(run.exceptions, is_earlier);
}

bool is_after_fatal_exception(const Run& run, const Crash& crash) {
    return std::ranges::any_of(run.exceptions, [&](const Exception& exception) {
        return follows(crash, exception) && !is_request_to_stop(run, exception) &&
               is_main_thread_s_last(run, exception);
    });
}

const Exception* exception_that_ended(const Run& run, ProcessId process) {
    const auto found = std::ranges::find_if(run.exceptions, [&](const Exception& exception) {
        return exception.stack.process == process && ended_its_process(run, exception);
    });
    return found != run.exceptions.end() ? &*found : nullptr;
}

bool is_request_to_stop(const Run& run, const Exception& exception) {
    using namespace std::chrono_literals;
    const auto was_stopped_then = [&](const LastWords& words) {
        const Process& worker = run[words.process];
        return employer_of(run, worker) == exception.stack.process && words.killer_tid == 0 &&
               !words.follows_a_kill && worker.ending.kind == Ending::Kind::killed &&
               worker.ending.code == SIGTERM && worker.ending.time > exception.time - 30s &&
               tells_of_a_loss(exception, worker);
    };
    return exception.type == "KeyboardInterrupt" || exception.type == "SignalException" ||
           is_library_s_answer_to_ctrl_c(run, exception) ||
           std::ranges::count_if(run.watch.last_words, was_stopped_then) > 1;
}

bool says_a_worker_died(const Exception& exception) {
    const auto says = [&](const char* word) { return exception.message.find(word) != std::string::npos; };
    return (says("subprocess") || says("worker")) &&
           (says(" died") || says("exited unexpectedly") || says("terminated") || says("killed"));
}

bool has_the_pid_of(const Exception& exception, const Process& worker) {
    return symbols::has_any_word(exception.message, {std::to_string(worker.pid)});
}

bool tells_of_a_loss(const Exception& exception, const Process& worker) {
    constexpr std::string_view kBrokenLinks[] = {
        "BrokenPipeError", "BrokenProcessPool", "ConnectionRefusedError", "ConnectionResetError", "EOFError"};
    const auto says = [&](const std::string& word) {
        return exception.message.find(word) != std::string::npos;
    };
    // torch.multiprocessing.spawn and joblib name only the signal, and Hugging Face datasets not even that.
    return has_the_pid_of(exception, worker) || says(wording::signal(worker.ending.code)) ||
           says_a_worker_died(exception) || tells_of_a_dead_remote_worker(exception.type) ||
           std::ranges::any_of(kBrokenLinks,
                               [&](std::string_view type) { return exception.type.ends_with(type); });
}

bool comes_from_a_link_to_workers(const Stack& traceback) {
    return std::ranges::any_of(traceback.frames, [](const Frame& frame) {
        return frame.is_in_library() && (frame.file.find("/multiprocess") != std::string::npos ||
                                         frame.file.find("/torch/utils/data/") != std::string::npos);
    });
}

bool echoes_a_worker(const Run& run, const Exception& exception) {
    return comes_from_a_link_to_workers(run[exception.stack]) &&
           std::ranges::any_of(run.exceptions, [&](const Exception& first) {
               const Process& worker = run[first.stack.process];
               return employer_of(run, worker) == exception.stack.process && was_started_as_worker(worker) &&
                      first.time < exception.time && exception.time - first.time < kShutdown &&
                      tells_of_a_loss(exception, worker) && ended_its_process(run, first) &&
                      !is_request_to_stop(run, first);
           });
}

bool tells_of_a_timeout(const Exception& exception) {
    const auto says = [&](const char* words) { return exception.message.find(words) != std::string::npos; };
    return exception.type.find("Timeout") != std::string::npos || exception.type.ends_with("Empty") ||
           exception.type == "Full" || says("timed out") || says("Timed out") || says("wait timeout");
}

bool tells_of_a_failed_child(const Exception& exception) {
    return exception.type == "ChildFailedError" || exception.type == "ProcessExitedException" ||
           exception.type == "CalledProcessError";
}

bool tells_of_a_cuda_error(const Exception& exception) {
    const std::string text = exception.words();
    return std::ranges::any_of(std::array{"CUDA", "Cuda", "cudaError"},
                               [&](const char* words) { return text.find(words) != std::string::npos; });
}

bool tells_of_a_lost_rank(const Exception& exception) {
    const auto says = [&](const char* words) { return exception.message.find(words) != std::string::npos; };
    const bool is_closed = says("closed by peer") || says("reset by peer") || says("Broken pipe") ||
                           says("Connection was likely closed");
    return says("ncclRemoteError") || says("remote process exited") ||
           (is_closed && (says("gloo") || says("c10d") || exception.type.ends_with("DistNetworkError")));
}

}  // namespace gputrace
