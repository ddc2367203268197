// A wait that nothing has ever ended is how a service waits to be stopped, unless the source shows a line
// that was meant to end it.
#pragma once

#include "analyzer/model/run.h"

namespace gputrace {

// The lines of other functions that signal what this line waits for, by its name. None if it, or they, are
// named for stopping. Lines count from 1.
std::vector<Frame> signals_meant_for(const std::vector<std::string>& lines, int line);

// The same, for a sighted thread.
std::vector<Frame> signals_meant_for(const Run& run, ThreadId waiter);

// Whether one of the program's functions on this stack has a line that signals what the waiter could be
// waiting for, under whatever name: a queue, or else anything.
bool has_a_line_that_signals(const Stack& stack, const Stack& waiting);

// By its source, with no `if` or `while` in between.
bool is_right_in_a_with_block(const Stack& waiting);

// The nearest two; but none if Ctrl-C, a handler, a client or another program could still end the wait.
std::vector<Frame> signals_that_cannot_come(const Run& run, ThreadId waiter);

// A promise seldom has its future's name, nor a latch one name everywhere. So these are the lines of the
// waiter's file that call `method` of any; or none, if there are more than two.
std::vector<Frame> lines_that_call(const Run& run, ThreadId waiter, std::string_view method);

}  // namespace gputrace
