// What a thread is doing, and whether it could do anything else.
#pragma once

#include "analyzer/model/run.h"

namespace gputrace {

// The stack that a thread is at: that of its recorded wait, or else the one that it was sighted with.
StackRef stack_now(const Thread& thread);

// Uses a processor, or is not known not to.
bool is_busy(const Thread& thread);

// Whether the monitor saw the thread get nowhere, for as long as makes a stall.
bool is_seen_stuck(const Thread& thread);

bool waits_for_gil(const Thread& thread);

// A logging package's thread that writes out what others have logged.
bool relays_logs(const Run& run, ThreadId id);

// Could do something new without another thread's help: it works, sleeps or waits for outside input. A
// library's own background threads do not count, nor does one that will only ever sleep.
bool may_act(const Run& run, ThreadId id);

// It is in a loop that only sleeps, or in pause or sigwait.
bool only_awaits_signals(const Thread& thread);

// Has woken from a timed wait after this time, and is in one again.
bool has_woken_since(const Run& run, ThreadId id, Time time);

// The same, in a loop that it will not leave unless it is told to, and which is no hard work.
bool idles_for_ever(const Run& run, ThreadId id, Time since);

// The same, in a loop that only sleeps, counts and prints. It will never release a lock or give a signal.
bool is_heartbeat(const Run& run, ThreadId id, Time since);

// It has timed out and waited again since `time`, in a loop that changes nothing and that neither the clock
// nor a signal's handler ends.
bool waits_again_in_vain(const Run& run, ThreadId id, Time time);

// Whether a wait for a pipe is for a message of a queue or a Connection, which nothing that is printed can
// be.
bool awaits_a_message(const Run& run, const Sighting& seen);

// For a sighted thread that waits: on a lock or a futex that other processes can have too.
bool awaits_shared_object(const Thread& thread);

// For the same: on a futex that only a thread of its own process can wake.
bool awaits_own_process(const Thread& thread);

bool is_reading_an_eventfd(const Sighting& sighting);

// Whether it keeps asking if a child has ended.
bool polls_children(const Sighting& sighting);

// Or a stream or an event if it is done.
bool polls_the_device(const Sighting& sighting);

}  // namespace gputrace
