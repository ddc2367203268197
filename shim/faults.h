#pragma once

namespace gputrace::shim {

void start_watching_faults();
void restart_faults_after_fork();

}  // namespace gputrace::shim
