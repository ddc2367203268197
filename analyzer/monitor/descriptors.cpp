#include "analyzer/monitor/descriptors.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <linux/netlink.h>
#include <linux/rtnetlink.h>
#include <linux/sock_diag.h>
#include <linux/unix_diag.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <algorithm>
#include <sstream>

#include "analyzer/monitor/proc.h"

namespace gputrace::monitor {
namespace {

std::string link_of(int32_t pid, int descriptor) { return fmt::format("/proc/{}/fd/{}", pid, descriptor); }
std::string info_of(int32_t pid, int descriptor) {
    return read_text(fmt::format("/proc/{}/fdinfo/{}", pid, descriptor));
}

// The inode of a Unix socket's peer, or 0. Only the kernel's socket diagnostics tell.
uint32_t peer_of(uint32_t inode) {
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

void add_once(std::vector<int32_t>& pids, int32_t pid) {
    if (std::ranges::count(pids, pid) == 0) pids.push_back(pid);
}

}  // namespace

std::string target_of(int32_t pid, int descriptor) { return read_link(link_of(pid, descriptor)); }

bool is_unix_socket(int32_t pid, int descriptor) {
    char protocol[32] = {};
    getxattr(link_of(pid, descriptor).c_str(), "system.sockprotoname", protocol, sizeof protocol - 1);
    return std::string_view(protocol).starts_with("UNIX");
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
        const uint32_t peer = peer_of(uint32_t(status.st_ino));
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
    }
    return lock;
}

}  // namespace gputrace::monitor
