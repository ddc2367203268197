// A parallel library whose caller spends nearly all its time at the team's barrier.
#include <sched.h>

extern "C" void multiply() {
    for (int turn = 0; turn < 20'000; ++turn) sched_yield();
}

extern "C" void await_lost_member() {
    for (;;) sched_yield();
}
