#pragma once

#include <map>
#include <vector>

#include "analyzer/model/run.h"

namespace gputrace {

// What creating, joining, forking, reaping and barriers guarantee about the order of two threads' actions.
class ThreadOrder {
public:
    explicit ThreadOrder(const Run& run);

    // Whether the two could have happened at the same moment. If the records that would tell are
    // missing, the answer is no: a warning must not come from a gap.
    bool may_overlap(const OrderFact& a, const OrderFact& b) const;

private:
    bool are_in_different_rounds(const OrderFact& a, const OrderFact& b) const;

    // For each thread that `fact` is ordered before, from when on.
    const std::map<ThreadId, Time>& followers(const OrderFact& fact) const;

    const Run& run_;
    std::vector<std::vector<ThreadId>> created_by_;
    mutable std::map<const OrderFact*, std::map<ThreadId, Time>> followers_;
    mutable std::map<ThreadId, bool> is_in_a_fixed_team_;
};

}  // namespace gputrace
