// System calls that leave errno alone and are no cancellation points. A failure is -errno.
#pragma once

#include <fcntl.h>
#include <linux/futex.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <atomic>
#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <ctime>

#include "shim/system/arch.h"

namespace gputrace::shim::kernel {

template <class A = long, class B = long, class C = long, class D = long, class E = long, class F = long>
long call(long number, A a = 0, B b = 0, C c = 0, D d = 0, E e = 0, F f = 0) {
    long result = 0;
    do {
        result = arch::system_call(number, (long)a, (long)b, (long)c, (long)d, (long)e, (long)f);
    } while (result == -EINTR && number != SYS_close);
    return result;
}

inline int32_t pid() { return int32_t(call(SYS_getpid)); }
inline int32_t tid() { return int32_t(call(SYS_gettid)); }

inline uint64_t limit_of(int resource) {
    rlimit limit{RLIM_INFINITY, RLIM_INFINITY};
    call(SYS_prlimit64, 0, resource, 0, &limit);
    return limit.rlim_cur;
}

// Making a file larger than this raises SIGXFSZ.
inline uint64_t file_size_limit() { return limit_of(RLIMIT_FSIZE); }

// Sleeps, since yielding does not let a thread of lower priority run.
inline void pause_briefly() {
    const timespec duration{0, 20'000};
    arch::system_call(SYS_nanosleep, reinterpret_cast<long>(&duration), 0, 0, 0, 0, 0);
}

// For another thread to leave a few instructions, if it has not been stopped there for good.
template <class Condition>
void wait_briefly_for(Condition is_met) {
    for (int pauses = 0; pauses < 1000 && !is_met(); ++pauses) pause_briefly();
}

constexpr size_t whole_pages(size_t bytes) { return (bytes + arch::kPageSize - 1) & ~(arch::kPageSize - 1); }

// A hint for a mapping that is to last. Left to itself, the kernel would fill the hole that the program made
// last, and a stale pointer would then write to the trace instead of faulting. So they go well below the
// program's mappings, though still within what sanitizers expect of one. Where addresses are low, as under
// Valgrind, there is no hint.
inline uintptr_t place_apart(size_t bytes) {
    constexpr uintptr_t kDistance = uintptr_t{1} << 38;
    // relaxed: it only hands out places.
    static constinit std::atomic<uintptr_t> used{};
    const uintptr_t own = reinterpret_cast<uintptr_t>(&used) & ~(arch::kHugePageSize - 1);
    const uintptr_t offset = used.fetch_add(whole_pages(bytes), std::memory_order_relaxed);
    return own < 4 * kDistance || offset > kDistance / 2 ? 0 : own - kDistance + offset;
}

// Zeroed private memory, or null.
inline void* allocate_at(uintptr_t hint, size_t bytes) {
    const long address =
        call(SYS_mmap, hint, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return address < 0 ? nullptr : reinterpret_cast<void*>(address);
}

inline void* allocate(size_t bytes) { return allocate_at(place_apart(bytes), bytes); }

inline void release(void* memory, size_t bytes) { call(SYS_munmap, memory, bytes); }

// Like allocate, in huge pages if the kernel has them.
inline void* allocate_huge(size_t bytes) {
    auto* padded = static_cast<char*>(allocate(bytes + arch::kHugePageSize));
    if (padded == nullptr) return allocate(bytes);
    const size_t before = -reinterpret_cast<uintptr_t>(padded) % arch::kHugePageSize;
    if (before != 0) release(padded, before);
    release(padded + before + bytes, arch::kHugePageSize - before);
    call(SYS_madvise, padded + before, bytes, MADV_HUGEPAGE);
    return padded + before;
}

// The kernel copies a signal mask in before it looks at the invalid first argument.
inline bool readable(uintptr_t address) {
    return address >= arch::kPageSize &&
           call(SYS_rt_sigprocmask, -1, address & ~uintptr_t{7}, 0, 8) == -EINVAL;
}

inline bool is_mapped(uintptr_t page) {
    unsigned char is_resident = 0;
    return call(SYS_mincore, page, 1, &is_resident) == 0;
}

// Whether the aligned word at `address` is mapped and equals `value`, with no risk if another thread
// unmaps it. This futex operation compares first, and is then told to wake nobody.
inline bool word_equals(uintptr_t address, uint32_t value) {
    return call(SYS_futex, address, FUTEX_CMP_REQUEUE_PRIVATE, 0, 0, address, value) == 0;
}

inline bool exists(const char* path) { return call(SYS_faccessat, AT_FDCWD, path, F_OK) == 0; }

// Another thread may close and reuse a number that it believes to be free, as a daemon does when it
// redirects its streams. So the descriptor moves away from the lowest numbers and is then checked:
// otherwise the recorder could read, extend or map a file of the program's.
class Descriptor {
public:
    Descriptor(const char* path, int flags) {
        for (int attempt = 0; attempt < 4 && number_ == -EBADF; ++attempt) {
            number_ = call(SYS_openat, AT_FDCWD, path, flags | O_CLOEXEC, 0600);
            if (number_ < 0) return;
            flags &= ~O_EXCL;
            struct stat wanted {};
            // Without the path there is nothing to compare with, and it has only just been opened.
            if (call(SYS_newfstatat, AT_FDCWD, path, &wanted, 0) != 0) call(SYS_fstat, number_, &wanted);
            move_aside(wanted);
        }
    }
    Descriptor(const Descriptor&) = delete;
    Descriptor& operator=(const Descriptor&) = delete;
    ~Descriptor() {
        if (number_ >= 0) call(SYS_close, number_);
    }
    long number() const { return number_; }
    int error() const { return number_ < 0 ? int(-number_) : 0; }

private:
    // Below 64, where the kernel's first table ends: growing that takes milliseconds.
    static constexpr int kAside = 50;

    static bool is_open_on(long number, const struct stat& file) {
        struct stat found {};
        return call(SYS_fstat, number, &found) == 0 && found.st_dev == file.st_dev &&
               found.st_ino == file.st_ino;
    }

    void move_aside(const struct stat& wanted) {
        const long aside = call(SYS_fcntl, number_, F_DUPFD_CLOEXEC, kAside);
        if (aside >= 0) {
            if (is_open_on(number_, wanted)) call(SYS_close, number_);
            number_ = aside;
        }
        if (is_open_on(number_, wanted)) return;
        if (aside >= 0) call(SYS_close, aside);
        number_ = -EBADF;
    }

    long number_ = -EBADF;
};

// Reads the start of a small file, and ends it with a NUL. Returns its length.
inline size_t read_file(const char* path, char* buffer, size_t size) {
    const Descriptor file(path, O_RDONLY);
    const long length = file.error() != 0 ? 0 : call(SYS_read, file.number(), buffer, size - 1);
    buffer[length < 0 ? 0 : length] = '\0';
    return length < 0 ? 0 : size_t(length);
}

// A temporary that is too large for a small thread's stack. T starts as zeros.
template <class T>
class Scratch {
public:
    Scratch() : memory_(static_cast<T*>(allocate_at(0, sizeof(T)))) {
        if (memory_ != nullptr) return;
        // RLIMIT_DATA does not count shared memory.
        const long address =
            call(SYS_mmap, 0, sizeof(T), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
        if (address >= 0) memory_ = reinterpret_cast<T*>(address);
    }
    Scratch(const Scratch&) = delete;
    Scratch& operator=(const Scratch&) = delete;
    ~Scratch() {
        if (memory_ != nullptr) release(memory_, sizeof(T));
    }
    explicit operator bool() const { return memory_ != nullptr; }
    T* operator->() const { return memory_; }
    T& operator*() const { return *memory_; }

private:
    T* memory_;
};

}  // namespace gputrace::shim::kernel
