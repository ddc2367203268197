#include "analyzer/model/profiling.h"

namespace gputrace {

void mark_profiler(const read::Recording&, Run&) {}  // SEAM

}  // namespace gputrace
