#include "analyzer/monitor/processor_limit.h"

#include <sys/resource.h>

#include <algorithm>
#include <ctime>

namespace gputrace::monitor {
namespace {

// The kernel holds the limit against its count of ticks, which under load strays from what /proc says.
std::optional<uint64_t> ticked_time_of(int32_t pid) {
    timespec used{};
    if (clock_gettime(clockid_t(~uint32_t(pid) << 3), &used) != 0) return std::nullopt;
    return used.tv_sec * kSecond + used.tv_nsec;
}

}  // namespace

void ProcessorLimit::sample(int32_t pid, Monotonic now) {
    rlimit limit{};
    if (prlimit(pid, RLIMIT_CPU, nullptr, &limit) != 0) return;
    limit_ = limit.rlim_max < UINT64_MAX / kSecond ? limit.rlim_max * kSecond : 0;
    // The kernel counts in hundredths of a second, so a short interval gives no rate.
    if (limit_ == 0 || now - sampled_ < kSecond / 5) return;
    const std::optional<uint64_t> used = ticked_time_of(pid);
    if (!used) return;
    if (sampled_ != 0) processors_ = double(*used - std::min(*used, used_)) / double(now - sampled_);
    used_ = *used;
    sampled_ = now;
}

bool ProcessorLimit::was_reached(int32_t pid, bool exists, Monotonic now) const {
    constexpr uint64_t kRounding = kSecond / 10;
    constexpr double kIdle = 0.05;
    // The machine's other load may have eased since.
    const double most = processors_ < kIdle ? processors_ : std::max(1.5 * processors_, 1.0);
    const auto since = uint64_t(most * double(now - sampled_));
    const std::optional<uint64_t> used = exists ? ticked_time_of(pid) : std::nullopt;
    return sampled_ != 0 && limit_ != 0 && used.value_or(used_ + since) + kRounding >= limit_;
}

}  // namespace gputrace::monitor
