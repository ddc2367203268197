#pragma once

#include <ostream>

#include "analyzer/compare/differences.h"
#include "analyzer/output/views.h"

namespace gputrace::output {

void show_diff_text(std::ostream& stream, const Style& style, const compare::Differences& differences);
void show_diff_json(std::ostream& stream, const compare::Differences& differences);

}  // namespace gputrace::output
