// What gives way as the tree of stacks fills up. Nodes cannot be taken back, since records and forked
// children refer to them. So new stacks keep ever fewer of their outer frames, the native ones first, which
// leaves room for whichever stack comes to matter on day three.
#pragma once

#include <algorithm>
#include <climits>
#include <cstdint>
#include <optional>
#include <span>

#include "shim/file/mapped_table.h"
#include "shim/file/size_cap.h"
#include "shim/stacks/stack_tree.h"

namespace gputrace::shim {

struct Ration {
    unsigned frames;
    uint32_t until;       // this many nodes,
    uint32_t sixteenths;  // or this much of the run's cap
};

// The rest is for the stacks of a crash and of uncaught exceptions.
inline constexpr uint32_t kMostRoutineNodes = kMostNodes - 100'000;
inline constexpr Ration kLastRation{1, kMostRoutineNodes, 16};
inline constexpr Ration kNativeRations[] = {
    {UINT_MAX, 1'250'000, 5}, {16, 3'000'000, 7}, {format::kFewFrames, 3'600'000, 9}, kLastRation};
inline constexpr Ration kInterpretedRations[] = {
    {UINT_MAX, 1'500'000, 6}, {16, 3'300'000, 8}, {format::kFewFrames, 3'800'000, 10}, kLastRation};

// While it lasts, the thread describes a crash or an uncaught exception, and may use what is kept for those.
class Unrationed {
public:
    Unrationed() { is_in_force_ = true; }
    Unrationed(const Unrationed&) = delete;
    Unrationed& operator=(const Unrationed&) = delete;
    ~Unrationed() { is_in_force_ = false; }

    static bool is_in_force() { return is_in_force_; }

private:
    [[gnu::tls_model("initial-exec")]] static inline constinit thread_local bool is_in_force_ = false;
};

inline Growth growth_within(const Ration& ration) {
    const uint64_t nodes =
        std::min<uint64_t>(ration.until, run_size().cap / 16 * ration.sixteenths / sizeof(format::StackNode));
    const bool has_room = last_record(format::Table::stacks) <= nodes || Unrationed::is_in_force();
    return has_room ? Growth::allowed : Growth::forbidden;
}

// `intern(count, growth)` gives the stack of the innermost `count` of `depth` frames, if it can. One that has
// been stored is found again at its old length, so that its call site stays one.
template <class Intern>
format::StackId intern_what_fits(std::span<const Ration> rations, unsigned depth, Intern intern) {
    for (size_t i = 0; i < rations.size(); ++i) {
        if (i + 1 < rations.size() && depth <= rations[i + 1].frames) continue;
        const unsigned count = std::min(depth, rations[i].frames);
        const Growth growth = growth_within(rations[i]);
        if (const std::optional<format::StackId> stack = intern(count, growth)) {
            if (count < depth)
                count_loss(count > format::kFewFrames ? format::Loss::outer_frames : format::Loss::callers);
            return *stack;
        }
        if (growth == Growth::allowed) break;
    }
    count_loss(format::Loss::stacks);
    return format::StackId::none;
}

}  // namespace gputrace::shim
