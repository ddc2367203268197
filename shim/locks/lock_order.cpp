#include "shim/locks/lock_order.h"

#include <algorithm>
#include <span>

#include "shim/containers/free_list.h"
#include "shim/containers/hash_index.h"
#include "shim/file/mapped_table.h"
#include "shim/file/writer_lock.h"
#include "shim/locks/known_locks.h"
#include "shim/locks/order_pruning.h"
#include "shim/thread.h"

namespace gputrace::shim {
namespace {

using format::OrderFact;

constexpr auto kRelaxed = std::memory_order_relaxed;
constexpr uint32_t kFewestToSweep = 512;

// Changes are made under `writing`. Readers take no lock: they read atomics only, and a stale answer
// costs one needless or one postponed record.
constinit FreeList<kMostFacts> spare_shapes{};
constinit HashIndex shape_index{};
constinit RecyclingTable<OrderFact, format::Table::order_facts, kMostFacts> facts{};
uint32_t facts_in_use;
uint32_t facts_kept;  // by the last sweep
int64_t rest;         // what losses_until_retry began at
constinit WriterLock writing{};
constinit std::atomic<int64_t> losses_until_retry{};  // positive while the table is full

Shape* find_shape(uint64_t hash) {
    const uint32_t index =
        shape_index.find(hash, [&](uint32_t i) { return shapes[i].hash.load(kRelaxed) == hash; });
    return index == 0 ? nullptr : &shapes[index];
}

bool is_of(const Witness& witness, const Thread& thread) {
    return witness.thread.load(kRelaxed) == &thread &&
           witness.since.load(kRelaxed) == thread.since.load(kRelaxed);
}

// Where `thread` would be recorded, or null if it is there already for this round or there is no place for
// it.
Witness* place_for(Shape& shape, const Thread& thread, uint64_t round) {
    Witness* place = nullptr;
    for (Witness& witness : shape.witnesses) {
        if (witness.thread.load(kRelaxed) == nullptr) return &witness;
        if (is_of(witness, thread)) return (witness.rounds.load(kRelaxed) & round) != 0 ? nullptr : &witness;
        const format::Ticks since = witness.since.load(kRelaxed);
        const bool is_replaceable = &witness >= shape.witnesses + Shape::kKept && witness.is_past();
        if (is_replaceable && (place == nullptr || since < place->since.load(kRelaxed))) place = &witness;
    }
    return place;
}

void evict(Shape& shape) {
    shape_index.erase(shape.hash.load(kRelaxed), shape.index);
    shape.hash.store(0, kRelaxed);
    // They fill from the front.
    for (Witness& witness : shape.witnesses) {
        if (witness.thread.load(kRelaxed) == nullptr) break;
        witness.thread.store(nullptr, kRelaxed);
        withdraw(witness.fact->thread);
        facts.give_back(witness.fact.index);
        --facts_in_use;
    }
    spare_shapes.push(shape.index);
}

void drop_dead_ends(OwnCycles own_cycles) {
    for_each_dead_end(own_cycles, evict);
    facts_kept = facts_in_use;
}

bool is_of_locks_that_have_gone(const Shape& shape) {
    return shape.hash.load(kRelaxed) != 0 &&
           (!still_exists(shape.taken) ||
            std::ranges::none_of(std::span(shape.held, shape.held_count), still_exists));
}

void lose_half(bool (*may_go)(const Shape&) = is_on_no_cycle) {
    uint64_t lost = 0;
    for (uint32_t index = shapes.count(); index > 0 && facts_in_use > kMostFacts / 2; --index) {
        if (Shape* shape = shapes.ensure(index); shape != nullptr && may_go(*shape)) {
            evict(*shape);
            ++lost;
        }
    }
    count_loss(format::Loss::order_facts, lost);
}

// Of the facts that are on no cycle, those about locks that have gone go first. If that is not enough the
// later facts about live locks go too; they come back if they recur.
void make_room() {
    drop_dead_ends(OwnCycles::drop);
    if (facts_in_use <= kMostFacts * 3 / 4) return;
    look_for_cycles(Cycles::in_any_process);
    shapes.for_each([&](Shape& shape) {
        if (is_on_no_cycle(shape) && is_of_locks_that_have_gone(shape)) evict(shape);
    });
    lose_half();
    // Nothing says when a shared lock has gone, and a job can make new ones for ever.
    if (facts_in_use > kMostFacts * 3 / 4) {
        look_for_cycles(Cycles::in_this_process);
        lose_half();
    }
    // A gate or a join can make a cycle harmless, which only the reader works out.
    if (facts_in_use > kMostFacts * 3 / 4) lose_half(is_of_locks_that_have_gone);
    // A long chain passes for a cycle too, as when a list is walked hand over hand.
    if (facts_in_use > kMostFacts * 3 / 4) {
        count_by_site();
        lose_half(is_one_of_many_at_its_site);
    }
    facts_kept = facts_in_use;
    // What is left is all on cycles of live locks, from many sites, and another attempt now would find the
    // same.
    constexpr int64_t kLongestRest = 1 << 22;
    rest = facts_in_use > kMostFacts * 7 / 8 ? std::clamp<int64_t>(2 * rest, kMostFacts, kLongestRest) : 0;
    losses_until_retry.store(rest, kRelaxed);
}

Shape* add_shape(uint64_t hash, const OrderFact& fact) {
    uint32_t index = spare_shapes.pop();
    if (index == 0) index = shapes.add();
    if (index == 0) return nullptr;
    Shape& shape = shapes[index];
    shape.index = index;
    shape.taken = fact.taken.id;
    shape.held_count = fact.held_count;
    for (unsigned i = 0; i < fact.held_count; ++i) shape.held[i] = fact.held[i].id;
    shape.hash.store(hash, kRelaxed);
    shape_index.insert(hash, index, [](uint32_t) { return false; });
    return &shape;
}

bool store(const Thread& thread, uint64_t hash, const OrderFact& fact) {
    // A framework makes a lock for each tensor. Reusing their few records is far cheaper than fresh pages.
    if (facts_in_use >= std::max(kFewestToSweep, 2 * facts_kept)) {
        // One thread's own cycles are worth a note, unless it makes them all the time.
        drop_dead_ends(facts_kept > kFewestToSweep / 2 ? OwnCycles::drop : OwnCycles::keep);
    }
    if (facts_in_use + 2 >= kMostFacts) make_room();
    Shape* shape = find_shape(hash);
    if (shape == nullptr && (shape = add_shape(hash, fact)) == nullptr) return false;
    Witness* witness = place_for(*shape, thread, fact.rounds);
    if (witness == nullptr) return true;
    if (is_of(*witness, thread)) {
        witness->rounds.store(witness->fact->rounds |= fact.rounds, kRelaxed);
        return true;
    }
    if (witness->thread.load(kRelaxed) == nullptr) {
        witness->fact = facts.take();
        if (!witness->fact) return false;
        ++facts_in_use;
    }
    withdraw(witness->fact->thread);
    witness->fact->tid = thread.tid;
    witness->fact->time = fact.time;
    witness->fact->since = thread.since.load(kRelaxed);
    witness->fact->held_count = fact.held_count;
    witness->fact->under_gil = fact.under_gil;
    witness->fact->taken = fact.taken;
    witness->rounds.store(witness->fact->rounds = fact.rounds, kRelaxed);
    std::copy_n(fact.held, fact.held_count, witness->fact->held);
    commit(witness->fact->thread, thread.serial);
    witness->since.store(thread.since.load(kRelaxed), kRelaxed);
    witness->thread.store(&thread, kRelaxed);
    return true;
}

// Gives `use` its id. False if that failed.
bool identify(format::LockUse& use) {
    KnownLock* lock = know_lock(use.address, false);
    if (lock == nullptr) return is_shared(use.id);
    if (!lock->is_ordered.load(kRelaxed)) lock->is_ordered.store(true);
    if (!is_shared(use.id)) use.id = lock->id.load(kRelaxed);
    return true;
}

// Fills in `fact.held`, and returns how many locks belong there; or more than fit, without counting them all.
unsigned collect_held(Thread& thread, OrderFact& fact) {
    constexpr unsigned kMostSignals = 256;
    unsigned count = 0;
    unsigned signals = 0;
    const auto is_stale = [&](const format::LockUse& held) {
        if (held.address == fact.taken.address) return false;
        if (may_be_signal(held.kind)) {
            // A post by another thread can slip in just before the hold is written.
            const KnownLock* lock = find_lock(held.address);
            if (lock == nullptr || lock->id.load(kRelaxed) != held.id) return !is_shared(held.id);
            if (lock->has(format::kNotALock)) return true;
            // This is how Python makes the signal that a condition variable waits for.
            if ((held.flags & format::kByTrying) != 0 && !lock->has(format::kUsedAsLock)) {
                if (++signals > kMostSignals) count = OrderFact::kMostHeld + 1;
                return false;
            }
        }
        if (count < OrderFact::kMostHeld) fact.held[count] = held;
        ++count;
        return false;
    };
    thread.holds.drop_if(is_stale, [&] { return count > OrderFact::kMostHeld; });
    return count;
}

// A fork handler can put a fresh mutex in place of a held one by assignment. Its first word is then 0.
bool drop_overwritten_mutexes(Thread& thread) {
    bool dropped = false;
    thread.holds.drop_if([&](const format::LockUse& held) {
        const bool is_stale = fork_generation > 1 && held.kind == format::LockKind::mutex &&
                              kernel::word_equals(held.address, 0);
        dropped = dropped || is_stale;
        return is_stale;
    });
    return dropped;
}

// An allocator's fork handler takes all its locks, as that of the jemalloc in pyarrow and DuckDB does.
bool is_forking(const Thread& thread) {
    return std::ranges::count(std::span(thread.waits, thread.wait_count), format::WaitKind::fork,
                              &Thread::CallInFlight::kind) != 0;
}

uint64_t hash_of_use(const format::LockUse& use) { return hash_of(uint64_t(use.id), uint64_t(use.mode)); }

}  // namespace

void note_lock_order(Thread& thread, const format::LockUse& taken, format::Ticks time) {
    OrderFact fact;  // NOLINT(cppcoreguidelines-pro-type-member-init): clearing it would double the cost
    fact.time = time;
    fact.taken = taken;
    fact.held_count = collect_held(thread, fact);
    if (fact.held_count == 0) return;
    // Leaving some out could leave out the gate lock that makes a cycle harmless.
    if (fact.held_count > OrderFact::kMostHeld)
        return count_loss(is_forking(thread) ? format::Loss::fork_nesting : format::Loss::deep_nesting);
    if (thread.holds.are_incomplete()) return count_loss(format::Loss::order_facts);

    // A Python lock is waited for without it.
    fact.under_gil = thread.holds_gil && taken.kind != format::LockKind::python_lock ? 1 : 0;
    uint64_t held_sum = fact.under_gil;
    for (format::LockUse& held : std::span(fact.held, fact.held_count)) {
        if (!identify(held)) return;
        held_sum += hash_of_use(held);
    }
    if (!identify(fact.taken)) return;
    const uint64_t hash = std::max<uint64_t>(1, hash_of(held_sum, hash_of_use(fact.taken)));
    fact.rounds = format::round_bit(thread.record->arrivals);
    if (Shape* shape = find_shape(hash);
        shape != nullptr && place_for(*shape, thread, fact.rounds) == nullptr)
        return;

    if (drop_overwritten_mutexes(thread)) return note_lock_order(thread, taken, time);

    bool stored = false;
    if (losses_until_retry.load(kRelaxed) > 0) {
        losses_until_retry.fetch_sub(1, kRelaxed);
    } else {
        writing.run([&] { stored = store(thread, hash, fact); });
    }
    if (!stored) count_loss(format::Loss::order_facts);
}

void restart_lock_order_after_fork() {
    shapes.abandon();
    spare_shapes.abandon();
    shape_index.abandon();
    facts.abandon();
    facts_in_use = facts_kept = 0;
    losses_until_retry.store(rest = 0);
    writing.restart_after_fork();
}

}  // namespace gputrace::shim
