// A library's thread that waits for input from outside the job may wake the program when that comes. But
// every process that uses a GPU has such threads, and those wake only who is waiting inside their own
// library.
#pragma once

#include <vector>

#include "analyzer/model/run.h"

namespace gputrace {

// Whether input from outside could end a wait of one of these, which are one process's threads.
bool has_listener(const Run& run, const std::vector<ThreadId>& crew);

// A thread beside the main one that waits for a connection, and would take nothing from the job's queues for
// one.
bool is_idle_server(const Run& run, ThreadId id);

// A thread beside the main one, in `accept` or a socketserver.
bool awaits_clients(const Run& run, ThreadId id);

// It waits for clients, and by their source its handlers put into a queue.
bool is_server_that_fills_a_queue(const Run& run, ThreadId id);

}  // namespace gputrace
