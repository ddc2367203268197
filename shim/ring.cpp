#include "shim/ring.h"

#include <algorithm>

#include "shim/file/clock.h"
#include "shim/file/mapped_table.h"
#include "shim/settings.h"

namespace gputrace::shim {
namespace {

// With the two headers, one page.
constexpr uint32_t kStarterEvents = 124;

constinit std::atomic<uint32_t> last_lane{};

format::RingHeader* new_ring(format::Table table, uint32_t capacity) {
    const auto size = uint32_t(sizeof(format::RingHeader) + capacity * sizeof(format::Event));
    return append_record<format::RingHeader>(table, 1 << 20, size).record;
}

}  // namespace

void Ring::begin_thread(int32_t tid) {
    if (header_ != nullptr) {
        const uint64_t end = format::Event::pack({}, format::Phase::thread_end, format::Detail::none, 0);
        append({now(), uint64_t(tid_), format::StackId::none, 0, end});
        commit(header_->tid, tid_ = tid);
        return;
    }
    tid_ = tid;
    lane_ = last_lane.fetch_add(1, std::memory_order_relaxed) + 1;
    head_ = 0;
    format::RingHeader* starter = new_ring(format::Table::starter_rings, kStarterEvents);
    use(starter != nullptr ? starter : &spare_.header,
        starter != nullptr ? kStarterEvents : std::size(spare_.events));
    grow_at_ = capacity_ - 1;
}

void Ring::use(format::RingHeader* header, uint32_t capacity) {
    header_ = header;
    events_ = reinterpret_cast<format::Event*>(header + 1);
    capacity_ = capacity;
    slot_ = uint32_t(head_ % capacity);
    header->capacity = capacity;
    header->head = head_;
    header->tid = tid_;
    commit(header->lane, lane_);
}

void Ring::grow() {
    const uint32_t capacity = settings.ring_events;
    format::RingHeader* full = new_ring(format::Table::rings, capacity);
    if (full == nullptr) {
        grow_at_ += 1 << 16;
        return;
    }
    // After a failed attempt the small ring has wrapped. The slots of what it lost stay empty.
    auto* events = reinterpret_cast<format::Event*>(full + 1);
    for (uint64_t n = head_ - std::min<uint64_t>(head_, capacity_); n < head_; ++n) {
        events[n % capacity] = events_[n % capacity_];
    }
    use(full, capacity);
    grow_at_ = UINT64_MAX;
}

}  // namespace gputrace::shim
