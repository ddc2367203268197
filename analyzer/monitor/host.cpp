#include "analyzer/monitor/host.h"

#include <sys/stat.h>

#include <algorithm>

#include "analyzer/read/trace_folder.h"

namespace gputrace::monitor {

std::string host_in_file_names() {
    std::string host = read::this_host();
    std::ranges::replace(host, '/', '_');
    return host;
}

uint64_t own_pid_namespace() {
    struct stat status {};
    stat("/proc/self/ns/pid", &status);
    return status.st_ino;
}

}  // namespace gputrace::monitor
