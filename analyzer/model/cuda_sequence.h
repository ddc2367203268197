// The order of one thread's CUDA calls, as shim/format/comparison.h compresses it.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "analyzer/model/run.h"

namespace gputrace {

struct CallSequence {
    struct Step {
        std::string call;
        std::optional<StackRef> stack;  // none in a profiler's file
        int32_t result = 0;
    };

    // One call, and then `repeats` that each equal the one `distance` before it.
    struct Stretch {
        uint32_t step = 0;  // index in `steps`
        uint32_t distance = 0;
        uint64_t repeats = 0;
    };

    std::optional<ThreadId> thread;
    ProcessId process{};
    int32_t tid = 0;
    std::vector<Step> steps;  // distinct
    std::vector<Stretch> stretches;
    bool is_cut_short = false;  // the thread made later calls, which were not recorded

    uint64_t length() const;
};

// Gives a sequence's calls one at a time.
class Replay {
public:
    explicit Replay(const CallSequence& sequence)
        : sequence_(sequence), history_(format::SequenceRecord::kWindow) {}

    // An index in `steps`.
    std::optional<uint32_t> next();

private:
    const CallSequence& sequence_;
    std::vector<uint32_t> history_;
    size_t stretch_ = 0;
    uint64_t repeats_left_ = 0;
    uint64_t count_ = 0;
};

// By process, and then in the order in which the threads were created.
std::vector<CallSequence> cuda_sequences(const read::Recording& recording, const Run& run);

}  // namespace gputrace
