#include "analyzer/diagnoses/diagnoses.h"

namespace gputrace {

Findings find_exhausted_limits(const Evidence&) { return {}; }  // SEAM

}  // namespace gputrace
