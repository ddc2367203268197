#include "analyzer/monitor/processor_limit.h"

#include <sys/resource.h>

#include <algorithm>

namespace gputrace::monitor {

void ProcessorLimit::sample(int32_t pid, Monotonic now) {
    rlimit limit{};
    if (prlimit(pid, RLIMIT_CPU, nullptr, &limit) != 0) return;
    limit_ = limit.rlim_max < UINT64_MAX / kSecond ? limit.rlim_max * kSecond : 0;
    // The kernel counts in hundredths of a second, so a short interval gives no rate.
    if (limit_ == 0 || now - sampled_ < kSecond / 5) return;
    const std::optional<Status> status = status_of(pid);
    if (!status) return;
    if (sampled_ != 0)
        processors_ = double(status->cpu - std::min(status->cpu, used_)) / double(now - sampled_);
    used_ = status->cpu;
    sampled_ = now;
}

bool ProcessorLimit::was_reached(std::optional<uint64_t> used, Monotonic now) const {
    constexpr uint64_t kRounding = kSecond / 10;
    constexpr double kIdle = 0.05;
    // The machine's other load may have eased since.
    const double most = processors_ < kIdle ? processors_ : std::max(1.5 * processors_, 1.0);
    const auto since = uint64_t(most * double(now - sampled_));
    return limit_ != 0 && used.value_or(used_ + since) + kRounding >= limit_;
}

}  // namespace gputrace::monitor
