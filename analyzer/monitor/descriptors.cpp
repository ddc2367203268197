#include "analyzer/monitor/descriptors.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/xattr.h>

#include <algorithm>
#include <sstream>

#include "analyzer/monitor/proc.h"

namespace gputrace::monitor {
namespace {

std::string link_of(int32_t pid, int descriptor) { return fmt::format("/proc/{}/fd/{}", pid, descriptor); }

bool has_protocol(int32_t pid, int descriptor, std::string_view family) {
    char protocol[32] = {};
    getxattr(link_of(pid, descriptor).c_str(), "system.sockprotoname", protocol, sizeof protocol - 1);
    return std::string_view(protocol).starts_with(family);
}

// Or 0, for anything else.
uint32_t inode_of(int32_t pid, int descriptor, std::string_view family) {
    struct stat status {};
    return has_protocol(pid, descriptor, family) && stat(link_of(pid, descriptor).c_str(), &status) == 0
               ? uint32_t(status.st_ino)
               : 0;
}

bool is_being_read(int32_t pid, int descriptor) {
    return std::ranges::any_of(numbers_in(fmt::format("/proc/{}/task", pid)), [&](int32_t tid) {
        const SystemCall call = system_call_of({pid, tid});
        return call.is_blocked() && (call.number == SYS_read || call.number == SYS_recvfrom) &&
               int32_t(call.arguments[0]) == descriptor;
    });
}

void add_once(std::vector<int32_t>& pids, int32_t pid) {
    if (std::ranges::count(pids, pid) == 0) pids.push_back(pid);
}

}  // namespace

std::string target_of(int32_t pid, int descriptor) { return read_link(link_of(pid, descriptor)); }

std::string info_of(int32_t pid, int descriptor) {
    return read_text(fmt::format("/proc/{}/fdinfo/{}", pid, descriptor));
}

// "0000000000000000: 00000002 00000000 00010000 0001 01 81234 /tmp/pymp-k3x1/listener-9fq2"
bool has_made_up_address(int32_t pid, int descriptor) {
    const std::string inode = fmt::format(" {} ", inode_of(pid, descriptor, "UNIX"));
    std::istringstream lines(read_text(fmt::format("/proc/{}/net/unix", pid)));
    for (std::string line; std::getline(lines, line);) {
        if (line.find(inode) != line.npos)
            return line.find("/pymp-") != line.npos || line.find(" @listener-") != line.npos;
    }
    return false;
}

const std::vector<Descriptors::Open>& Descriptors::opened_as(const std::string& target) {
    if (!by_target_) {
        by_target_.emplace();
        for (const int32_t pid : numbers_in("/proc")) {
            for (const int32_t descriptor : numbers_in(fmt::format("/proc/{}/fd", pid)))
                (*by_target_)[target_of(pid, descriptor)].push_back({pid, descriptor});
        }
    }
    return (*by_target_)[target];
}

std::optional<std::vector<int32_t>> Descriptors::other_end(int32_t pid, int descriptor, bool is_writing) {
    struct stat status {};
    if (stat(link_of(pid, descriptor).c_str(), &status) != 0) return std::nullopt;
    std::vector<int32_t> pids;
    if (S_ISSOCK(status.st_mode)) {
        const uint32_t peer = unix_peer_of(uint32_t(status.st_ino));
        if (peer == 0) return std::nullopt;
        for (const Open& open : opened_as(fmt::format("socket:[{}]", peer))) add_once(pids, open.pid);
        return pids;
    }
    if (!S_ISFIFO(status.st_mode)) return std::nullopt;
    const std::string target = target_of(pid, descriptor);
    // Anyone may yet open a named pipe, and write to it.
    if (!is_writing && target.starts_with('/')) return std::nullopt;
    for (const Open& open : opened_as(target)) {
        const uint64_t flags = number_after(info_of(open.pid, open.descriptor), "flags:", 8).value_or(0);
        // Such is the end to which a signal handler writes.
        if (!is_writing && open.pid == pid && (flags & (O_ACCMODE | O_NONBLOCK)) == (O_WRONLY | O_NONBLOCK) &&
            std::ranges::count(opened_as(target), pid, &Open::pid) == std::ssize(opened_as(target)))
            return std::nullopt;
        if ((flags & O_ACCMODE) != (is_writing ? O_WRONLY : O_RDONLY)) add_once(pids, open.pid);
    }
    return pids;
}

const TcpConnections& Descriptors::connections_of(int32_t pid) {
    const std::string network = read_link(fmt::format("/proc/{}/ns/net", pid));
    if (!connections_.contains(network))
        connections_.emplace(network, read_text(fmt::format("/proc/{}/net/tcp", pid)) +
                                          read_text(fmt::format("/proc/{}/net/tcp6", pid)));
    return connections_.at(network);
}

std::string Descriptors::far_end_of(int32_t pid, int descriptor) {
    uint32_t peer = 0;
    if (const uint32_t inode = inode_of(pid, descriptor, "UNIX")) peer = unix_peer_of(inode);
    if (const uint32_t inode = inode_of(pid, descriptor, "TCP")) peer = connections_of(pid).peer_of(inode);
    return peer != 0 ? fmt::format("socket:[{}]", peer) : "";
}

bool Descriptors::awaits_own_accept(int32_t pid, int descriptor) {
    const uint32_t inode = inode_of(pid, descriptor, "TCP");
    if (inode == 0) return false;
    std::vector<int32_t> servers;
    for (const uint32_t listener : connections_of(pid).listeners_for(inode)) {
        for (const Open& open : opened_as(fmt::format("socket:[{}]", listener))) add_once(servers, open.pid);
    }
    return servers == std::vector{pid};
}

std::vector<int32_t> Descriptors::across_tcp(int32_t pid, int descriptor, bool is_writing) {
    const uint32_t inode = inode_of(pid, descriptor, "TCP");
    const uint32_t peer = inode != 0 ? connections_of(pid).peer_of(inode) : 0;
    if (peer == 0) return {};
    std::vector<int32_t> pids;
    bool is_settled = is_writing;
    for (const Open& open : opened_as(fmt::format("socket:[{}]", peer))) {
        add_once(pids, open.pid);
        is_settled = is_settled || is_being_read(open.pid, open.descriptor);
    }
    return is_settled ? pids : std::vector<int32_t>();
}

std::vector<int32_t> Descriptors::other_writers_of(int32_t pid, const std::string& path) {
    std::vector<int32_t> writers;
    for (const Open& open : opened_as(path)) {
        if (open.pid != pid && info_of(open.pid, open.descriptor).find(" WRITE ") != std::string::npos)
            add_once(writers, open.pid);
    }
    return writers;
}

FileLock Descriptors::lock_against(int32_t pid, const std::string& path, int descriptor) {
    FileLock lock;
    for (const Open& open : opened_as(path)) {
        const std::string info = info_of(open.pid, open.descriptor);
        const size_t line = info.find("\nlock:");
        if (line == std::string::npos) continue;
        // "lock: 1: FLOCK ADVISORY WRITE 812 ..."
        std::istringstream fields(info.substr(line));
        std::string kind;
        std::string ignored;
        int32_t taker = 0;
        fields >> ignored >> ignored >> kind >> ignored >> ignored >> taker;
        if (open.pid == pid && (open.descriptor == descriptor || kind == "POSIX")) continue;
        add_once(lock.keepers, open.pid);
        lock.taken_by = std::max(taker, 0);
        lock.is_by_flock = kind == "FLOCK";
    }
    return lock;
}

}  // namespace gputrace::monitor
