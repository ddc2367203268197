#include "shim/monitor.h"

namespace gputrace::shim {

void want_monitor() {}
void yield_ptracer() {}
void restart_monitor_after_fork() {}  // SEAM

}  // namespace gputrace::shim
