// What a stream, event or context still waits for. All other work is done when its call returns.
#pragma once

#include <cstdint>
#include <map>

namespace simulated {

// A host callback's place in the one queue of them.
using Ticket = uint32_t;

struct Backlog {
    Ticket callback = 0;
    std::map<uint32_t*, uint32_t> values;  // that these counters must reach

    void add(const Backlog& other);
    bool is_done() const;
    void await() const;
};

}  // namespace simulated
