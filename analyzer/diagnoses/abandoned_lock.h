// A wait for a lock that nobody is left to release: its holder ended, died, or was left behind by a fork.
#pragma once

#include "analyzer/diagnoses/diagnoses.h"

namespace gputrace {

// Sets the kind, summary and advice, and blames the holder. `waiting` begins the summary, and ends in the
// lock.
void describe_lost_holder(const Run& run, const Hold& hold, const std::string& waiting, Finding& finding);

}  // namespace gputrace
