// What a stack, or one frame, tells by itself.
#pragma once

#include <initializer_list>
#include <string_view>

#include "analyzer/symbols/frame.h"

namespace gputrace {

// Before glibc 2.34 its file has the version in its name, and its threads are in another.
bool is_in_libc(const Frame& frame);

bool is_in_language_runtime(const Frame& frame);  // libc or libstdc++

// The name of its file; or nothing for Python's code, the interpreter, libc and libstdc++.
std::string native_library_of(const Frame& frame);

// For the stack of a thread that waits on a futex: whether that is a pthread_once_t.
bool is_in_once(const Stack& stack);

// Whether the innermost Python frame is this function's, in a file whose path ends so.
bool is_in_python_function(const Stack& stack, std::string_view function, std::string_view file = "");

bool has_own_frames(const Stack& stack);

// The outermost of the program's functions; or nothing, if that is not known.
std::string task_in(const Stack& stack);
bool has_nvidia_frames(const Stack& stack);
bool has_function(const Stack& stack, std::initializer_list<std::string_view> parts);

// The function that a library started the thread with. Null if it runs the program's own code, or Python.
const Frame* routine_of(const Stack& stack);

// The function that `threading` started the thread with, or null.
const Frame* python_routine_of(const Stack& stack);

// For the stack of a waiting thread: whether it is in a future of Python's or of C++'s.
bool awaits_future(const Stack& stack);
bool awaits_native_future(const Stack& stack);

// Likewise, for a condition variable of libc's.
bool waits_on_condition(const Stack& stack);

// Whether the stack is that of a std::packaged_task or a std::async.
bool is_in_native_task(const Stack& stack);

// In the loop of Python's socketserver, on which http.server and werkzeug are built.
bool is_in_socket_server(const Stack& stack);

// Whether the source of any of its files, but the standard library's, has one of these words.
bool has_file_that_mentions(const Stack& stack, std::initializer_list<std::string_view> words);

bool is_in_queue_get(const Stack& stack);

// For the stack of a thread that waits on a semaphore. Python's `_queue` can be built into the interpreter.
bool may_wait_in_simple_queue(const Stack& stack);

bool is_running_of_cell(const Frame& frame);  // IPython's

// Whether the stack is that of a coroutine or a callback of asyncio's.
bool is_in_event_loop(const Stack& stack);

// In exit handlers, or in the joins with which Python ends.
bool is_exiting(const Stack& stack);

bool is_in_openmp(const Frame& frame);

// For the stack of a waiting thread.
bool waits_in_openmp(const Stack& stack);

// Whether the function that made the call in `earlier` is among the callers in `later`.
bool is_still_inside(const Stack& earlier, const Stack& later);

// Whether that function is the program's, and has surely returned.
bool has_returned(const Stack& taking, const Stack& now);

// The stream's callback thread is the driver's, so its outermost frames are, and it runs someone else's code.
bool runs_host_callback(const Stack& stack);

}  // namespace gputrace
