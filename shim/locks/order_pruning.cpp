#include "shim/locks/order_pruning.h"

#include <algorithm>
#include <bitset>
#include <span>

#include "shim/containers/hash_index.h"
#include "shim/locks/known_locks.h"

namespace gputrace::shim {
namespace {

using format::LockId;

constexpr auto kRelaxed = std::memory_order_relaxed;

// Finds the shapes that may be on a cycle, by peeling off those whose lock leads nowhere or whose held
// locks nothing leads to. Hash collisions only keep too much.
struct CycleFilter {
    using LockSet = std::bitset<1 << 18>;
    LockSet is_held;
    LockSet is_taken;
    std::bitset<kMostFacts> is_peeled;

    static size_t bit(LockId id) { return hash_of(uint64_t(id)) % LockSet().size(); }

    void peel(Cycles cycles) {
        const auto leads_out = [&](LockId id) { return cycles == Cycles::in_any_process && is_shared(id); };
        is_held.reset();
        is_taken.reset();
        shapes.for_each([&](const Shape& shape) {
            if (shape.hash.load(kRelaxed) == 0 || is_peeled[shape.index]) return;
            is_taken[bit(shape.taken)] = true;
            for (const LockId id : std::span(shape.held, shape.held_count)) is_held[bit(id)] = true;
        });
        shapes.for_each([&](const Shape& shape) {
            const bool is_reached =
                std::ranges::any_of(std::span(shape.held, shape.held_count),
                                    [&](LockId id) { return leads_out(id) || is_taken[bit(id)]; });
            if (!is_reached || !(leads_out(shape.taken) || is_held[bit(shape.taken)]))
                is_peeled[shape.index] = true;
        });
    }
};

constinit CycleFilter filter{};

// Which threads have held each lock, and taken it: none, one, or several. Hash collisions only keep too much,
// and each survey has others.
class Users {
public:
    using Serial = format::ThreadSerial;
    static constexpr Serial kSeveral{UINT32_MAX};

    static Serial of(const Shape& shape) {
        Serial thread = Serial::none;
        for (const Witness& witness : shape.witnesses) {
            if (witness.thread.load(kRelaxed) == nullptr) break;
            add(thread, witness.fact->thread);
        }
        return thread;
    }

    void survey() {
        ++round_;
        std::ranges::fill(holders_, Serial::none);
        std::ranges::fill(takers_, Serial::none);
        shapes.for_each([&](const Shape& shape) {
            if (shape.hash.load(kRelaxed) == 0) return;
            const Serial thread = of(shape);
            add(takers_[slot(shape.taken)], thread);
            for (const LockId id : std::span(shape.held, shape.held_count)) add(holders_[slot(id)], thread);
        });
    }

    bool is_held_by_other(LockId id, Serial thread) const { return differs(holders_[slot(id)], thread); }
    bool is_taken_by_other(LockId id, Serial thread) const { return differs(takers_[slot(id)], thread); }

private:
    static constexpr size_t kSlots = 1 << 13;

    static void add(Serial& users, Serial thread) {
        if (thread != Serial::none) users = users == Serial::none || users == thread ? thread : kSeveral;
    }
    static bool differs(Serial users, Serial thread) {
        return users != Serial::none && (users != thread || users == kSeveral);
    }
    size_t slot(LockId id) const { return hash_of(uint64_t(id), round_) % kSlots; }

    Serial holders_[kSlots];
    Serial takers_[kSlots];
    uint64_t round_;
};

constinit Users users{};

// By a hash of the stack that took the lock.
constinit uint16_t shapes_by_site[1 << 12]{};

uint16_t& shapes_at_site_of(const Shape& shape) {
    return shapes_by_site[hash_of(uint64_t(shape.witnesses[0].fact->taken.stack)) %
                          std::size(shapes_by_site)];
}

bool has_facts(const Shape& shape) {
    return shape.hash.load(kRelaxed) != 0 && shape.witnesses[0].thread.load(kRelaxed) != nullptr;
}

}  // namespace

// A deadlock passes through a lock from one thread that takes it to another that holds it, and a lock that
// has gone gets no more facts. So its facts can go if they show no such pair.
void for_each_dead_end(OwnCycles own_cycles, void (*visit)(Shape&)) {
    users.survey();
    shapes.for_each([&](Shape& shape) {
        if (shape.hash.load(kRelaxed) == 0) return;
        const Users::Serial thread = own_cycles == OwnCycles::drop ? Users::of(shape) : Users::kSeveral;
        const auto is_unreachable = [&](LockId id) {
            return !still_exists(id) && !users.is_taken_by_other(id, thread);
        };
        if ((!still_exists(shape.taken) && !users.is_held_by_other(shape.taken, thread)) ||
            std::ranges::all_of(std::span(shape.held, shape.held_count), is_unreachable))
            visit(shape);
    });
}

void look_for_cycles(Cycles cycles) {
    filter.is_peeled.reset();
    for (int round = 0; round < 6; ++round) filter.peel(cycles);
}

void count_by_site() {
    std::ranges::fill(shapes_by_site, 0);
    shapes.for_each([](const Shape& shape) {
        if (has_facts(shape)) ++shapes_at_site_of(shape);
    });
}

bool is_one_of_many_at_its_site(const Shape& shape) {
    constexpr uint16_t kMany = 64;
    return has_facts(shape) && shapes_at_site_of(shape) > kMany;
}

bool is_on_no_cycle(const Shape& shape) {
    return shape.hash.load(kRelaxed) != 0 && filter.is_peeled[shape.index];
}

}  // namespace gputrace::shim
