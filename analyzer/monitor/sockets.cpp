#include "analyzer/monitor/sockets.h"

#include <linux/netlink.h>
#include <linux/rtnetlink.h>
#include <linux/sock_diag.h>
#include <linux/unix_diag.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <sstream>

namespace gputrace::monitor {
namespace {

constexpr std::string_view kEstablished = "01";
constexpr std::string_view kListening = "0A";

// An IPv6 socket that has accepted an IPv4 client shows its addresses behind this.
std::string without_mapping(std::string address) {
    constexpr std::string_view kMapped = "0000000000000000FFFF0000";
    if (address.starts_with(kMapped)) address.erase(0, kMapped.size());
    return address;
}

}  // namespace

// Only the kernel's socket diagnostics tell.
uint32_t unix_peer_of(uint32_t inode) {
    struct {
        nlmsghdr header;
        unix_diag_req request;
    } question{{sizeof question, SOCK_DIAG_BY_FAMILY, NLM_F_REQUEST, 0, 0},
               {AF_UNIX, 0, 0, ~0U, inode, UDIAG_SHOW_PEER, {~0U, ~0U}}};
    struct {
        nlmsghdr header;
        unix_diag_msg socket;
        rtattr attribute;
        uint32_t peer;
        char rest[256];
    } answer{};
    const int kernel = socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, NETLINK_SOCK_DIAG);
    if (kernel < 0) return 0;
    const bool is_answered =
        send(kernel, &question, sizeof question, 0) > 0 && recv(kernel, &answer, sizeof answer, 0) > 0;
    close(kernel);
    return is_answered && answer.header.nlmsg_type == SOCK_DIAG_BY_FAMILY &&
                   answer.attribute.rta_type == UNIX_DIAG_PEER
               ? answer.peer
               : 0;
}

// "0: 0100007F:9C40 0100007F:D2F0 01 00000000:00000000 00:00000000 00000000 1000 0 81234 ..."
TcpConnections::TcpConnections(const std::string& tables) {
    std::istringstream lines(tables);
    for (std::string line; std::getline(lines, line);) {
        std::istringstream fields(line);
        std::string ignored;
        Connection one;
        fields >> ignored >> one.local >> one.remote >> one.state;
        for (int i = 0; i < 5; ++i) fields >> ignored;
        if (fields >> one.inode && (one.inode != 0 || one.state == kEstablished))
            all_.push_back({without_mapping(one.local), without_mapping(one.remote), one.state, one.inode});
    }
}

const TcpConnections::Connection* TcpConnections::other_end(uint32_t inode) const {
    const auto own = std::ranges::find(all_, inode, &Connection::inode);
    if (own == all_.end()) return nullptr;
    const auto peer = std::ranges::find_if(all_, [&](const Connection& other) {
        return other.local == own->remote && other.remote == own->local;
    });
    return peer != all_.end() ? &*peer : nullptr;
}

uint32_t TcpConnections::peer_of(uint32_t inode) const {
    const Connection* peer = other_end(inode);
    return peer != nullptr ? peer->inode : 0;
}

// The server's end gets its inode as it is accepted.
std::vector<uint32_t> TcpConnections::listeners_for(uint32_t inode) const {
    const Connection* peer = other_end(inode);
    if (peer == nullptr || peer->inode != 0) return {};
    const std::string port = peer->local.substr(peer->local.rfind(':') + 1);
    std::vector<uint32_t> listeners;
    for (const Connection& one : all_) {
        if (one.state == kListening && one.local.ends_with(":" + port)) listeners.push_back(one.inode);
    }
    return listeners;
}

}  // namespace gputrace::monitor
