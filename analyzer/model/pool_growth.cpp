#include "analyzer/model/pool_growth.h"

#include <algorithm>
#include <set>

#include "analyzer/model/growth.h"
#include "analyzer/model/pool_stacks.h"
#include "analyzer/model/stack_kinds.h"

namespace gputrace {
namespace {

using namespace std::chrono_literals;

// The earliest that a process is known to have been ending its threads.
Time start_of_exit(const Run& run, ProcessId process) {
    Time start = Time::max();
    for (const Signal& signal : run.watch.signals) {
        if (signal.stack.process == process && signal.time < start && is_exiting(run[signal.stack]))
            start = signal.time;
    }
    return start;
}

// It starts another worker whenever all are busy, up to its bound, and numbers them as it does.
bool is_one_executor_filling_up(const Run& run, const Site& site) {
    constexpr uint64_t kUsualBound = 64;
    if (site.resource != Resource::thread || site.count_at_peak > kUsualBound ||
        !run[site.stack].has("_adjust_thread_count", "/concurrent/futures/thread.py"))
        return false;
    std::set<std::string> executors;
    std::set<std::string> names;
    for (const Thread& thread : run.threads) {
        if (thread.process != site.stack.process || thread.creation_stack.id != site.stack.id ||
            thread.ended.value_or(Time::max()) < site.last_rise || thread.name.empty())
            continue;
        if (!names.insert(thread.name).second) return false;
        executors.insert(thread.name.substr(0, thread.name.rfind('_')));
    }
    return executors.size() == 1;
}

}  // namespace

// An executor's threads are named "ThreadPoolExecutor-3_0".
bool has_left_many_pools(const Run& run, const Site& site) {
    const bool is_of_pools = is_in_pool(run[site.stack], PoolPart::making);
    if (site.count_at_peak < 2 * kSeveral || site.last_rise - site.first < 250ms) return false;
    std::set<std::string> executors;
    Time last_join{};
    for (const Thread& thread : run.threads) {
        if (thread.process != site.stack.process || thread.creation_stack.id != site.stack.id ||
            thread.ended < site.last_rise)
            continue;
        last_join = std::max(last_join, thread.joined);
        if (thread.name.starts_with("ThreadPoolExecutor-"))
            executors.insert(thread.name.substr(0, thread.name.rfind('_')));
    }
    return (is_of_pools || executors.size() >= 2 * kSeveral) &&
           last_join >= start_of_exit(run, site.stack.process);
}

// Each pool has a few threads of its own, besides its workers.
bool is_start_of_one_pool(const Run& run, const Site& site) {
    const auto starts_workers = [&](const Site& one) {
        return is_in_pool(run[one.stack], PoolPart::worker_start);
    };
    const auto tells_of_many = [&](const Site& other) {
        return other.stack.process == site.stack.process && other.resource == Resource::thread &&
               other.count_at_peak >= kSeveral / 2 && is_in_pool(run[other.stack], PoolPart::making) &&
               !starts_workers(other);
    };
    if (is_one_executor_filling_up(run, site)) return true;
    return starts_workers(site) && is_in_pool(run[site.stack], PoolPart::making) &&
           !is_in_pool(run[site.stack], PoolPart::worker) && std::ranges::none_of(run.sites, tells_of_many);
}

}  // namespace gputrace
