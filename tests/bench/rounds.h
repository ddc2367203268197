// The benchmark's protocol: each line on stdin asks for a round, and is answered with the CPU nanoseconds per
// operation. So several programs can take turns, and see the same machine.
#pragma once

#include <sys/resource.h>

#include <thread>

#include "tests/scenarios/scenario.h"

inline double nanoseconds(clockid_t clock) {
    timespec time{};
    clock_gettime(clock, &time);
    return double(time.tv_sec) * 1e9 + double(time.tv_nsec);
}

inline double cpu_with_children() {
    rusage children{};
    getrusage(RUSAGE_CHILDREN, &children);
    return nanoseconds(CLOCK_PROCESS_CPUTIME_ID) +
           double(children.ru_utime.tv_sec + children.ru_stime.tv_sec) * 1e9 +
           double(children.ru_utime.tv_usec + children.ru_stime.tv_usec) * 1e3;
}

// The first argument is the number of operations in a round.
template <class Operation>
[[gnu::always_inline]] inline void serve_rounds(Operation operation) {
    // libc takes short cuts in a process that has never had a second thread.
    std::thread([] {}).join();
    const long count = number_argument();
    while (std::getchar() == '\n') {
        const double start = cpu_with_children();
        for (long i = 0; i < count; ++i) operation();
        std::printf("%f\n", (cpu_with_children() - start) / double(count));
        std::fflush(stdout);
    }
}
