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

format::Event* events_of(format::RingHeader* header) { return reinterpret_cast<format::Event*>(header + 1); }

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
    grow_at_ = 0;
}

void Ring::use(format::RingHeader* header, uint32_t capacity) {
    // The fences pair with a signal handler that jumps away. Until the end is set, every append wraps.
    end_ = nullptr;
    std::atomic_signal_fence(std::memory_order_seq_cst);
    header_ = header;
    capacity_ = capacity;
    next_ = events_of(header) + head_ % capacity;
    std::atomic_signal_fence(std::memory_order_seq_cst);
    end_ = events_of(header) + capacity;
    header->capacity = capacity;
    header->head = head_;
    header->tid = tid_;
    commit(header->lane, lane_);
}

void Ring::wrap() {
    next_ = events_of(header_);
    if (head_ < grow_at_) return;
    const uint32_t capacity = settings.ring_events;
    format::RingHeader* full = new_ring(format::Table::rings, capacity);
    if (full == nullptr) {
        grow_at_ = head_ + (1 << 16);
        return;
    }
    // After a failed attempt the small ring has wrapped. The slots of what it lost stay empty.
    for (uint64_t n = head_ - std::min<uint64_t>(head_, capacity_); n < head_; ++n) {
        events_of(full)[n % capacity] = events_of(header_)[n % capacity_];
    }
    use(full, capacity);
    grow_at_ = UINT64_MAX;
}

}  // namespace gputrace::shim
