// A count that threads share.
#pragma once

#include <atomic>

namespace gputrace::shim {

// Never below zero. False if it was that already.
inline bool take_one(std::atomic<int>& count) {
    int seen = count.load();
    while (seen > 0 && !count.compare_exchange_weak(seen, seen - 1)) {
    }
    return seen > 0;
}

}  // namespace gputrace::shim
