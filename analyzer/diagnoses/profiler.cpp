#include "analyzer/diagnoses/diagnoses.h"

namespace gputrace {

void attribute_to_profiler(const Run&, Findings&) {}  // SEAM

}  // namespace gputrace
