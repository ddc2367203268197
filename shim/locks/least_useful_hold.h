// Which hold makes way when there is no room for another.
#pragma once

#include <atomic>

#include "shim/locks/hold_blocks.h"

namespace gputrace::shim {

// Holds pile up because one call site leaks them, so the oldest of that site goes. A lock that another site
// leaked long ago stays, since the job may yet come to wait for it. `for_each_block(visit)` gives the choice.
template <class ForEachBlock>
PlaceOfHold least_useful_hold(ForEachBlock for_each_block) {
    const auto for_each_hold = [&](auto visit) {
        for_each_block([&](HoldBlock& block) {
            for (unsigned slot = 0; slot < HoldBlock::kHolds; ++slot) {
                if (block.address_at(slot) == 0) continue;
                // relaxed: an entry that is being rewritten only makes for a worse choice.
                format::Hold& hold = block.own.holds[slot];
                visit(PlaceOfHold{&block, slot},
                      std::atomic_ref(hold.lock.stack).load(std::memory_order_relaxed),
                      std::atomic_ref(hold.since).load(std::memory_order_relaxed));
            }
        });
    };

    // Boyer and Moore's vote finds a site that has most of the holds, and needs no table.
    format::StackId site{};
    unsigned lead = 0;
    for_each_hold([&](PlaceOfHold, format::StackId stack, format::Ticks) {
        if (lead == 0) site = stack;
        stack == site ? ++lead : --lead;
    });

    struct Oldest {
        PlaceOfHold place{};
        format::Ticks since = 0;
        unsigned among = 0;

        void consider(PlaceOfHold other, format::Ticks time) {
            if (among++ != 0 && time >= since) return;
            place = other;
            since = time;
        }
    };
    Oldest of_site;
    Oldest of_all;
    for_each_hold([&](PlaceOfHold place, format::StackId stack, format::Ticks since) {
        of_all.consider(place, since);
        if (stack == site) of_site.consider(place, since);
    });
    return of_site.among > 1 ? of_site.place : of_all.place;
}

}  // namespace gputrace::shim
