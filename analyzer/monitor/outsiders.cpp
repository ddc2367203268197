#include "analyzer/monitor/outsiders.h"

#include <fmt/format.h>
#include <sys/syscall.h>

#include <algorithm>

#include "analyzer/monitor/system_calls.h"

namespace gputrace::monitor {
namespace {

bool only_waits_for_others(int32_t pid) {
    return std::ranges::all_of(numbers_in(fmt::format("/proc/{}/task", pid)), [&](int32_t tid) {
        const SystemCall call = system_call_of({pid, tid});
        return call.is_blocked() && call.number == SYS_futex && !has_timeout(call);
    });
}

}  // namespace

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
    if (!by_file_) {
        by_file_.emplace();
        for (const int32_t pid : find()) {
            if (only_waits_for_others(pid)) continue;
            const Remote memory(pid);
            for (const Region& theirs : memory.regions()) {
                if (theirs.is_shared) by_file_->emplace(std::pair(theirs.file_system, theirs.inode), pid);
            }
        }
    }
    const auto found = by_file_->find({region->file_system, region->inode});
    return found != by_file_->end() ? std::optional(found->second) : std::nullopt;
}

}  // namespace gputrace::monitor
