// Who else has a pipe, a connection or a file lock. /proc/locks names only the process that took a lock,
// which may have closed it long ago; a descriptor's fdinfo shows the locks that it keeps.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "analyzer/monitor/sockets.h"

namespace gputrace::monitor {

struct FileLock {
    std::vector<int32_t> keepers;
    int32_t taken_by = 0;
    bool is_by_flock = false;  // or else by fcntl; neither sort excludes the other
};

// Reads the descriptors of all processes that can be read, when it is first asked.
class Descriptors {
public:
    // The pids with the end of this pipe, or socket pair, that can unblock a reader or a writer. Null if it
    // is neither.
    std::optional<std::vector<int32_t>> other_end(int32_t pid, int descriptor, bool is_writing);

    // Likewise for a blocking call on a TCP connection within this host. A reader has none unless the other
    // end is being read too: a server, such as PyTorch's store, may answer when a third party has spoken.
    std::vector<int32_t> across_tcp(int32_t pid, int descriptor, bool is_writing);

    // As target_of would give it, for a connected socket; or empty.
    std::string far_end_of(int32_t pid, int descriptor);

    // Whether it is a TCP connection that only this same process could accept, and that has not.
    bool awaits_own_accept(int32_t pid, int descriptor);

    bool is_open(const std::string& path) { return !opened_as(path).empty(); }

    // For a process that waits with this descriptor, or has none open.
    FileLock lock_against(int32_t pid, const std::string& path, int descriptor = -1);

    // The other processes that have any part of the file locked for writing.
    std::vector<int32_t> other_writers_of(int32_t pid, const std::string& path);

private:
    struct Open {
        int32_t pid;
        int32_t descriptor;
    };

    const std::vector<Open>& opened_as(const std::string& target);
    const TcpConnections& connections_of(int32_t pid);

    std::optional<std::map<std::string, std::vector<Open>>> by_target_;
    std::map<std::string, TcpConnections> connections_;  // by network namespace
};

// A Unix socket that multiprocessing has named at random, so that nobody outside the job knows of it.
bool has_made_up_address(int32_t pid, int descriptor);

// "pipe:[1234]", or a path.
std::string target_of(int32_t pid, int descriptor);

// The text of its fdinfo.
std::string info_of(int32_t pid, int descriptor);

}  // namespace gputrace::monitor
