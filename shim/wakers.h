#pragma once

namespace gputrace::shim {

void restart_wakers_after_fork();

}  // namespace gputrace::shim
