// How the monitor tells its own machine and container from the others that share a run's folder.
#pragma once

#include <cstdint>
#include <string>

namespace gputrace::monitor {

// A host's name may have a slash, which a file's may not.
std::string host_in_file_names();
uint64_t own_pid_namespace();

}  // namespace gputrace::monitor
