// The waits that are for no lock, thread or child: who could end each.
#pragma once

#include "analyzer/model/run.h"

namespace gputrace {

// Also gives a Wait to each sighted thread that is in no recorded call.
void add_dependencies(Run& run);

}  // namespace gputrace
