#pragma once

#include <cstdint>

#include "shim/file/trace_file.h"
#include "shim/format/records.h"

namespace gputrace::shim {

// The writing end of one lane's ring. Only the lane's current thread uses it.
class Ring {
public:
    // Hands the lane to a thread. What earlier threads wrote stays until it is overwritten.
    void begin_thread(int32_t tid);

    // For a forked child, whose ring has to be in its own file.
    void detach() { header_ = nullptr; }

    [[gnu::always_inline]] void append(const format::Event& event) {
        format::Event* slot = next_;
        *slot = event;
        commit(header_->head, ++head_);
        // The next event's writes must not overtake that, or they would tear one that counts as valid.
        std::atomic_thread_fence(std::memory_order_release);
        // In this order, so that a jump out of a signal handler leaves `next_` inside the ring.
        if (slot + 1 >= end_) [[unlikely]] {
            return wrap();
        }
        next_ = slot + 1;
    }

private:
    void use(format::RingHeader* header, uint32_t capacity);
    [[gnu::cold]] void wrap();

    format::RingHeader* header_;
    format::Event* next_;
    format::Event* end_;
    uint64_t head_;
    uint64_t grow_at_;
    uint32_t capacity_;
    uint32_t lane_;
    int32_t tid_;
    // Written to while the file has no room.
    struct {
        format::RingHeader header;
        format::Event events[8];
    } spare_;
};

}  // namespace gputrace::shim
