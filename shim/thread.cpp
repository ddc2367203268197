#include "shim/thread.h"

#include <pthread.h>
#include <sys/prctl.h>

#include <algorithm>
#include <climits>
#include <utility>

#include "shim/containers/free_list.h"
#include "shim/file/clock.h"
#include "shim/locks/closed_holds.h"
#include "shim/locks/known_locks.h"
#include "shim/recorder.h"
#include "shim/system/next_symbol.h"
#include "shim/thread_life.h"

namespace gputrace::shim {
namespace {

constexpr uint32_t kMostThreads = 1 << 17;

constinit Pool<Thread, kMostThreads> threads{};
constinit FreeList<kMostThreads> ended_threads{};

// A key's destructor is the one notice of a thread's end that covers return, pthread_exit and
// cancellation. Looked up, because linking to these would tie the shim to glibc 2.34.
pthread_key_t exit_key;
decltype(&pthread_setspecific) set_specific;

void end_thread(Thread& thread) {
    const format::Ticks time = now();
    while (thread.wait_count != 0) thread.abandon_wait();
    thread.holds.end_thread(time);
    end_closed_holds(thread.serial, time);
    // The next thread gets the same stack.
    forget_locks(thread.stacks.low(), thread.stacks.high());
    thread.mark_ordering_point(time);
    commit(thread.record->ended, time);
    thread.record = &thread.spare_record;
    if (ThreadLife* life = std::exchange(thread.life, nullptr)) life->reach(ThreadLife::kEnded, time);
    ended_threads.push(thread.index);
}

void on_thread_exit(void* value) {
    // Asynchronous cancellation can strike inside the recorder.
    if (std::exchange(static_cast<Thread*>(value)->busy, nullptr) != nullptr)
        static_cast<Thread*>(value)->stacks.forget_memos();
    // Other keys' destructors still take and release locks, so come again in the last round.
    if (++static_cast<Thread*>(value)->exit_rounds < PTHREAD_DESTRUCTOR_ITERATIONS) {
        set_specific(exit_key, value);
        return;
    }
    if (Thread* thread = enter_recorder(GPUTRACE_THIS_FRAME)) {
        end_thread(*thread);
        leave_recorder(*thread);
    }
}

// An ended thread can still call hooks while libc takes it down. Its state is free once the kernel no
// longer knows it.
uint32_t take_ended_thread() {
    uint32_t lingering[8];
    unsigned count = 0;
    uint32_t index = 0;
    while (count < std::size(lingering) && (index = ended_threads.pop()) != 0) {
        if (kernel::call(SYS_tgkill, file_header().pid, threads[index].tid, 0) == -ESRCH) break;
        lingering[count++] = std::exchange(index, 0);
    }
    while (count > 0) ended_threads.push(lingering[--count]);
    return index;
}

void describe_thread(Thread& thread, ThreadLife* life) {
    const format::Ticks time = now();
    if (life == nullptr) life = ThreadLife::begin(format::ThreadSerial::none, format::StackId::none, time);
    thread.life = life;
    thread.record = life != nullptr ? &life->record() : &thread.spare_record;
    thread.serial = life != nullptr ? thread.record->serial : ThreadLife::next_serial();
    thread.tid = kernel::tid();
    thread.last_event = time;
    thread.wait_count = 0;
    thread.mark_ordering_point(life != nullptr ? thread.record->created : time);
    // Other threads have their creator's name until they are given one.
    if (thread.tid == file_header().pid) kernel::call(SYS_prctl, PR_GET_NAME, thread.record->name);
    if (thread.holds_gil) thread.record->gil = format::GilState::holds;
    commit(thread.record->tid, thread.tid);
    if (life != nullptr) life->set_handle(pthread_self());
    thread.ring.begin_thread(thread.tid);
}

}  // namespace

void Thread::abandon_wait() {
    commit(record->wait_count, --wait_count);
    // libc takes the mutex again before a cancelled wait unwinds.
    const format::Wait& wait = record->waits[wait_count];
    if (wait.kind == format::WaitKind::condition) holds.add({wait.lock, now()});
    holds.clear_in_flight();
}

void prepare_threads() {
    // Later keys need malloc.
    constexpr pthread_key_t kPreallocatedKeys = 32;
    const auto create =
        reinterpret_cast<decltype(&pthread_key_create)>(next_libc_symbol("pthread_key_create"));
    if (create != nullptr && create(&exit_key, on_thread_exit) == 0 && exit_key < kPreallocatedKeys) {
        set_specific = reinterpret_cast<decltype(set_specific)>(next_libc_symbol("pthread_setspecific"));
    }
}

Thread* attach_thread(ThreadLife* life) {
    uint32_t index = take_ended_thread();
    if (index == 0) index = threads.add();
    if (index == 0) {
        // Its end will not be seen, and it must not pass for a leak.
        if (life != nullptr) life->reach(ThreadLife::kEnded, now());
        return nullptr;
    }
    Thread& thread = threads[index];
    thread.index = index;
    thread.busy = nullptr;
    thread.inner_failures = 0;
    // One that was found running may be in its last rounds already.
    thread.exit_rounds = life != nullptr ? 0 : PTHREAD_DESTRUCTOR_ITERATIONS;
    thread.holds_gil = thread.is_entering_python_lock = false;
    thread.paused_frames = 0;
    thread.stacks.begin_thread();
    describe_thread(thread, life);
    thread.holds.begin_thread(thread.serial, thread.tid);
    if (set_specific != nullptr) set_specific(exit_key, &thread);
    return &thread;
}

Thread* restart_threads_after_fork(Thread* survivor) {
    // The other threads' states are left as they are: touching them would copy their pages.
    ended_threads.abandon();
    ThreadLife::restart_after_fork();
    if (survivor == nullptr) {
        Holds none{};
        none.restart_after_fork(format::ThreadSerial::none, 0);
        return attach_thread(nullptr);
    }
    survivor->ring.detach();
    survivor->sites.abandon();
    std::fill(std::begin(survivor->counts), std::end(survivor->counts), nullptr);
    describe_thread(*survivor, nullptr);
    survivor->holds.restart_after_fork(survivor->serial, survivor->tid);
    // CPython takes its import lock to fork, and in the child makes a new one instead of releasing it.
    survivor->holds.drop_if([](const format::LockUse& held) {
        return held.kind == format::LockKind::semaphore && ends_in_interpreter(held.stack);
    });
    return survivor;
}

}  // namespace gputrace::shim
