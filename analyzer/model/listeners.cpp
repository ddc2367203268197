#include "analyzer/model/listeners.h"

#include <algorithm>
#include <set>

#include "analyzer/model/doings.h"
#include "analyzer/model/fork_server.h"
#include "analyzer/model/pool_stacks.h"
#include "analyzer/model/stack_kinds.h"
#include "analyzer/symbols/source_code.h"

namespace gputrace {
namespace {

// The driver's, NCCL's or a profiler's.
bool is_nvidia_s_thread(const Stack& stack) {
    const Frame* routine = routine_of(stack);
    return routine != nullptr && (routine->is_in_nvidia_library() || routine->is_in_nccl());
}

// The driver's thread runs them when the GPU gets that far.
bool has_host_callbacks(const Run& run) {
    return run.calls.contains("cuLaunchHostFunc") || run.calls.contains("cuStreamAddCallback");
}

bool is_gloo_s_thread(const Stack& stack) { return has_function(stack, {"gloo::transport::tcp::Loop::run"}); }

// PyTorch's rendezvous store, and what hands a DataLoader worker's descriptors over.
bool only_answers_sockets(const Stack& stack) {
    return has_function(stack, {"LibUVStoreDaemon::run", "TCPStoreMasterDaemon::run"}) ||
           stack.has("_serve", "/multiprocessing/resource_sharer.py");
}

enum class Use { no, yes, unknown };

// By the source of its handlers, or of the functions that the thread is in. A package's handlers are not
// known.
Use handlers_call(const Run& run, const Thread& thread, std::initializer_list<std::string_view> methods) {
    const Stack& stack = run[thread.sighting->stack];
    std::set<std::string> functions{"handle", "do_GET", "do_POST", "do_PUT", "do_DELETE"};
    std::set<std::string> files;
    for (const Frame& frame : stack.frames) {
        if (frame.is_python && frame.is_in_library() && !frame.is_standard()) return Use::unknown;
        if (frame.is_in_library()) continue;
        functions.insert(frame.function);
        files.insert(frame.file);
    }
    for (const Frame& starter : run[thread.creation_stack].frames) {
        if (!starter.is_in_library()) files.insert(starter.file);
    }
    for (const std::string& file : files) {
        const std::vector<std::string> lines = symbols::lines_if_source(file);
        const auto uses_one = [&](const std::string& function) {
            return symbols::is_defined_with(function, lines, methods);
        };
        if (std::ranges::any_of(functions, uses_one)) return Use::yes;
    }
    return Use::no;
}

}  // namespace

bool awaits_clients(const Run& run, ThreadId id) {
    const std::optional<Sighting>& seen = run[id].sighting;
    return seen && seen->awaited == Awaited::outside && run[run[id].process].main_thread != id &&
           (seen->system_call == "accept" || is_in_socket_server(run[seen->stack]));
}

bool is_idle_server(const Run& run, ThreadId id) {
    return is_seen_stuck(run[id]) && awaits_clients(run, id) &&
           handlers_call(run, run[id], {"get", "get_nowait", "task_done", "wait", "pthread_barrier_wait"}) ==
               Use::no;
}

bool is_server_that_fills_a_queue(const Run& run, ThreadId id) {
    return awaits_clients(run, id) && handlers_call(run, run[id], {"put", "put_nowait"}) == Use::yes;
}

bool has_listener(const Run& run, const std::vector<ThreadId>& crew) {
    const auto has_thread = [&](auto is_it) {
        return std::ranges::any_of(crew, [&](ThreadId id) {
            return run[id].sighting && is_it(*run[id].sighting, run[run[id].sighting->stack]);
        });
    };
    const auto calls_nvidia = [](const Sighting&, const Stack& stack) {
        return has_nvidia_frames(stack) && !is_nvidia_s_thread(stack);
    };
    const auto calls_gloo = [](const Sighting&, const Stack& stack) {
        return has_function(stack, {"gloo::", "Work::wait"}) && !is_gloo_s_thread(stack);
    };
    return has_thread([&](const Sighting& seen, const Stack& stack) {
        if (seen.awaited != Awaited::outside && seen.awaited != Awaited::signal) return false;
        if (seen.is_for_local_client && is_in_manager(stack, "accepter")) return false;
        if (is_idle_fork_server(stack)) return false;
        if (is_nvidia_s_thread(stack)) return has_host_callbacks(run) || has_thread(calls_nvidia);
        return is_gloo_s_thread(stack) ? has_thread(calls_gloo) : !only_answers_sockets(stack);
    });
}

}  // namespace gputrace
