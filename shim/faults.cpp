#include "shim/faults.h"

namespace gputrace::shim {

void start_watching_faults() {}
void restart_faults_after_fork() {}  // SEAM

}  // namespace gputrace::shim
