// The other end of a connection on this host, as the inode of that socket; or 0.
#pragma once

#include <cstdint>
#include <string>

namespace gputrace::monitor {

uint32_t unix_peer_of(uint32_t inode);

// `tables` is the text of /proc/PID/net/tcp and tcp6.
uint32_t tcp_peer_of(uint32_t inode, const std::string& tables);

}  // namespace gputrace::monitor
