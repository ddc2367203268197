#include "analyzer/diagnoses/diagnoses.h"

namespace gputrace {

Findings find_rank_faults(const Evidence&) { return {}; }  // SEAM

}  // namespace gputrace
