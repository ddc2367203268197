// A wait that nobody's release or signal can end, because of what the lock itself is: made for one process
// and used by several, or no longer a lock at all.
#include <algorithm>

#include "analyzer/diagnoses/hangs.h"
#include "analyzer/model/stack_kinds.h"
#include "analyzer/model/stop_signals.h"
#include "analyzer/model/wording.h"

namespace gputrace {
namespace {

// The thread that libc had down as the owner when the wait began, if it is another process's.
std::optional<ThreadId> owner_elsewhere(const Run& run, const Thread& waiter) {
    const int32_t tid = waiter.wait->owner_tid;
    for (size_t i = 0; tid != 0 && !run.thread_with(waiter.process, tid) && i < run.threads.size(); ++i) {
        if (run.threads[i].tid == tid && run[run.threads[i].process].host == run[waiter.process].host)
            return ThreadId(i);
    }
    return std::nullopt;
}

bool has_holder_here(const Run& run, const Thread& waiter) {
    return waiter.sighting->owner || std::ranges::any_of(run.holds, [&](const Hold& hold) {
               return hold.process == waiter.process &&
                      hold.holder != run.thread_with(waiter.process, waiter.tid) &&
                      hold.lock.address == waiter.wait->object;
           });
}

// The kernel wakes such a waiter only for a call in its own process.
bool is_cut_off(const Run& run, const MainLine& line, ThreadId id) {
    const Thread& waiter = run[id];
    if (!waiter.sighting->is_private_futex) return false;
    if (waiter.wait->kind == WaitKind::lock && owner_elsewhere(run, waiter)) return true;
    const auto could_wake_it = [&](ThreadId other) {
        return other != id && !(run[other].sighting && run[other].sighting->is_private_futex) &&
               (may_act(run, other) || has_own_frames(run[stack_now(run[other])]));
    };
    const bool has_relatives =
        run[waiter.process].is_forked ||
        std::ranges::count(run.processes, std::optional(waiter.process), &Process::parent) != 0;
    return has_relatives && !may_be_woken_by_a_handler(run[waiter.process]) &&
           std::ranges::none_of(line.crews().of(waiter.process), could_wake_it);
}

bool is_damaged(const Run& run, const Thread& waiter) {
    return waiter.wait->kind == WaitKind::lock && waiter.wait->lock.kind == LockKind::mutex &&
           !awaits_shared_object(waiter) && !owner_elsewhere(run, waiter) &&
           !run.has_lost(format::Loss::holds);
}

struct Defect {
    const char* kind;
    const char* words;  // follow the wait
    const char* advice;
};

constexpr Defect kUnshared{
    "lock-not-shared",
    ". That is in shared memory, but was not made process-shared, so no other process can wake it.",
    "Initialize it with PTHREAD_PROCESS_SHARED, or a semaphore with a `pshared` of 1. std::mutex and "
    "std::condition_variable work in one process only."};
constexpr Defect kDamaged{
    "lock-damaged",
    ", which no thread holds. Its memory has been freed or overwritten, or was never initialized.",
    "Find what ends the life of the object that has this mutex while it is still in use. AddressSanitizer "
    "finds a use after free, and an overrun."};

}  // namespace

Findings find_unusable_lock(const Evidence& evidence) {
    if (has_nothing_to_explain(evidence)) return {};
    const Run& run = evidence.run;
    for (const ThreadId id : evidence.line.threads()) {
        const Thread& waiter = run[id];
        if (!awaits(run, id, Awaited::futex) || waiter.sighting->activity != Activity::blocked ||
            waiter.sighting->is_timed || !waiter.wait || has_holder_here(run, waiter))
            continue;
        const bool is_unshared = is_cut_off(run, evidence.line, id);
        if (!is_unshared && !is_damaged(run, waiter)) continue;
        const Defect& defect = is_unshared ? kUnshared : kDamaged;
        Finding finding{defect.kind,
                        Severity::error,
                        wording::capitalized(tell_wait(run, id)) + defect.words,
                        defect.advice,
                        {},
                        {}};
        finding.blame(waiting_party(run, id));
        add_victims(run, evidence.line, id, finding);
        return {finding};
    }
    return {};
}

}  // namespace gputrace
