#pragma once

#include <ostream>

#include "analyzer/output/views.h"
#include "analyzer/profiles/profile.h"

namespace gputrace::output {

void show_profile_stats(std::ostream& stream, const Style& style, const profiles::Profile& profile);

}  // namespace gputrace::output
