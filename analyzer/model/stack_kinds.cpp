#include "analyzer/model/stack_kinds.h"

#include <algorithm>

#include "analyzer/model/wording.h"
#include "analyzer/symbols/source_code.h"

namespace gputrace {

bool is_in_libc(const Frame& frame) {
    const std::string_view file = std::string_view(frame.module).substr(frame.module.rfind('/') + 1);
    return file.starts_with("libc.so") || file.starts_with("libc-2.") || file.starts_with("libpthread");
}

bool is_in_language_runtime(const Frame& frame) {
    return is_in_libc(frame) || frame.module.find("/libstdc++") != std::string::npos;
}

bool is_in_once(const Stack& stack) {
    const auto outside = std::ranges::find_if_not(stack.frames, is_in_libc);
    if (outside == stack.frames.begin()) return false;
    // It is the one function of libc's that has no exported name and waits without calling another.
    const bool is_nameless = outside - 1 == stack.frames.begin() && outside[-1].function.empty();
    return is_nameless || outside[-1].function.find("pthread_once") != std::string::npos;
}

bool is_in_python_function(const Stack& stack, std::string_view function, std::string_view file) {
    const auto innermost = std::ranges::find_if(stack.frames, &Frame::is_python);
    return innermost != stack.frames.end() && innermost->function == function && innermost->is_in(file);
}

bool has_own_frames(const Stack& stack) { return !std::ranges::all_of(stack.frames, &Frame::is_in_library); }

std::string task_in(const Stack& stack) {
    const auto outermost = std::find_if(stack.frames.rbegin(), stack.frames.rend(),
                                        [](const Frame& frame) { return !frame.is_in_library(); });
    return stack.is_cut_short || outermost == stack.frames.rend() ? "" : outermost->function;
}

bool has_nvidia_frames(const Stack& stack) {
    return std::ranges::any_of(stack.frames, &Frame::is_in_nvidia_library);
}

const Frame* routine_of(const Stack& stack) {
    if (stack.is_cut_short || std::ranges::any_of(stack.frames, &Frame::is_python)) return nullptr;
    const auto routine = std::find_if_not(stack.frames.rbegin(), stack.frames.rend(), is_in_language_runtime);
    return routine == stack.frames.rend() || has_own_frames(stack) ? nullptr : &*routine;
}

// The loader and the kernel know one library by different paths.
std::string native_library_of(const Frame& frame) {
    const std::string name = frame.module.substr(frame.module.rfind('/') + 1);
    const bool is_common =
        is_in_language_runtime(frame) || name.starts_with("libpython") || name.starts_with("python");
    return frame.is_python || is_common ? "" : name.substr(0, name.find(".so"));
}

const Frame* python_routine_of(const Stack& stack) {
    const auto routine = std::find_if(stack.frames.rbegin(), stack.frames.rend(), [](const Frame& frame) {
        return frame.is_python && !frame.file.ends_with("/threading.py");
    });
    return routine != stack.frames.rend() ? &*routine : nullptr;
}

bool has_function(const Stack& stack, std::initializer_list<std::string_view> parts) {
    return std::ranges::any_of(stack.frames, [&](const Frame& frame) {
        return std::ranges::any_of(
            parts, [&](std::string_view part) { return frame.function.find(part) != std::string::npos; });
    });
}

bool awaits_future(const Stack& stack) {
    return wording::python_primitive(stack).starts_with("concurrent.futures.") || awaits_native_future(stack);
}

bool awaits_native_future(const Stack& stack) {
    return has_function(stack, {"std::__atomic_futex_unsigned"});
}

bool waits_on_condition(const Stack& stack) {
    return has_function(stack, {"pthread_cond_wait", "pthread_cond_timedwait", "pthread_cond_clockwait"}) &&
           std::ranges::none_of(stack.frames, &Frame::is_python);
}

bool is_in_native_task(const Stack& stack) {
    return has_function(stack, {"std::__future_base::_Task_setter"});
}

bool is_in_socket_server(const Stack& stack) { return stack.has("serve_forever", "/socketserver.py"); }

bool has_file_that_mentions(const Stack& stack, std::initializer_list<std::string_view> words) {
    const auto has_one = [&](const std::string& line) {
        return symbols::has_any_word(symbols::statement(line), words);
    };
    return std::ranges::any_of(stack.frames, [&](const Frame& frame) {
        return !frame.is_standard() && std::ranges::any_of(symbols::lines_if_source(frame.file), has_one);
    });
}

bool is_in_queue_get(const Stack& stack) {
    return wording::python_primitive(stack).find("Queue.get") != std::string::npos;
}

bool may_wait_in_simple_queue(const Stack& stack) {
    const auto caller = std::ranges::find_if_not(stack.frames, is_in_libc);
    if (caller == stack.frames.end()) return false;
    const std::string library = native_library_of(*caller);
    return library.empty() || library.starts_with("_queue.");
}

bool is_running_of_cell(const Frame& frame) {
    return frame.function == "run_code" && frame.is_in("/IPython/core/interactiveshell.py");
}

// The loop that runs a notebook's cells is not the program's.
bool is_in_event_loop(const Stack& stack) {
    return std::any_of(stack.frames.begin(), std::ranges::find_if(stack.frames, is_running_of_cell),
                       [](const Frame& frame) {
                           return frame.file.ends_with("/asyncio/base_events.py") ||
                                  frame.file.ends_with("/asyncio/runners.py");
                       });
}

bool is_exiting(const Stack& stack) {
    return std::ranges::any_of(stack.frames, [](const Frame& frame) {
        if (frame.is_python) {
            return (frame.function == "_shutdown" && frame.file.ends_with("/threading.py")) ||
                   (frame.function == "_exit_function" && frame.file.ends_with("/util.py"));
        }
        return frame.function == "exit" || frame.function.ends_with("run_exit_handlers") ||
               frame.function == "__GI_exit";
    });
}

bool is_in_openmp(const Frame& frame) {
    const std::string_view file = std::string_view(frame.module).substr(frame.module.rfind('/') + 1);
    return file.starts_with("libgomp") || file.starts_with("libomp") || file.starts_with("libiomp");
}

bool waits_in_openmp(const Stack& stack) {
    const auto outside = std::ranges::find_if_not(stack.frames, is_in_libc);
    return outside != stack.frames.end() && is_in_openmp(*outside);
}

bool is_still_inside(const Stack& earlier, const Stack& later) {
    const Frame* site = earlier.call_site();
    return site != nullptr && std::ranges::count(later.frames, site->function, &Frame::function) != 0;
}

// The two stacks must have a caller in common: a walk can fail, and a greenlet has a stack of its own.
bool has_returned(const Stack& taking, const Stack& now) {
    const Frame* site = taking.call_site();
    if (site == nullptr || site->is_in_library() || site->function.empty() || now.is_cut_short ||
        is_still_inside(taking, now) || is_in_event_loop(taking))
        return false;
    return std::any_of(site + 1, taking.frames.data() + taking.frames.size(), [&](const Frame& caller) {
        return !caller.function.empty() &&
               std::ranges::count(now.frames, caller.function, &Frame::function) != 0;
    });
}

bool runs_host_callback(const Stack& stack) {
    const auto outermost = std::find_if_not(stack.frames.rbegin(), stack.frames.rend(), is_in_libc);
    if (stack.is_cut_short || outermost == stack.frames.rend() ||
        outermost->module.find("/libcuda") == std::string::npos)
        return false;
    return std::any_of(outermost, stack.frames.rend(), [](const Frame& frame) {
        return frame.is_python || (!is_in_language_runtime(frame) && !frame.is_in_nvidia_library());
    });
}

}  // namespace gputrace
