// A scenario program holds several small ones, and its first argument chooses among them.
#pragma once

#include <pthread.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <ctime>
#include <map>
#include <new>
#include <string>

// Keeps a function on the stack under its own name.
#if __has_attribute(noipa)
#define NAMED [[gnu::noipa, gnu::optimize("no-optimize-sibling-calls")]]
#else
#define NAMED [[gnu::noinline, clang::disable_tail_calls]]
#endif

#define EXPECT(condition)                                                        \
    do {                                                                         \
        if (!(condition)) {                                                      \
            std::fprintf(stderr, "%s:%d: %s\n", __FILE__, __LINE__, #condition); \
            _exit(99);                                                           \
        }                                                                        \
    } while (false)

#define SCENARIO(name)                                                                       \
    NAMED static void name();                                                                \
    [[maybe_unused]] static const bool has_##name = scenarios().emplace(#name, name).second; \
    static void name()

inline std::map<std::string, void (*)()>& scenarios() {
    static std::map<std::string, void (*)()> all;
    return all;
}

inline char** arguments;  // those after the scenario's name

inline long number_argument(int index = 0) { return std::strtol(arguments[index], nullptr, 10); }

// Tells the test that it may kill the program.
inline void say_ready() { EXPECT(write(STDOUT_FILENO, "ready\n", 6) == 6); }

[[noreturn]] inline void sleep_for_ever() {
    for (;;) pause();
}

inline timespec after_milliseconds(long milliseconds, clockid_t clock = CLOCK_REALTIME) {
    timespec time{};
    clock_gettime(clock, &time);
    const long nanoseconds = time.tv_nsec + milliseconds * 1'000'000;
    return {time.tv_sec + nanoseconds / 1'000'000'000, nanoseconds % 1'000'000'000};
}

template <class T>
T& in_shared_memory() {
    void* memory = mmap(nullptr, sizeof(T), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    EXPECT(memory != MAP_FAILED);
    return *new (memory) T();
}

// Runs `body` in a child, which then exits with 0.
template <class Body>
pid_t in_child(Body body) {
    const pid_t pid = fork();
    EXPECT(pid >= 0);
    if (pid != 0) return pid;
    body();
    _exit(0);
}

inline int status_of(pid_t child) {
    int status = 0;
    EXPECT(waitpid(child, &status, 0) == child);
    return status;
}

struct Barrier {
    explicit Barrier(unsigned count = 2, int shared = PTHREAD_PROCESS_SHARED) {
        pthread_barrierattr_t attributes;
        pthread_barrierattr_init(&attributes);
        pthread_barrierattr_setpshared(&attributes, shared);
        pthread_barrier_init(&barrier, &attributes, count);
    }
    void wait() { pthread_barrier_wait(&barrier); }

    pthread_barrier_t barrier{};
};

struct Mutex {
    explicit Mutex(int type = PTHREAD_MUTEX_DEFAULT, int shared = PTHREAD_PROCESS_PRIVATE,
                   int robust = PTHREAD_MUTEX_STALLED) {
        pthread_mutexattr_t attributes;
        pthread_mutexattr_init(&attributes);
        pthread_mutexattr_settype(&attributes, type);
        pthread_mutexattr_setpshared(&attributes, shared);
        pthread_mutexattr_setrobust(&attributes, robust);
        pthread_mutex_init(&mutex, &attributes);
    }
    int lock() { return pthread_mutex_lock(&mutex); }
    int unlock() { return pthread_mutex_unlock(&mutex); }

    pthread_mutex_t mutex{};
};

struct SharedMutex : Mutex {
    SharedMutex() : Mutex(PTHREAD_MUTEX_DEFAULT, PTHREAD_PROCESS_SHARED) {}
};

// NOLINTNEXTLINE(misc-definitions-in-headers): each program includes this once
int main(int count, char** values) {
    EXPECT(count >= 2 && scenarios().contains(values[1]));
    // Whatever becomes of the test, no scenario hangs for good.
    alarm(300);
    pthread_atfork(nullptr, nullptr, [] { alarm(300); });
    arguments = values + 2;
    scenarios().at(values[1])();
    return 0;
}
