#include "shim/wakers.h"

namespace gputrace::shim {

void restart_wakers_after_fork() {}  // SEAM

}  // namespace gputrace::shim
