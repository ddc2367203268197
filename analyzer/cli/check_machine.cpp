#include <fcntl.h>
#include <fmt/format.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/uio.h>
#include <sys/vfs.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstring>
#include <fstream>

#include "analyzer/cli/checks.h"
#include "analyzer/cli/program_file.h"
#include "analyzer/cli/trial.h"
#include "analyzer/model/wording.h"
#include "shim/format/live_folder.h"

namespace gputrace::cli {
namespace {

namespace fs = std::filesystem;
using enum Check::Status;

constexpr uint64_t kEnoughSpace = uint64_t{1} << 30;  // for a few dozen PyTorch processes
constexpr char kChooseAnother[] = "Set GPUTRACE_DIR to a folder on a local disk with 1 GiB free.";

enum class Storage { local, memory, copy_on_write, network };

struct FileSystem {
    uint32_t magic;
    const char* name;
    Storage storage;
};

constexpr FileSystem kFileSystems[] = {
    {0xef53, "ext4", Storage::local},
    {0x58465342, "XFS", Storage::local},
    {0x794c7630, "overlayfs", Storage::local},
    {0x01021994, "tmpfs", Storage::memory},
    {0x858458f6, "ramfs", Storage::memory},
    {0x9123683e, "btrfs", Storage::copy_on_write},
    {0x2fc12fc1, "ZFS", Storage::copy_on_write},
};

FileSystem file_system_of(const struct statfs& mount) {
    if (format::is_network_file_system(mount.f_type)) return {0, "network storage", Storage::network};
    const auto* known = std::ranges::find(kFileSystems, uint32_t(mount.f_type), &FileSystem::magic);
    return known != std::end(kFileSystems) ? *known : FileSystem{0, "a local file system", Storage::local};
}

// The folder in which a trace would be made.
fs::path nearest_folder() {
    const char* chosen = std::getenv("GPUTRACE_DIR");
    fs::path folder = chosen != nullptr && *chosen != 0 ? fs::absolute(chosen) : fs::current_path();
    for (std::error_code error; !fs::exists(folder, error) && folder.has_relative_path();)
        folder = folder.parent_path();
    return folder;
}

// As the recorder writes: blocks first, and then a shared mapping. Returns an errno.
int write_mapped(const fs::path& path) {
    constexpr size_t kSize = 64 << 10;
    const int file = open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (file < 0) return errno;
    int failure = posix_fallocate(file, 0, kSize);
    void* mapping = failure == 0 ? mmap(nullptr, kSize, PROT_WRITE, MAP_SHARED, file, 0) : MAP_FAILED;
    if (mapping != MAP_FAILED) {
        std::memset(mapping, 1, kSize);
        munmap(mapping, kSize);
    } else if (failure == 0) {
        failure = errno;
    }
    close(file);
    return failure;
}

// Bits of the reader's exit status.
constexpr int kNoSystemCalls = 1;
constexpr int kNoMemory = 2;
constexpr int kNoStopping = 4;

int try_reading(pid_t target) {
    char byte = 0;
    const iovec same_address{&byte, 1};
    int denied = 0;
    if (!std::ifstream(fmt::format("/proc/{}/syscall", target)).get(byte)) denied |= kNoSystemCalls;
    if (process_vm_readv(target, &same_address, 1, &same_address, 1, 0) != 1) denied |= kNoMemory;
    // This stops nothing, and ends when the reader does.
    if (ptrace(PTRACE_SEIZE, target, nullptr, nullptr) != 0) denied |= kNoStopping;
    return denied;
}

// The reader is a child, since like the monitor it must not be an ancestor of what it reads.
int what_a_reader_is_denied() {
    int admitted[2];
    std::signal(SIGCHLD, SIG_DFL);
    const pid_t reader = pipe2(admitted, O_CLOEXEC) == 0 ? fork() : -1;
    if (reader < 0) throw std::system_error(errno, std::generic_category(), "cannot start a process");
    if (reader == 0) {
        char none = 0;
        close(admitted[1]);
        _exit(::read(admitted[0], &none, 1) == 0 ? try_reading(getppid()) : kNoMemory);
    }
    prctl(PR_SET_PTRACER, reader, 0, 0, 0);
    close(admitted[0]);
    close(admitted[1]);
    int status = 0;
    waitpid(reader, &status, 0);
    return WIFEXITED(status) ? WEXITSTATUS(status) : kNoMemory | kNoStopping;
}

}  // namespace

Check check_trace_folder() {
    const fs::path folder = nearest_folder();
    struct statfs mount {};
    try {
        const ScratchFolder scratch(folder);
        const int failure =
            statfs(folder.c_str(), &mount) != 0 ? errno : write_mapped(scratch.path() / "file");
        if (failure != 0)
            throw std::system_error(failure, std::generic_category(),
                                    "cannot map a file in " + folder.string());
    } catch (const std::system_error& failure) {
        return {error, wording::capitalized(failure.what()), kChooseAnother};
    }
    const FileSystem system = file_system_of(mount);
    const uint64_t space = uint64_t(mount.f_bavail) * uint64_t(mount.f_bsize);
    const std::string where =
        fmt::format("{} is on {}, with {} free", folder.string(), system.name, wording::bytes(space));
    if (space < kEnoughSpace && mount.f_blocks != 0) return {warning, where, kChooseAnother};
    switch (system.storage) {
        case Storage::memory:
            return {note, where, "Traces there use memory, and do not outlast a reboot or the container."};
        case Storage::copy_on_write:
            return {note, where, "Keep it from filling up: there, a full disk can end a job with SIGBUS."};
        case Storage::network:
            return {note, where,
                    "Live files go to each host's /tmp, and are copied here. If /tmp is small, set "
                    "GPUTRACE_LOCAL."};
        case Storage::local: break;
    }
    return {ok, where};
}

Check check_reading_processes() {
    const int denied = what_a_reader_is_denied();
    if (denied == 0) return {ok, "Every thread of a stalled job can be examined"};
    std::vector<std::string> missing;
    if ((denied & kNoSystemCalls) != 0) missing.emplace_back("threads' system calls");
    if ((denied & kNoMemory) != 0) missing.emplace_back("the stacks of waits that no hook sees");
    if ((denied & kNoStopping) != 0) missing.emplace_back("the stacks of running threads");
    int scope = 0;
    std::ifstream("/proc/sys/kernel/yama/ptrace_scope") >> scope;
    return {warning, "Reports on a stalled job will lack " + wording::listed(missing),
            scope >= 2
                ? fmt::format("kernel.yama.ptrace_scope is {}. Ask an administrator for 1.", scope)
                : "In a container, add --cap-add=SYS_PTRACE. Elsewhere, detach any debugger, or ask an "
                  "administrator which policy forbids ptrace."};
}

Check check_graphviz() {
    const auto dot = find_program("dot");
    if (dot && try_command({*dot, "-V"}, Recorded::no).ending.is_clean())
        return {ok, dot->string() + " lays out the graphs of --html"};
    return {note, "There is no working dot on PATH, so --html uses a plainer layout",
            "Install graphviz, from the distribution or conda-forge."};
}

}  // namespace gputrace::cli
