// What held a device's memory when it ran out.
#pragma once

#include <optional>
#include <vector>

#include "analyzer/diagnoses/diagnoses.h"

namespace gputrace {

// One site as the failure found it.
struct Holder {
    const Site* site;
    uint64_t bytes;
    std::optional<uint64_t> count;  // known for the failing process only
    bool was_growing;
    bool had_piled_up;  // step by step, whether or not it had stopped
};

struct Ledger {
    std::vector<Holder> holders;  // largest first; tensors instead of the pool segments that hold them
    uint64_t total = 0;           // at the driver
    uint64_t in_other_processes = 0;
};

Ledger ledger_at(const Evidence& evidence, const Failure& failure);

// Those that were growing, if they hold enough to matter, and another process's that holds most of the
// device; otherwise those that had piled up; otherwise the largest.
std::vector<Holder> to_blame(const Run& run, const Ledger& ledger, const Failure& failure);

// The same process, and the same lines.
bool is_where_it_failed(const Run& run, const Site& site, const Failure& failure);

// It grew until the device was full and kept it so, and the program has been failing ever since.
bool has_kept_it_full(const Run& run, const Site& site, const Failure& failure);

// What the line that failed had asked for before, if it gave all of that back.
const Site* earlier_requests(const Run& run, const Failure& failure);

// Contexts or graphs, each of which takes memory that no call shows.
const Site* leaked_handles(const Evidence& evidence, const Failure& failure);

}  // namespace gputrace
