#include "analyzer/model/ranks.h"

namespace gputrace {

void add_ranks(const read::Recording&, Run&) {}  // SEAM

}  // namespace gputrace
