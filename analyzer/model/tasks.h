// What an asyncio task waits for, by its stack.
#pragma once

#include "analyzer/model/sightings.h"

namespace gputrace {

// "asyncio.Queue.get", or empty if it is in none of asyncio's queues and locks.
std::string primitive_of(const AsyncTask& task);

// Anything could complete it.
bool awaits_a_bare_future(const AsyncTask& task);

// For its end, or at a stream. That is a child's if the loop awaits only its tasks.
bool may_await_a_subprocess(const AsyncTask& task);

bool awaits_other_tasks(const AsyncTask& task);

// "waits in asyncio.Queue.get", "died of ValueError"
std::string state_of(const AsyncTask& task);

// "a task in consume (serve.py:12) waits in asyncio.Queue.get"
std::string tell_task(const AsyncTask& task);

}  // namespace gputrace
