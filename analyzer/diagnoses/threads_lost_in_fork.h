#pragma once

#include "analyzer/diagnoses/diagnoses.h"

namespace gputrace {

// To the finding about a forked child's loop, if the same file or library had started threads in the parent.
void add_threads_left_behind(const Evidence& evidence, ThreadId looper, Finding& finding);

}  // namespace gputrace
