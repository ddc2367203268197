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

    void append(const format::Event& event) {
        if (head_ == grow_at_) [[unlikely]] {
            grow();
        }
        events_[slot_] = event;
        slot_ = slot_ + 1 == capacity_ ? 0 : slot_ + 1;
        commit(header_->head, ++head_);
        // The next event's writes must not overtake that, or they would tear one that counts as valid.
        std::atomic_thread_fence(std::memory_order_release);
    }

private:
    void use(format::RingHeader* header, uint32_t capacity);
    void grow();

    format::RingHeader* header_;
    format::Event* events_;
    uint64_t head_;
    uint64_t grow_at_;
    uint32_t slot_;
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
