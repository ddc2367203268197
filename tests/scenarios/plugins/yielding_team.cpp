// A parallel library whose caller spends nearly all its time at the team's barrier.
#include <sched.h>

extern "C" [[gnu::noinline]] void multiply() {
    for (int turn = 0; turn < 20'000; ++turn) sched_yield();
}

template <int Phases>
[[gnu::always_inline]] static inline void run_phases() {
    multiply();
    if constexpr (Phases > 1) run_phases<Phases - 1>();
}

// Each phase is called from a place of its own.
extern "C" void train() {
    for (;;) run_phases<16>();
}

extern "C" void await_lost_member() {
    for (;;) sched_yield();
}
