// Remembers who has the places of a counting semaphore, for as long as each is given back by its taker.
#pragma once

#include "shim/call.h"
#include "shim/locks/known_locks.h"

namespace gputrace::shim {

void note_place_taken(const Call& call, KnownLock& semaphore);
void note_place_given(const Call& call, KnownLock& semaphore);

// For a post that is not one thread's return of one place. Safe in a handler that interrupts the recorder.
void note_hand_over(KnownLock& semaphore);

void restart_places_after_fork();

}  // namespace gputrace::shim
