// Programs that a signal ends, though they have not crashed.
#include <fcntl.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include <csignal>
#include <string_view>

#include "tests/scenarios/scenario.h"

namespace {

void set_soft_limit(int resource, rlim_t value) {
    const rlimit limit{value, RLIM_INFINITY};
    EXPECT(setrlimit(__rlimit_resource(resource), &limit) == 0);
}

NAMED void prepare() {
    Mutex mutex;
    EXPECT(mutex.lock() == 0 && mutex.unlock() == 0);
}

NAMED void send_batch() {
    std::signal(SIGPIPE, SIG_DFL);
    int ends[2] = {};
    EXPECT(pipe(ends) == 0 && close(ends[0]) == 0);
    prepare();
    EXPECT(write(ends[1], "x", 1) == 1);
}

// As from outside the job: no hook sees it.
NAMED void decode() {
    prepare();
    syscall(SYS_kill, getpid(), SIGKILL);
}

NAMED void write_checkpoint() {
    constexpr off_t kLimit = 64 << 20;
    std::signal(SIGXFSZ, SIG_DFL);
    const int file = open("checkpoint", O_WRONLY | O_CREAT, 0600);
    set_soft_limit(RLIMIT_FSIZE, kLimit);
    prepare();
    EXPECT(pwrite(file, "x", 1, kLimit) == 1);
}

NAMED void compute() {
    set_soft_limit(RLIMIT_CPU, 1);
    for (;;) prepare();
}

void die() {
    const std::string_view way = arguments[0];
    way == "pipe" ? send_batch() : way == "kill" ? decode() : way == "size" ? write_checkpoint() : compute();
}

}  // namespace

SCENARIO(dies) { die(); }

SCENARIO(loses_a_worker) { _exit(status_of(in_child(die)) != 0 ? 1 : 0); }

SCENARIO(does_without_a_worker) { EXPECT(status_of(in_child(die)) != 0); }

SCENARIO(replaces_a_worker_and_fails) {
    EXPECT(status_of(in_child(die)) != 0 && status_of(in_child(prepare)) == 0);
    _exit(1);
}

SCENARIO(fails_and_kills_its_worker) {
    const pid_t worker = in_child(sleep_for_ever);
    EXPECT(kill(worker, SIGKILL) == 0 && status_of(worker) != 0);
    _exit(1);
}

SCENARIO(works_on_and_fails) {
    EXPECT(status_of(in_child(die)) != 0);
    sleep(6);
    _exit(1);
}

SCENARIO(fails_and_kills_a_group) {
    const pid_t worker = in_child(sleep_for_ever);
    EXPECT(setpgid(worker, worker) == 0 && killpg(worker, SIGKILL) == 0 && status_of(worker) != 0);
    _exit(1);
}

SCENARIO(fails_and_has_its_worker_killed) {
    const pid_t worker = in_child(sleep_for_ever);
    EXPECT(status_of(in_child([&] { kill(worker, SIGKILL); })) == 0 && status_of(worker) != 0);
    _exit(1);
}
