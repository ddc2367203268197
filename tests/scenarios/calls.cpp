// Every hooked libc call, with results that must be the same traced and untraced.
#include <fcntl.h>
#include <semaphore.h>
#include <spawn.h>
#include <sys/prctl.h>

#include <cerrno>
#include <csignal>
#include <mutex>
#include <thread>

#include "tests/scenarios/scenario.h"

static const timespec kPast{1, 0};

SCENARIO(mutexes) {
    Mutex lock(PTHREAD_MUTEX_ERRORCHECK);
    EXPECT(lock.unlock() == EPERM && lock.lock() == 0 && lock.lock() == EDEADLK);
    std::thread([&] {
        EXPECT(pthread_mutex_trylock(&lock.mutex) == EBUSY);
        EXPECT(pthread_mutex_timedlock(&lock.mutex, &kPast) == ETIMEDOUT);
        EXPECT(pthread_mutex_clocklock(&lock.mutex, CLOCK_MONOTONIC, &kPast) == ETIMEDOUT);
    }).join();
    pthread_cond_t condition = PTHREAD_COND_INITIALIZER;
    EXPECT(pthread_cond_timedwait(&condition, &lock.mutex, &kPast) == ETIMEDOUT);
    EXPECT(pthread_cond_clockwait(&condition, &lock.mutex, CLOCK_MONOTONIC, &kPast) == ETIMEDOUT);
    std::thread waker(
        [&] { EXPECT(lock.lock() == 0 && pthread_cond_signal(&condition) == 0 && lock.unlock() == 0); });
    EXPECT(pthread_cond_wait(&condition, &lock.mutex) == 0 && pthread_cond_broadcast(&condition) == 0);
    EXPECT(lock.unlock() == 0);
    waker.join();
    EXPECT(pthread_mutex_destroy(&lock.mutex) == 0);
}

SCENARIO(other_locks) {
    pthread_rwlock_t lock;
    EXPECT(pthread_rwlock_init(&lock, nullptr) == 0 && pthread_rwlock_rdlock(&lock) == 0);
    EXPECT(pthread_rwlock_tryrdlock(&lock) == 0 && pthread_rwlock_timedrdlock(&lock, &kPast) == 0);
    EXPECT(pthread_rwlock_clockrdlock(&lock, CLOCK_MONOTONIC, &kPast) == 0 &&
           pthread_rwlock_trywrlock(&lock) == EBUSY);
    EXPECT(pthread_rwlock_timedwrlock(&lock, &kPast) == ETIMEDOUT);
    EXPECT(pthread_rwlock_clockwrlock(&lock, CLOCK_MONOTONIC, &kPast) == ETIMEDOUT);
    for (int i = 0; i < 4; ++i) EXPECT(pthread_rwlock_unlock(&lock) == 0);
    EXPECT(pthread_rwlock_wrlock(&lock) == 0 && pthread_rwlock_unlock(&lock) == 0 &&
           pthread_rwlock_destroy(&lock) == 0);

    pthread_spinlock_t spin = 0;
    EXPECT(pthread_spin_init(&spin, 0) == 0 && pthread_spin_lock(&spin) == 0 &&
           pthread_spin_trylock(&spin) == EBUSY);
    EXPECT(pthread_spin_unlock(&spin) == 0 && pthread_spin_destroy(&spin) == 0);

    Barrier alone(1);
    alone.wait();
    EXPECT(pthread_barrier_destroy(&alone.barrier) == 0);
}

SCENARIO(semaphores) {
    sem_t semaphore;
    EXPECT(sem_init(&semaphore, 0, 1) == 0 && sem_wait(&semaphore) == 0);
    EXPECT(sem_trywait(&semaphore) == -1 && errno == EAGAIN);
    EXPECT(sem_timedwait(&semaphore, &kPast) == -1 && errno == ETIMEDOUT);
    EXPECT(sem_clockwait(&semaphore, CLOCK_MONOTONIC, &kPast) == -1 && errno == ETIMEDOUT);
    EXPECT(sem_post(&semaphore) == 0 && sem_destroy(&semaphore) == 0);

    const std::string name = "/gputrace-test-" + std::to_string(getpid());
    EXPECT(sem_open(name.c_str(), 0) == SEM_FAILED && errno == ENOENT);
    sem_t* named = sem_open(name.c_str(), O_CREAT | O_EXCL, 0600, 7);
    int value = 0;
    EXPECT(sem_unlink(name.c_str()) == 0 && sem_getvalue(named, &value) == 0 && value == 7 &&
           sem_close(named) == 0);
}

