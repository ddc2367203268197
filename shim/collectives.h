#pragma once

namespace gputrace::shim {

void restart_collectives_after_fork();

}  // namespace gputrace::shim
