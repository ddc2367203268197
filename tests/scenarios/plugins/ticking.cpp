// Posts a semaphore from a signal handler, ten thousand times a second.
#include <semaphore.h>
#include <sys/time.h>

#include <csignal>

static sem_t ticks;

extern "C" void start_ticking() {
    sem_init(&ticks, 0, 0);
    std::signal(SIGALRM, [](int) { sem_post(&ticks); });
    const itimerval period{{0, 100}, {0, 100}};
    setitimer(ITIMER_REAL, &period, nullptr);
}

extern "C" int count_ticks() {
    int count = 0;
    sem_getvalue(&ticks, &count);
    return count;
}

extern "C" void stop_ticking() {
    const itimerval never{};
    setitimer(ITIMER_REAL, &never, nullptr);
}
