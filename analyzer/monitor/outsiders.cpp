#include "analyzer/monitor/outsiders.h"

namespace gputrace::monitor {

std::vector<int32_t> Outsiders::find() const {
    std::multimap<int32_t, int32_t> children;
    for (const int32_t pid : numbers_in("/proc")) {
        if (roster_.members().contains(pid)) continue;
        if (const std::optional<Status> status = status_of(pid)) children.emplace(status->parent, pid);
    }
    std::vector<int32_t> found;
    const auto add_children = [&](int32_t parent) {
        while (const auto child = children.extract(parent)) found.push_back(child.mapped());
    };
    for (const auto& [pid, member] : roster_.members()) add_children(pid);
    for (size_t done = 0; done < found.size();) add_children(found[done++]);
    return found;
}

// Not by path: a semaphore's creator has it under a temporary name.
std::optional<int32_t> Outsiders::sharer_of(const Region* region) {
    if (region == nullptr || !region->is_shared) return std::nullopt;
    if (!by_inode_) {
        by_inode_.emplace();
        for (const int32_t pid : find()) {
            const Remote memory(pid);
            for (const Region& theirs : memory.regions()) {
                if (theirs.is_shared) by_inode_->emplace(theirs.inode, pid);
            }
        }
    }
    const auto found = by_inode_->find(region->inode);
    return found != by_inode_->end() ? std::optional(found->second) : std::nullopt;
}

}  // namespace gputrace::monitor
