#include "analyzer/model/faults.h"

namespace gputrace {

void add_faults(const read::Recording&, Run&) {}  // SEAM

}  // namespace gputrace
