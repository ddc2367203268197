#include "shim/call.h"

#include "shim/containers/pool.h"
#include "shim/file/identity.h"
#include "shim/file/mapped_table.h"
#include "shim/locks/contention.h"

namespace gputrace::shim {
namespace {

constinit std::atomic<uint32_t> last_id{};

}  // namespace

format::CallCounts& Call::counts_by_site(CallName& name, Thread& thread, format::StackId stack) {
    if (format::CallCounts* known = thread.sites.find(name.id.load(), stack)) return *known;
    format::CallId id = name.id.load();
    if (id == format::CallId::none) {
        const auto fresh = format::CallId(next_below(last_id, kMostCalls));
        if (name.id.compare_exchange_strong(id, fresh)) id = fresh;
    }
    if (thread.counts[size_t(id)] != nullptr) return *thread.counts[size_t(id)];
    // Locks have too many sites, and calls that are too short. Table::contention has the sites that waited.
    // Under a profiler the sites are needed, to tell its calls from the program's.
    const bool is_lock = name.part == Part::locks || name.part == Part::semaphores;
    const bool is_by_site = (!is_lock || is_under_profiler()) && thread.sites.make_room();
    if (name.text.load() == format::TextId::none) name.text.store(store_text(name.name));
    const format::TextId text = name.text.load();
    if (id == format::CallId::none || text == format::TextId::none) return thread.spare_counts;
    const auto stored = append_record<format::CallCounts>(format::Table::call_counts, 1 << 24);
    if (!stored) return thread.spare_counts;
    stored->call = id;
    stored->stack = is_by_site ? stack : format::StackId::none;
    commit(stored->name, text);
    is_by_site ? thread.sites.add(id, stack, stored.record) : void(thread.counts[size_t(id)] = stored.record);
    return *stored.record;
}

void Call::note_time_with_gil(format::WaitKind kind, format::LockKind lock, format::StackId stack,
                              format::Ticks elapsed) {
    // Some tens of microseconds, which a launch that does not wait stays under.
    constexpr format::Ticks kNoticeable = 100'000;
    // Python's own waits let go of the GIL inside the call.
    if (elapsed < kNoticeable || lock == format::LockKind::python_lock || kind == format::WaitKind::fork ||
        kind == format::WaitKind::call)
        return;
    note_contention({format::kGilAddress, format::LockId::none, stack, format::LockKind::gil, {}, 0, 0},
                    elapsed);
}

// A call that was left by cancellation or an exception is no longer on the stack.
void Call::drop_abandoned_waits(Thread& thread) {
    while (thread.wait_count != 0) {
        const Thread::CallInFlight& outer = thread.waits[thread.wait_count - 1];
        if (thread.stacks.is_inside(outer.frame, outer.return_address)) break;
        thread.abandon_wait();
    }
}

}  // namespace gputrace::shim
