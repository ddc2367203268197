#include "analyzer/monitor/system_calls.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <linux/futex.h>
#include <poll.h>
#include <sys/epoll.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <algorithm>
#include <filesystem>
#include <sstream>

namespace gputrace::monitor {
namespace {

enum class Form { read, write, poll, select, epoll, sleep, futex, wait, lock, signal, outside, other };

struct Known {
    long number;
    const char* name;
    Form form;
    int timeout = -1;  // which argument
    bool is_in_milliseconds = false;
};

constexpr Known kKnown[] = {
    {SYS_read, "read", Form::read},
    {SYS_readv, "readv", Form::read},
    {SYS_recvfrom, "recv", Form::read},
    {SYS_recvmsg, "recvmsg", Form::read},
    {SYS_write, "write", Form::write},
    {SYS_writev, "writev", Form::write},
    {SYS_sendto, "send", Form::write},
    {SYS_sendmsg, "sendmsg", Form::write},
    {SYS_poll, "poll", Form::poll, 2, true},
    {SYS_ppoll, "ppoll", Form::poll, 2},
    {SYS_select, "select", Form::select, 4},
    {SYS_pselect6, "select", Form::select, 4},
    {SYS_epoll_wait, "epoll_wait", Form::epoll, 3, true},
    {SYS_epoll_pwait, "epoll_wait", Form::epoll, 3, true},
    {SYS_nanosleep, "nanosleep", Form::sleep},
    {SYS_clock_nanosleep, "nanosleep", Form::sleep},
    {SYS_restart_syscall, "a call that was interrupted", Form::sleep},
    {SYS_futex, "futex", Form::futex, 3},
    {SYS_wait4, "wait4", Form::wait},
    {SYS_waitid, "waitid", Form::wait},
    {SYS_flock, "flock", Form::lock},
    {SYS_fcntl, "fcntl", Form::lock},
    {SYS_pause, "pause", Form::signal},
    {SYS_rt_sigsuspend, "sigsuspend", Form::signal},
    {SYS_rt_sigtimedwait, "sigwait", Form::signal, 2},
    {SYS_accept, "accept", Form::outside},
    {SYS_accept4, "accept", Form::outside},
    {SYS_connect, "connect", Form::outside},
    {SYS_openat, "open", Form::outside},
    {SYS_ioctl, "ioctl", Form::outside},
    {SYS_semop, "semop", Form::other},
    {SYS_semtimedop, "semop", Form::other, 3},
    {SYS_msgrcv, "msgrcv", Form::other},
    {SYS_msgsnd, "msgsnd", Form::other},
    {SYS_mq_timedreceive, "mq_receive", Form::other, 4},
    {SYS_mq_timedsend, "mq_send", Form::other, 4},
};

struct Interest {
    int descriptor;
    bool is_writing;
};

constexpr size_t kMostDescriptors = 1024;

std::vector<Interest> polled(const SystemCall& call, const Remote& memory) {
    std::vector<Interest> interests;
    for (const uint64_t word :
         memory.words(call.arguments[0], std::min(call.arguments[1], kMostDescriptors))) {
        const auto entry = std::bit_cast<pollfd>(word);
        if (entry.fd >= 0) interests.push_back({entry.fd, (entry.events & POLLOUT) != 0});
    }
    return interests;
}

std::vector<Interest> selected(const SystemCall& call, const Remote& memory) {
    std::vector<Interest> interests;
    const size_t count = std::min<size_t>(uint32_t(call.arguments[0]), kMostDescriptors);
    for (const bool is_writing : {false, true}) {
        const std::vector<uint64_t> set = memory.words(call.arguments[is_writing ? 2 : 1], (count + 63) / 64);
        for (size_t i = 0; i < std::min(count, set.size() * 64); ++i) {
            if ((set[i / 64] >> i % 64 & 1) != 0) interests.push_back({int(i), is_writing});
        }
    }
    return interests;
}

std::vector<Interest> registered(int32_t pid, int epoll) {
    std::vector<Interest> interests;
    std::istringstream lines(info_of(pid, epoll));
    for (std::string line; std::getline(lines, line);) {
        std::istringstream fields(line);
        std::string label;
        std::string ignored;
        int descriptor = 0;
        uint32_t events = 0;
        fields >> label >> descriptor >> ignored >> std::hex >> events;
        if (label == "tfd:") interests.push_back({descriptor, (events & EPOLLOUT) != 0});
    }
    return interests;
}

std::vector<int32_t> await_descriptors(const std::vector<Interest>& interests, int32_t pid,
                                       Descriptors& descriptors, Doing& doing) {
    doing.awaited =
        interests.empty() ? (doing.is_timed ? Awaited::time : Awaited::signal) : Awaited::pipe_data;
    std::vector<int32_t> peers;
    for (const Interest& interest : interests) {
        const std::optional<std::vector<int32_t>> pids =
            descriptors.other_end(pid, interest.descriptor, interest.is_writing);
        const bool is_outside = !pids || pids->empty();
        // An event loop wakes itself through a pipe, and has timers and signals that we cannot see.
        const bool is_event_loop =
            !is_outside && doing.system_call == "epoll_wait" && *pids == std::vector{pid};
        if (doing.object.empty() || is_outside || interest.is_writing)
            doing.object = target_of(pid, interest.descriptor);
        if (is_outside || is_event_loop) {
            doing.awaited = Awaited::outside;
            return {};
        }
        if (interest.is_writing) doing.awaited = Awaited::pipe_room;
        peers.insert(peers.end(), pids->begin(), pids->end());
    }
    if (interests.size() == 1 && doing.awaited == Awaited::pipe_data)
        doing.far_end = descriptors.far_end_of(pid, interests[0].descriptor);
    return peers;
}

std::vector<int32_t> await_transfer(Interest interest, int32_t pid, Descriptors& descriptors, Doing& doing) {
    std::vector<int32_t> peers = descriptors.across_tcp(pid, interest.descriptor, interest.is_writing);
    doing.is_unaccepted = peers.empty() && descriptors.awaits_own_accept(pid, interest.descriptor);
    if (peers.empty()) return await_descriptors({interest}, pid, descriptors, doing);
    doing.awaited = interest.is_writing ? Awaited::pipe_room : Awaited::pipe_data;
    doing.object = target_of(pid, interest.descriptor);
    if (!interest.is_writing) doing.far_end = descriptors.far_end_of(pid, interest.descriptor);
    return peers;
}

bool descends_from(int32_t ancestor, int32_t pid) {
    constexpr int kMostGenerations = 16;
    for (int generation = 0; generation < kMostGenerations && pid > 1; ++generation) {
        pid = status_of(Task{pid, pid}).value_or(Status{}).parent;
        if (pid == ancestor) return true;
    }
    return false;
}

// It stands for a process, or is a pipe whose other end only descendants have.
bool leads_to_children(const Interest& interest, int32_t pid, Descriptors& descriptors) {
    const std::string info = info_of(pid, interest.descriptor);
    if (number_after(info, "\nPid:")) return true;
    // The end that it writes to is also watched for the reader's leaving.
    const bool is_writing = (number_after(info, "flags:", 8).value_or(0) & O_ACCMODE) == O_WRONLY;
    const std::optional<std::vector<int32_t>> peers =
        descriptors.other_end(pid, interest.descriptor, is_writing);
    return peers && !peers->empty() &&
           std::ranges::all_of(*peers, [&](int32_t peer) { return descends_from(pid, peer); });
}

uint64_t longest_sleep(const SystemCall& call, const Remote& memory) {
    constexpr time_t kForEver = time_t{1} << 32;
    size_t argument = 0;
    switch (call.number) {
        case SYS_nanosleep: break;
        case SYS_clock_nanosleep: argument = 2; break;
        case SYS_pselect6: argument = 4; break;
        default: return 0;
    }
    const timespec given = memory.read<timespec>(call.arguments[argument]).value_or(timespec{});
    timespec from{};
    if (call.number == SYS_clock_nanosleep && (call.arguments[1] & TIMER_ABSTIME) != 0 &&
        clock_gettime(clockid_t(call.arguments[0]), &from) != 0)
        return 0;
    if (given.tv_sec < from.tv_sec || given.tv_sec > kForEver || uint64_t(given.tv_nsec) >= kSecond) return 0;
    return std::max<int64_t>((given.tv_sec - from.tv_sec) * int64_t{kSecond} + given.tv_nsec - from.tv_nsec,
                             1);
}

const Known* look_up(const SystemCall& call) {
    const auto* known = std::ranges::find(kKnown, call.number, &Known::number);
    return known != std::end(kKnown) ? known : nullptr;
}

// One that has not been unlinked, and is not multiprocessing's. Its maker has it mapped under a temporary
// name.
bool is_a_named_semaphore(int32_t pid, const Region& region) {
    if (!region.path.starts_with("/dev/shm/sem.")) return false;
    std::error_code error;
    for (std::filesystem::directory_iterator entry(fmt::format("/proc/{}/root/dev/shm", pid), error);
         entry != std::filesystem::directory_iterator(); entry.increment(error)) {
        const std::string name = entry->path().filename();
        struct stat status {};
        if (name.starts_with("sem.") && !name.starts_with("sem.mp-") && !name.starts_with("sem.loky-") &&
            stat(entry->path().c_str(), &status) == 0 && status.st_ino == region.inode)
            return true;
    }
    return false;
}

}  // namespace

bool has_timeout(const SystemCall& call) {
    const Known* known = look_up(call);
    if (known == nullptr || known->timeout < 0) return known != nullptr && known->form == Form::sleep;
    const uint64_t timeout = call.arguments[known->timeout];
    return known->is_in_milliseconds ? int32_t(timeout) >= 0 : timeout != 0;
}

bool has_one_descriptor(const SystemCall& call, int32_t pid, Descriptors* but_for_children) {
    const Known* known = look_up(call);
    if (known == nullptr || known->form != Form::epoll) return false;
    const auto counts = [&](const Interest& entry) {
        return but_for_children == nullptr || !leads_to_children(entry, pid, *but_for_children);
    };
    return std::ranges::count_if(registered(pid, int32_t(call.arguments[0])), counts) == 1;
}

std::vector<int32_t> interpret(const SystemCall& call, int32_t pid, const Remote& memory,
                               Descriptors& descriptors, Doing& doing) {
    const Known* known = look_up(call);
    if (known == nullptr) {
        if (call.number >= 0) doing.system_call = fmt::format("system call {}", call.number);
        return {};
    }
    doing.system_call = known->name;
    doing.is_timed = has_timeout(call);
    doing.longest_sleep = longest_sleep(call, memory);
    const auto first = int32_t(call.arguments[0]);
    switch (known->form) {
        case Form::read:
        case Form::write: return await_transfer({first, known->form == Form::write}, pid, descriptors, doing);
        case Form::poll: return await_descriptors(polled(call, memory), pid, descriptors, doing);
        case Form::select: return await_descriptors(selected(call, memory), pid, descriptors, doing);
        case Form::epoll: return await_descriptors(registered(pid, first), pid, descriptors, doing);
        case Form::sleep: doing.awaited = Awaited::time; break;
        case Form::futex:
            doing.awaited = Awaited::futex;
            doing.address = call.arguments[0];
            if (const Region* region = memory.region_of(doing.address);
                region != nullptr && region->is_shared) {
                doing.system_call = "shared futex";
                doing.is_private_futex = (call.arguments[1] & FUTEX_PRIVATE_FLAG) != 0;
                doing.is_open_to_others = is_a_named_semaphore(pid, *region);
            }
            break;
        case Form::wait:
            doing.awaited = Awaited::child;
            doing.address = call.number == SYS_wait4 ? std::max(first, 0)
                            : first == P_PID         ? uint32_t(call.arguments[1])
                                                     : 0;
            break;
        case Form::lock: {
            doing.object = target_of(pid, first);
            const FileLock lock = descriptors.lock_against(pid, doing.object, first);
            doing.awaited = lock.keepers.empty() ? Awaited::outside : Awaited::file_lock;
            doing.taken_by = lock.taken_by;
            return lock.keepers;
        }
        case Form::signal: doing.awaited = Awaited::signal; break;
        case Form::other: break;
        case Form::outside:
            doing.awaited = Awaited::outside;
            doing.is_for_local_client = doing.system_call == "accept" && has_made_up_address(pid, first);
            break;
    }
    return {};
}

}  // namespace gputrace::monitor
