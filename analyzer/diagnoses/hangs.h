// The diagnoses that need a snapshot, and what they share.
#pragma once

#include "analyzer/diagnoses/diagnoses.h"

namespace gputrace {

// Each gives one finding at most, and no alarm once a hang has been explained.
Findings find_unusable_lock(const Evidence& evidence);
Findings find_leaked_lock(const Evidence& evidence);
Findings find_threads_lost_in_fork(const Evidence& evidence);
Findings find_broken_pool(const Evidence& evidence);
Findings find_dead_worker(const Evidence& evidence);
Findings find_full_pipe(const Evidence& evidence);
Findings find_kept_file_lock(const Evidence& evidence);
Findings find_empty_pipe(const Evidence& evidence);
Findings find_destroyed_condition(const Evidence& evidence);
Findings find_blocked_exit(const Evidence& evidence);
Findings find_dead_signaller(const Evidence& evidence);
Findings find_long_dead_signaller(const Evidence& evidence);
Findings find_stuck_pool_task(const Evidence& evidence);
Findings find_awaited_failed_task(const Evidence& evidence);
Findings find_missing_signal(const Evidence& evidence);
Findings find_dropped_item(const Evidence& evidence);
Findings find_reentry(const Evidence& evidence);
Findings find_leaked_places(const Evidence& evidence);
Findings find_signaller_locked_out(const Evidence& evidence);
Findings find_survived_signal(const Evidence& evidence);
Findings find_stuck_tasks(const Evidence& evidence);
Findings find_unserved_connection(const Evidence& evidence);
Findings find_blocked_event_loop(const Evidence& evidence);
Findings find_fruitless_loop(const Evidence& evidence);
Findings find_standstill(const Evidence& evidence);

// These need none.
Findings find_starved_consumer(const Evidence& evidence);
Findings find_stranded_requests(const Evidence& evidence);
Findings find_endless_timers(const Evidence& evidence);
Findings find_failure_that_lingers(const Evidence& evidence);
Findings find_polling_script(const Evidence& evidence);

Findings find_stuck_handlers(const Evidence& evidence);
Findings find_compilations(const Evidence& evidence);
Findings describe_past_stalls(const Evidence& evidence);

inline constexpr const char* kEventLoopAdvice =
    "Do not block in a coroutine: await an asyncio.Queue, Event or Lock instead, or move the call to a "
    "thread with asyncio.to_thread.";

inline constexpr const char* kCopyAdvice =
    "A forked process has its own copy of a threading.Event or a queue.Queue, which no other process can "
    "reach. Use multiprocessing's.";
inline constexpr const char* kUnevenMembersAdvice =
    "Every member must come to a barrier the same number of times. Look for an early return, or a shorter "
    "share of the work.";

inline constexpr const char* kLeakedLockAdvice =
    "Release the lock on every path out of that code, with std::lock_guard, `with` or `finally`. Look for an "
    "early return, or an exception that a caller catches.";

// An error or a warning that says why a job makes no progress.
bool is_about_a_hang(const Finding& finding);
bool is_across_ranks(const Finding& finding);

// There is no snapshot, or an earlier finding says why the job hangs.
bool has_nothing_to_explain(const Evidence& evidence);
// That, or there is any error: for the diagnoses that show only a symptom.
bool has_nothing_to_suspect(const Evidence& evidence);

// Whether a cycle has a link through a pipe or a file lock. Those are not for find_deadlocks.
bool goes_through_descriptor(const Run& run, const std::vector<ThreadId>& members);

// "main thread 812 in train (train.py:40) waits in queue.Queue.get"
std::string tell_wait(const Run& run, ThreadId waiter);
std::string tell_cycle(const Run& run, const std::vector<ThreadId>& cycle);

// For that, and for long enough.
bool awaits(const Run& run, ThreadId id, Awaited awaited);

// A launcher waits for one rank at a time, but the job needs them all.
std::vector<ThreadId> with_every_rank(const Run& run, std::vector<ThreadId> waiters);

void add_victim_unless_blamed(Party victim, Finding& finding);

// Adds the waiter, and the threads that wait for it in turn.
void add_victims(const Run& run, const MainLine& line, ThreadId waiter, Finding& finding);

// The latest time that the thread let go of a lock inside that primitive, as python_primitive names it; or
// null.
const Signal* last_release_of(const Run& run, ThreadId thread, std::string_view primitive);

// Those of these threads' event loops that wait for a child.
void blame_subprocess_tasks(const Run& run, const std::vector<ThreadId>& cycle, Finding& finding);

Party creating_party(const Run& run, ThreadId created, std::string role);
Party task_party(const Run& run, ThreadId loop, const AsyncTask& task);
Party keeping_party(const Run& run, const Places& places);

// And none of the program's other threads is at work.
bool only_asks_a_manager(const Run& run, const MainLine& line, ThreadId waiter);

}  // namespace gputrace
