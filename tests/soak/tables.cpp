// The shim's lock-free structures, built with ThreadSanitizer. What they hand from one thread to another is
// read and written as plain memory here, so a missing ordering is a reported race.
#include <thread>
#include <vector>

#include "shim/containers/address_set.h"
#include "shim/containers/handle_map.h"
#include "shim/file/mapped_table.h"
#include "shim/ring.h"
#include "shim/settings.h"
#include "shim/site_table.h"
#include "shim/stacks/stack_tree.h"
#include "tests/scenarios/scenario.h"

using namespace gputrace;
using namespace gputrace::shim;

constexpr uint32_t kThreads = 4;
constexpr uint32_t kSteps = 50'000;

template <class Body>
static void in_threads(Body body) {
    std::vector<std::jthread> threads;
    threads.reserve(kThreads);
    for (uint32_t thread = 0; thread < kThreads; ++thread) {
        threads.emplace_back([=] {
            for (uint32_t step = 1; step <= kSteps; ++step) {
                body(thread, step);
                if (step % 512 == 0) std::this_thread::yield();
            }
        });
    }
}

SCENARIO(index_publishes_records) {
    static Pool<uint64_t, 1 << 20> keys;
    static HashIndex index;
    in_threads([](uint32_t, uint32_t key) {
        const uint32_t fresh = keys.add();
        keys[fresh] = key;
        EXPECT(keys[index.insert(hash_of(key), fresh, [&](uint32_t i) { return keys[i] == key; })] == key);
    });
}

SCENARIO(map_recycles_entries) {
    static HandleMap<uint64_t, 1 << 10> map;
    in_threads([](uint32_t thread, uint32_t step) {
        const uint64_t handle = step * kThreads + thread;
        map.insert(handle, step);
        EXPECT(*map.find(handle) == step && map.erase(handle));
    });
}

SCENARIO(addresses_come_and_go) {
    static AddressSet set;
    in_threads([](uint32_t thread, uint32_t step) {
        const uintptr_t address = uintptr_t{step} * 1024 + thread * 4;
        int found = 0;
        EXPECT(set.insert(address) && set.may_have_any(address, address + 4));
        set.extract(address, address + 4, [&](uintptr_t member) { found += member == address ? 1 : 2; });
        EXPECT(found == 1);
    });
}

// Six regions of one chain, whose bitmaps pass from one to another all the time.
SCENARIO(regions_change_hands) {
    static AddressSet set;
    in_threads([](uint32_t thread, uint32_t step) {
        const uintptr_t lap = (step + thread) % 6;
        const uintptr_t region = (lap * 4096 + 1000 - lap * 37) << 17;
        const uintptr_t address = region + uintptr_t{thread} * 4;
        int found = 0;
        const auto count = [&](uintptr_t member) { found += member == address ? 1 : 2; };
        // Another thread's member can lie at this offset, in another region.
        set.extract(region + 64, region + 128, count);
        const uintptr_t decoy = ((thread + 8) * 4096 + 1000 - (thread + 8) * 37) * (uintptr_t{1} << 17) + 64;
        EXPECT(set.insert(decoy) && set.insert(address));
        set.extract(decoy, decoy + 4, [&](uintptr_t member) { found += member == decoy ? 1 : 2; });
        set.extract(address, address + 4, count);
        EXPECT(found == 2);
    });
}

SCENARIO(table_grows) {
    in_threads([](uint32_t, uint32_t step) {
        const auto stored = append_record<format::StackNode>(format::Table::stacks, 1 << 20);
        EXPECT(stored && stored->offset == 0);
        stored->offset = step;
    });
    EXPECT(last_record(format::Table::stacks) == kThreads * kSteps);
}

// All threads add each node at about one time, as a first callee or a later one, and must agree on its id.
SCENARIO(stacks_have_one_id) {
    static std::atomic<format::StackId> ids[kSteps + 1];
    in_threads([](uint32_t thread, uint32_t step) {
        const format::StackId caller = ids[step - 1].load(std::memory_order_acquire);
        if (thread == step % kThreads) extend_stack(caller, format::kWithPython, step);
        const format::StackId stack = extend_stack(caller, format::kPythonFrame, step);
        const format::StackId other = ids[step].exchange(stack, std::memory_order_release);
        EXPECT(stack != format::StackId::none && (other == format::StackId::none || other == stack));
    });
}

SCENARIO(table_recycles) {
    static RecyclingTable<format::LockNote, format::Table::lock_notes, 1 << 10, 16> table;
    in_threads([](uint32_t, uint32_t) {
        const auto stored = table.take();
        EXPECT(stored && ++stored->flags == 1);
        --stored->flags;
        table.give_back(stored.index);
    });
}

// Three times as many stacks as there are sites, and all threads use each at about one time.
SCENARIO(sites_change_hands) {
    static std::atomic<uint64_t> steps;
    static std::atomic<uint32_t> refusals;
    in_threads([](uint32_t, uint32_t stack) {
        const uint64_t step = steps.fetch_add(1, std::memory_order_relaxed) + 1;
        const SiteId id = claim_site({format::Resource::event, 0, format::StackId(stack)}, step, step);
        if (id == SiteId::none) return void(refusals.fetch_add(1, std::memory_order_relaxed));
        EXPECT(site_at(id).record->stack == format::StackId(stack));
        std::atomic_ref(site_at(id).record->acquired_count).fetch_add(1, std::memory_order_relaxed);
        drop_claim(id);
    });
    uint64_t uses = refusals + file_header().losses[size_t(format::Loss::allocations)];
    for (uint32_t id = 1; id < 16384 - 256; ++id) uses += site_at(SiteId(id)).record->acquired_count;
    EXPECT(uses == kThreads * kSteps && refusals < kSteps / 10);
}

// As lanes pass from an ended thread to a new one. A reader meanwhile believes the newest event that `head`
// admits.
SCENARIO(rings_change_hands) {
    static Ring rings[kThreads + 1];
    static uint64_t written[kThreads + 1];
    static FreeList<16> idle;
    settings.ring_events = 1 << 18;
    for (uint32_t lane = 1; lane <= kThreads; ++lane) {
        rings[lane].begin_thread(int32_t(lane));
        for (uint64_t& n = written[lane]; n < 200; ++n) rings[lane].append({n + 1, ~(n + 1), {}, 0, 0});
        idle.push(lane);
    }
    const std::jthread reader([](const std::stop_token& stop) {
        const auto size = uint32_t(sizeof(format::RingHeader) + settings.ring_events * sizeof(format::Event));
        for (uint32_t turn = 0; !stop.stop_requested(); ++turn) {
            auto* ring = static_cast<format::RingHeader*>(
                locate_record(format::Table::rings, turn % kThreads + 1, size));
            const uint64_t head = std::atomic_ref(ring->head).load(std::memory_order_acquire);
            const format::Event& newest = reinterpret_cast<format::Event*>(ring + 1)[head - 1];
            EXPECT(newest.time == head && newest.object == ~head);
        }
    });
    in_threads([](uint32_t, uint32_t) {
        const uint32_t lane = idle.pop();
        const uint64_t number = ++written[lane];
        rings[lane].append({number, ~number, {}, 0, 0});
        idle.push(lane);
    });
}
