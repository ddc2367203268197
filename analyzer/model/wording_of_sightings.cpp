#include <fmt/format.h>

#include <algorithm>

#include "analyzer/model/doings.h"
#include "analyzer/model/hidden_locks.h"
#include "analyzer/model/pool_stacks.h"
#include "analyzer/model/stack_kinds.h"
#include "analyzer/model/wording.h"
#include "analyzer/symbols/source_code.h"

namespace gputrace::wording {
namespace {

// The runtime jumps to its waiting code, and so leaves no frame of the function that was called.
bool is_at_an_openmp_lock(const Stack& stack) {
    if (!has_own_frames(stack)) return false;
    const std::vector<std::string> lines = symbols::lines_if_source(stack.call_site()->file);
    const auto line = size_t(stack.call_site()->line);
    return line - 1 < lines.size() && (symbols::has_any_word(symbols::statement(lines[line - 1]),
                                                             {"omp_set_lock", "omp_set_nest_lock"}) ||
                                       lines[line - 1].find("omp critical") != std::string::npos);
}

std::string futex(const Run& run, const Sighting& seen) {
    const Stack& stack = run[seen.stack];
    switch (hidden_lock_of(run, seen)) {
        case HiddenLock::loader: return "the dynamic loader's lock";
        case HiddenLock::static_initializer: {
            const std::string_view prefix = "guard variable for ";
            return seen.object.starts_with(prefix)
                       ? "the initialization of static variable " + seen.object.substr(prefix.size())
                       : "the initialization of a static variable";
        }
        case HiddenLock::once: return "a pthread_once initializer to finish";
        case HiddenLock::inside_libc: {
            const std::string entry = entry_into_libc(stack);
            if (entry.empty()) return "a private lock of libc's";
            return fmt::format("a private lock of libc's{}, inside {}",
                               seen.object.empty() ? "" : " (" + seen.object + ")", entry);
        }
        case HiddenLock::none: break;
    }
    if (awaits_future(stack)) return "a future";
    if (waits_on_condition(stack)) return "a condition variable";
    if (has_function(stack, {"std::barrier<"})) return "a std::barrier";
    if (has_function(stack, {"std::latch::"})) return "a std::latch";
    if (has_function(stack, {"std::counting_semaphore<"})) return "a std::counting_semaphore";
    if (waits_in_openmp(stack)) return is_at_an_openmp_lock(stack) ? "an OpenMP lock" : "OpenMP's threads";
    return seen.object.empty() ? fmt::format("futex {:#x}", seen.address) : "futex " + seen.object;
}

std::string channel(const std::string& object) {
    return object.starts_with("socket:") ? "a socket" : object.starts_with('/') ? "pipe " + object : "a pipe";
}

}  // namespace

std::string doing(const Run& run, const Sighting& seen) {
    const std::string retrying = seen.retries.empty() ? "" : ", retrying " + listed(seen.retries);
    switch (seen.activity) {
        case Activity::computing: return "is running";
        case Activity::stopped: return "is stopped";
        case Activity::spinning: return "spins" + retrying;
        case Activity::polling:
            if (awaits_joblib(run[seen.stack])) return "waits in joblib.Parallel";
            if (polls_children(seen)) return "polls for a child process to end";
            if (seen.awaited == Awaited::time || seen.awaited == Awaited::unknown) return "polls" + retrying;
            break;
        case Activity::blocked: break;
    }
    const std::string primitive = python_primitive(run[seen.stack]);
    switch (seen.awaited) {
        case Awaited::time: return "sleeps";
        case Awaited::futex:
            return seen.is_timed && !primitive.empty() ? "waits in " + primitive
                                                       : "waits for " + futex(run, seen);
        case Awaited::child: return "waits for a child process";
        case Awaited::pipe_data:
            return primitive.empty() ? "waits to read from " + channel(seen.object) : "waits in " + primitive;
        case Awaited::pipe_room:
            return fmt::format("waits to write to {} that is full", channel(seen.object));
        case Awaited::file_lock:
            return fmt::format("waits in {} for the file lock on {}", seen.system_call, seen.object);
        case Awaited::outside:
            if (seen.is_unaccepted)
                return "waits for its own process's server, which has not accepted the connection";
            if (has_function(run[seen.stack], {"zmq_"})) return "waits in ZeroMQ";
            if (is_reading_an_eventfd(seen)) return "waits to read from an eventfd";
            if (seen.system_call == "open") return "waits in open, as for the other end of a FIFO";
            return fmt::format("waits in {} for something outside the job{}", seen.system_call,
                               seen.object.empty() ? "" : " (" + seen.object + ")");
        case Awaited::disk:
            return fmt::format("is stuck in the kernel{}, waiting for a disk or a driver",
                               seen.system_call.empty() ? "" : " in " + seen.system_call);
        case Awaited::signal: return "waits for a signal";
        case Awaited::tasks: return "waits for the tasks of its event loop";
        case Awaited::unknown: break;
    }
    return seen.system_call.empty() ? "is blocked" : "is blocked in " + seen.system_call;
}

}  // namespace gputrace::wording