SCENARIO(threads) {
    static Barrier may_end;
    static int answer;
    const auto body = [](void*) -> void* {
        may_end.wait();
        pthread_exit(&answer);
    };
    pthread_t thread = 0;
    void* result = nullptr;
    EXPECT(pthread_create(&thread, nullptr, body, nullptr) == 0 && pthread_setname_np(thread, "worker") == 0);
    EXPECT(pthread_tryjoin_np(thread, nullptr) == EBUSY &&
           pthread_timedjoin_np(thread, nullptr, &kPast) == ETIMEDOUT);
    EXPECT(pthread_clockjoin_np(thread, nullptr, CLOCK_MONOTONIC, &kPast) == ETIMEDOUT);
    may_end.wait();
    EXPECT(pthread_join(thread, &result) == 0 && result == &answer);
    std::thread([] {}).detach();
    EXPECT(prctl(PR_SET_NAME, "renamed") == 0);
}

SCENARIO(exit_with) { std::exit(int(number_argument())); }

SCENARIO(processes) {
    const char* self = "/proc/self/exe";
    const char* words[] = {"child", "exit_with", "7", nullptr};
    auto* const* command = const_cast<char* const*>(words);
    const auto exits_with_7 = [](pid_t child) { return WEXITSTATUS(status_of(child)) == 7; };
    EXPECT(execv("/nonexistent", command) == -1 && errno == ENOENT);
    EXPECT(exits_with_7(in_child([&] { execve(self, command, environ); })));
    EXPECT(exits_with_7(in_child([&] { execvp(self, command); })));
    EXPECT(exits_with_7(in_child([&] { execvpe(self, command, environ); })));
    EXPECT(exits_with_7(in_child([&] { fexecve(open(self, O_RDONLY), command, environ); })));
    EXPECT(exits_with_7(in_child([&] { execl(self, "child", "exit_with", "7", nullptr); })));
    EXPECT(exits_with_7(in_child([&] { execlp(self, "child", "exit_with", "7", nullptr); })));

    // An environment made from scratch, which keeps the shim and nothing else of ours.
    const std::string preload =
        std::string("LD_PRELOAD=") + (getenv("LD_PRELOAD") != nullptr ? getenv("LD_PRELOAD") : "");
    const char* bare[] = {preload.c_str(), nullptr};
    EXPECT(exits_with_7(in_child([&] { execle(self, "child", "exit_with", "7", nullptr, bare); })));

    pid_t child = vfork();                        // NOLINT(clang-analyzer-security.insecureAPI.vfork)
    if (child == 0) _exit(execv(self, command));  // NOLINT(clang-analyzer-unix.Vfork)
    int status = 0;
    EXPECT(wait4(child, &status, 0, nullptr) == child && WEXITSTATUS(status) == 7);
    EXPECT(posix_spawn(&child, self, nullptr, nullptr, command, const_cast<char* const*>(bare)) == 0 &&
           wait(nullptr) == child);
    EXPECT(posix_spawnp(&child, self, nullptr, nullptr, command, environ) == 0 &&
           wait3(&status, 0, nullptr) == child);
    siginfo_t info{};
    EXPECT(waitid(P_PID, in_child([] { raise(SIGKILL); }), &info, WEXITED) == 0 && info.si_status == SIGKILL);
    EXPECT(wait(nullptr) == -1 && errno == ECHILD);
}

// Each thread's events name it: the nth thread uses the nth lock.
SCENARIO(threads_in_turn) {
    static std::mutex locks[5000];
    for (long i = 0; i < number_argument(0); ++i) {
        std::thread([i] {
            for (long round = 0; round < number_argument(1); ++round) const std::lock_guard held(locks[i]);
        }).join();
    }
}

// Each event's object follows from the one before, so a torn one shows.
SCENARIO(round_of_locks) {
    static std::mutex locks[7];
    say_ready();
    for (;;) {
        for (std::mutex& lock : locks) const std::lock_guard held(lock);
    }
}

NAMED static void wait_for(std::mutex& lock) { const std::lock_guard held(lock); }

// The test says when to go on, so that it decides which wait is the longer.
SCENARIO(contention) {
    static std::mutex slow_lock;
    static std::mutex quick_lock;
    slow_lock.lock();
    quick_lock.lock();
    std::thread slow([&] { wait_for(slow_lock); });
    EXPECT(getchar() == '\n');
    std::thread quick([&] { wait_for(quick_lock); });
    EXPECT(getchar() == '\n');
    quick_lock.unlock();
    quick.join();
    slow_lock.unlock();
    slow.join();
}
