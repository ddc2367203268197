#include "analyzer/profiles/call_rows.h"

#include <algorithm>

#include "analyzer/model/call_sites.h"

namespace gputrace::profiles {

void CallRows::add(const CallRow& row) {
    constexpr int32_t kNotReady = 600;
    // Whatever the file says, sums of times must not overflow.
    constexpr int64_t kLatest = INT64_MAX / 2;
    const int64_t start = std::clamp<int64_t>(row.start, 0, kLatest);
    const int64_t end = std::clamp(row.end, start, kLatest);
    const bool is_cuda = Profile::knows_errors_of(row.function);
    const bool failed = is_cuda && row.result != 0 && row.result != kNotReady;
    add_to(profile_.calls[row.function], {1, failed ? 1U : 0U, Time(end - start)});
    first_ = std::min(first_, start);
    last_ = std::max(last_, end);
    profile_.duration = Time(last_ - first_);
    profile_.pids.insert(row.pid);
    (is_cuda ? profile_.has_cuda_calls : profile_.has_system_calls) = true;
    if (is_cuda && depth_ == Depth::with_order && !row.function.ends_with("Query")) add_to_sequence(row);
}

void CallRows::add_to_sequence(const CallRow& row) {
    const auto [thread, is_new] =
        threads_.try_emplace({row.pid, row.tid}, ThreadState{profile_.sequences.size(), {}});
    if (is_new) profile_.sequences.emplace_back().tid = row.tid;
    CallSequence& sequence = profile_.sequences[thread->second.sequence];
    const auto [step, is_new_step] =
        thread->second.steps.try_emplace({row.function, row.result}, sequence.steps.size());
    if (is_new_step) sequence.steps.push_back({row.function, std::nullopt, row.result});
    if (!sequence.stretches.empty() && sequence.stretches.back().step == step->second) {
        ++sequence.stretches.back().repeats;
    } else {
        sequence.stretches.push_back({step->second, 1, 0});
    }
}

}  // namespace gputrace::profiles
