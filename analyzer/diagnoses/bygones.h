// A failure that the job went on from long ago must not pass for the cause of how it ends.
#pragma once

#include "analyzer/diagnoses/diagnoses.h"

namespace gputrace {

// Makes notes of those, so that later diagnoses look further.
void hold_back_bygones(const Evidence& evidence, Findings& findings);
void hold_back(Finding& finding);

// Gives them their severity again, or that of a warning behind another alarm or after a restart that
// succeeded.
void restore_bygones(const Run& run, Findings& findings);

}  // namespace gputrace
