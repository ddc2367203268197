// The tasks of an asyncio event loop that has nothing to do. A suspended coroutine is on no thread's stack.
#pragma once

#include "analyzer/model/sightings.h"
#include "analyzer/monitor/python_objects.h"

namespace gputrace::monitor {

// Whether these are the frames of asyncio's own loop, waiting for its descriptors.
bool is_idle_event_loop(const std::vector<PythonFrame>& frames);

// How many timers such a loop has, cancelled ones included.
size_t count_timers(PythonReader& reader, PythonObjects& objects, const std::vector<PythonFrame>& frames);

// For such frames: the tasks that wait, and those that have failed without anyone asking for the result.
std::vector<AsyncTask> read_tasks(const Remote& memory, PythonReader& reader, PythonObjects& objects,
                                  uint64_t thread_state, const std::vector<PythonFrame>& frames);

}  // namespace gputrace::monitor
