// Source lines as statements and the heads of blocks, nested by indentation.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "analyzer/monitor/statements.h"

namespace gputrace::monitor {

// A whole statement, or the head of a block.
struct Step : Statement {
    bool is(std::initializer_list<std::string_view> keywords) const;
    bool is_test() const { return is({"if", "elif"}) || text.starts_with("else if"); }
    bool is_head() const { return is_test() || is({"else", "try", "except", "finally", "with"}); }
};

using Steps = std::span<const Step>;

// Parts a head from the body in its line.
std::vector<Step> steps_of(std::span<const std::string> lines);

// Those at the start that are at least this deep.
Steps run_of(Steps steps, size_t depth);

inline Steps block_of(Steps from_head) { return run_of(from_head.subspan(1), from_head[0].depth + 1); }

}  // namespace gputrace::monitor
