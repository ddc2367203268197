// The other end of a connection on this host, as the inode of that socket; or 0.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace gputrace::monitor {

uint32_t unix_peer_of(uint32_t inode);

class TcpConnections {
public:
    // From the text of /proc/PID/net/tcp and tcp6.
    explicit TcpConnections(const std::string& tables);

    uint32_t peer_of(uint32_t inode) const;

    // The listening sockets of the port in whose queue it still waits to be accepted.
    std::vector<uint32_t> listeners_for(uint32_t inode) const;

private:
    struct Connection {
        std::string local;
        std::string remote;
        std::string state;
        uint32_t inode = 0;
    };

    const Connection* other_end(uint32_t inode) const;

    std::vector<Connection> all_;
};

}  // namespace gputrace::monitor
