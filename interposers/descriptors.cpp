// The calls that open and close descriptors. These hooks log no events.
#include "shim/host/descriptors.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/inotify.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "interposers/hook.h"
#include "shim/faults/refusals.h"
#include "shim/system/kernel.h"

namespace gputrace::interposers {
namespace {

using shim::CallName;

GPUTRACE_INLINE void note_failure(const CallName& name, int error) {
    if ((error == EMFILE || error == ENFILE) && !shim::settings.skips(name.part))
        shim::note_refusal(GPUTRACE_THIS_FRAME, {name.name, format::Request::descriptor, error});
}

GPUTRACE_INLINE int opened(const CallName& name, int number) {
    if (number >= shim::kFirstFollowedDescriptor) shim::record_descriptor(GPUTRACE_THIS_FRAME, number);
    if (number < 0) note_failure(name, errno);
    return number;
}

// Not fileno, which sets errno for a stream that has no descriptor.
int number_of(FILE* stream) { return stream != nullptr ? stream->_fileno : -1; }
int number_of(DIR* folder) { return folder != nullptr ? dirfd(folder) : -1; }
int number_of(int number) { return number; }

template <class Stream>
GPUTRACE_INLINE Stream* opened(const CallName& name, Stream* stream) {
    opened(name, number_of(stream));
    return stream;
}

GPUTRACE_INLINE int opened_pair(const CallName& name, int result, const int* numbers) {
    if (result != 0) return opened(name, result);
    opened(name, numbers[0]);
    opened(name, numbers[1]);
    return result;
}

// The kernel drops the descriptors that there is no room for, and says only that the buffer was too short.
GPUTRACE_INLINE ssize_t received(const CallName& name, ssize_t result, msghdr* message) {
    if (result < 0 || (message->msg_controllen == 0 && (message->msg_flags & MSG_CTRUNC) == 0)) return result;
    for (cmsghdr* part = CMSG_FIRSTHDR(message); part != nullptr; part = CMSG_NXTHDR(message, part)) {
        if (part->cmsg_level != SOL_SOCKET || part->cmsg_type != SCM_RIGHTS) continue;
        for (size_t at = 0; CMSG_LEN(at + sizeof(int)) <= part->cmsg_len; at += sizeof(int)) {
            int number = 0;
            std::memcpy(&number, CMSG_DATA(part) + at, sizeof number);
            opened(name, number);
        }
    }
    if ((message->msg_flags & MSG_CTRUNC) != 0 && shim::is_recording())
        note_failure(name, shim::kernel::Descriptor("/", O_PATH).error());
    return result;
}

template <class Function, class Open>
GPUTRACE_INLINE int close_one(Hook<Function>& hook, Open open) {
    if (number_of(open) >= shim::kFirstFollowedDescriptor) shim::forget_descriptor(number_of(open));
    return hook(open);
}

template <class Function>
int close_many(Hook<Function>& hook, unsigned first, unsigned last, int flags) {
    const int result = hook(first, last, flags);
    if (result == 0 && flags == 0) shim::forget_descriptors(first, last);
    return result;
}

GPUTRACE_INLINE int reserved(const CallName& name, int result, int error, int file, off_t length) {
    if (error == ENOSPC && !shim::settings.skips(name.part))
        shim::note_refusal(GPUTRACE_THIS_FRAME,
                           {name.name, format::Request::shared_memory, error, uint64_t(length), file});
    return result;
}

GPUTRACE_INLINE int reserved_or_errno(const CallName& name, int result, int file, off_t length) {
    return reserved(name, result, result < 0 ? errno : 0, file, length);
}

GPUTRACE_INLINE int reserved_or_error(const CallName& name, int result, int file, off_t length) {
    return reserved(name, result, result, file, length);
}

// libc before 2.34 has this in librt, which may have been loaded later and for one library alone.
int open_shared(const char* name, int flags, mode_t mode, uintptr_t caller) {
    using Real = decltype(&shm_open);
    // relaxed: any thread finds the same address.
    static constinit std::atomic<Real> in_libc{};
    Real real = in_libc.load(std::memory_order_relaxed);
    if (real == nullptr) {
        if (shim::symbol_beside("gnu_get_libc_version", "shm_open") != nullptr)
            real = reinterpret_cast<Real>(shim::next_libc_symbol("shm_open"));
        in_libc.store(real, std::memory_order_relaxed);
    }
    if (real == nullptr)
        real = reinterpret_cast<Real>(
            shim::library_symbol("shm_open", nullptr, caller, shim::is_forked_child()));
    if (real == nullptr) errno = ENOSYS;
    return real != nullptr ? real(name, flags, mode) : -1;
}

}  // namespace

// Passes on the one further argument that any of these takes, as a word.
#define GPUTRACE_HOOK_VARIADIC(name, parameters, arguments, last, opens)                                     \
    extern "C" [[gnu::visibility("default")]] int gputrace_##name(GPUTRACE_LIST parameters, ...) asm(#name); \
    extern "C" int gputrace_##name(GPUTRACE_LIST parameters, ...) {                                          \
        static constinit Hook<void()> hook{{#name, shim::Part::descriptors}};                                \
        va_list rest;                                                                                        \
        va_start(rest, last);                                                                                \
        const long further = va_arg(rest, long);                                                             \
        va_end(rest);                                                                                        \
        const int result =                                                                                   \
            reinterpret_cast<decltype(&gputrace_##name)>(hook.real())(GPUTRACE_LIST arguments, further);     \
        return (opens) ? opened(hook, result) : result;                                                      \
    }
#define GPUTRACE_LIST(...) __VA_ARGS__

#define GPUTRACE_OPENS(name, parameters, arguments) \
    GPUTRACE_HOOK(descriptors, name, parameters, opened(hook, hook arguments))

// What _FORTIFY_SOURCE makes of open, which the headers declare only then.
#define GPUTRACE_OPENS_FORTIFIED(name, parameters, arguments) \
    GPUTRACE_HOOK_AS(descriptors, int, name, #name, parameters, opened(hook, hook arguments))

// clang-format off
GPUTRACE_HOOK_VARIADIC(open, (const char* path, int flags), (path, flags), flags, true)
GPUTRACE_HOOK_VARIADIC(open64, (const char* path, int flags), (path, flags), flags, true)
GPUTRACE_HOOK_VARIADIC(openat, (int folder, const char* path, int flags), (folder, path, flags), flags, true)
GPUTRACE_HOOK_VARIADIC(openat64, (int folder, const char* path, int flags), (folder, path, flags), flags, true)
GPUTRACE_HOOK_VARIADIC(fcntl, (int file, int command), (file, command), command, command == F_DUPFD || command == F_DUPFD_CLOEXEC)
GPUTRACE_HOOK_VARIADIC(fcntl64, (int file, int command), (file, command), command, command == F_DUPFD || command == F_DUPFD_CLOEXEC)
GPUTRACE_OPENS_FORTIFIED(__open_2, (const char* path, int flags), (path, flags))
GPUTRACE_OPENS_FORTIFIED(__open64_2, (const char* path, int flags), (path, flags))
GPUTRACE_OPENS_FORTIFIED(__openat_2, (int folder, const char* path, int flags), (folder, path, flags))
GPUTRACE_OPENS_FORTIFIED(__openat64_2, (int folder, const char* path, int flags), (folder, path, flags))
GPUTRACE_OPENS(creat, (const char* path, mode_t mode), (path, mode))
GPUTRACE_OPENS(creat64, (const char* path, mode_t mode), (path, mode))
GPUTRACE_OPENS(fopen, (const char* path, const char* mode), (path, mode))
GPUTRACE_OPENS(fopen64, (const char* path, const char* mode), (path, mode))
GPUTRACE_OPENS(popen, (const char* command, const char* mode), (command, mode))
GPUTRACE_OPENS(tmpfile, (), ())
GPUTRACE_OPENS(tmpfile64, (), ())
GPUTRACE_OPENS(opendir, (const char* path), (path))
GPUTRACE_OPENS(mkstemp, (char* pattern), (pattern))
GPUTRACE_OPENS(mkstemp64, (char* pattern), (pattern))
GPUTRACE_OPENS(mkostemp, (char* pattern, int flags), (pattern, flags))
GPUTRACE_OPENS(mkostemp64, (char* pattern, int flags), (pattern, flags))
GPUTRACE_OPENS(dup, (int file), (file))
GPUTRACE_OPENS(socket, (int domain, int type, int protocol), (domain, type, protocol))
GPUTRACE_OPENS(accept, (int listener, sockaddr* peer, socklen_t* size), (listener, peer, size))
GPUTRACE_OPENS(accept4, (int listener, sockaddr* peer, socklen_t* size, int flags), (listener, peer, size, flags))
GPUTRACE_OPENS(eventfd, (unsigned count, int flags), (count, flags))
GPUTRACE_OPENS(epoll_create, (int size), (size))
GPUTRACE_OPENS(epoll_create1, (int flags), (flags))
GPUTRACE_OPENS(timerfd_create, (int clock, int flags), (clock, flags))
GPUTRACE_OPENS(inotify_init1, (int flags), (flags))
GPUTRACE_OPENS(memfd_create, (const char* name, unsigned flags), (name, flags))
GPUTRACE_HOOK(descriptors, shm_open, (const char* name, int flags, mode_t mode),
              opened(hook, open_shared(name, flags, mode, address_of(__builtin_return_address(0)))))
GPUTRACE_HOOK(descriptors, pipe, (int* numbers), opened_pair(hook, hook(numbers), numbers))
GPUTRACE_HOOK(descriptors, pipe2, (int* numbers, int flags), opened_pair(hook, hook(numbers, flags), numbers))
GPUTRACE_HOOK(descriptors, socketpair, (int domain, int type, int protocol, int* numbers),
              opened_pair(hook, hook(domain, type, protocol, numbers), numbers))
GPUTRACE_HOOK(descriptors, recvmsg, (int from, msghdr* message, int flags), received(hook, hook(from, message, flags), message))

GPUTRACE_HOOK(descriptors, close, (int file), close_one(hook, file))
GPUTRACE_HOOK(descriptors, fclose, (FILE* stream), close_one(hook, stream))
GPUTRACE_HOOK(descriptors, pclose, (FILE* stream), close_one(hook, stream))
GPUTRACE_HOOK(descriptors, closedir, (DIR* folder), close_one(hook, folder))
GPUTRACE_HOOK_AS(descriptors, int, close_range, "gputrace_close_range", (unsigned first, unsigned last, int flags),
                 close_many(hook, first, last, flags))
asm(".symver gputrace_close_range, close_range@GLIBC_2.34");

// How PyTorch and NCCL learn that /dev/shm is full, where others get SIGBUS.
GPUTRACE_HOOK(descriptors, fallocate, (int file, int mode, off_t at, off_t length),
              reserved_or_errno(hook, hook(file, mode, at, length), file, length))
GPUTRACE_HOOK(descriptors, fallocate64, (int file, int mode, off_t at, off_t length),
              reserved_or_errno(hook, hook(file, mode, at, length), file, length))
GPUTRACE_HOOK(descriptors, posix_fallocate, (int file, off_t at, off_t length),
              reserved_or_error(hook, hook(file, at, length), file, length))
GPUTRACE_HOOK(descriptors, posix_fallocate64, (int file, off_t at, off_t length),
              reserved_or_error(hook, hook(file, at, length), file, length))
// clang-format on

}  // namespace gputrace::interposers
