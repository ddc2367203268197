#include "analyzer/model/contention.h"

#include <algorithm>

namespace gputrace {

std::vector<Contention> most_contended(const Run& run) {
    std::vector<Contention> by_stack = run.contention;
    std::ranges::stable_sort(by_stack, std::greater(), &Contention::waited);
    std::vector<Contention> by_lock;
    std::map<LockId, size_t> known;
    for (const Contention& part : by_stack) {
        if (part.waits == 0 || part.lock.kind == LockKind::gil || run.is_noted(part.lock, format::kNotALock))
            continue;
        const auto [entry, is_new] = known.emplace(part.lock.id, by_lock.size());
        if (is_new) by_lock.push_back({part.lock});
        Contention& totals = by_lock[entry->second];
        totals.waits += part.waits;
        totals.waited = std::min(totals.waited + part.waited, Time::max() / 2);
        totals.longest = std::max(totals.longest, part.longest);
    }
    std::ranges::stable_sort(by_lock, std::greater(), &Contention::waited);
    return by_lock;
}

}  // namespace gputrace
