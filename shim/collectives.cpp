#include "shim/collectives.h"

namespace gputrace::shim {

void restart_collectives_after_fork() {}  // SEAM

}  // namespace gputrace::shim
