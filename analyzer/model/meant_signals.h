// A wait that nothing has ever ended is how a service waits to be stopped, unless the source shows a line
// that was meant to end it.
#pragma once

#include "analyzer/model/run.h"

namespace gputrace {

// The lines of other functions that signal what this line waits for, by its name. None if it is named for
// stopping, or the file expects Ctrl-C. Lines count from 1.
std::vector<Frame> signals_meant_for(const std::vector<std::string>& lines, int line);

// For a sighted thread. None if a signal's handler or another program could still get to one of them.
std::vector<Frame> signals_meant_for(const Run& run, ThreadId waiter);

}  // namespace gputrace
