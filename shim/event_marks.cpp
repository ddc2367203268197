#include "shim/event_marks.h"

#include <atomic>
#include <iterator>

#include "shim/containers/hash_index.h"

namespace gputrace::shim {
namespace {

constexpr auto kRelaxed = std::memory_order_relaxed;

// Nobody waits for `is_in_use`. `event` is set under it, and may be cleared without.
struct Slot {
    std::atomic_flag is_in_use;
    std::atomic<uint64_t> event;
    EventMark mark;
};

// A forked child keeps its parent's, which are older than any launch of its own.
constinit Slot slots[256]{};

Slot& slot_of(uint64_t event) { return slots[hash_of(event) % std::size(slots)]; }

}  // namespace

void set_event_mark(uint64_t event, const EventMark& mark) {
    Slot& slot = slot_of(event);
    // acquire: pairs with each clear.
    if (slot.is_in_use.test_and_set(std::memory_order_acquire)) return clear_event_mark(event);
    slot.mark = mark;
    slot.event.store(event, kRelaxed);
    slot.is_in_use.clear(std::memory_order_release);
}

void clear_event_mark(uint64_t event) { slot_of(event).event.compare_exchange_strong(event, 0, kRelaxed); }

std::optional<EventMark> take_event_mark(uint64_t event) {
    Slot& slot = slot_of(event);
    if (event == 0 || slot.event.load(kRelaxed) != event ||
        slot.is_in_use.test_and_set(std::memory_order_acquire))
        return std::nullopt;
    const bool is_its_own = slot.event.compare_exchange_strong(event, 0, kRelaxed);
    const EventMark mark = slot.mark;
    slot.is_in_use.clear(std::memory_order_release);
    return is_its_own ? std::optional(mark) : std::nullopt;
}

}  // namespace gputrace::shim
