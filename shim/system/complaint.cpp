#include "shim/system/complaint.h"

#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <csignal>

#include "shim/containers/hash_index.h"
#include "shim/system/kernel.h"

namespace gputrace::shim {
namespace {

struct stat original_stderr;

// strerror may load translations, and so allocate and lock.
std::string_view meaning_of(int error) {
    switch (error) {
        case EACCES: return "Permission denied";
        case EDQUOT: return "Disk quota exceeded";
        case EFBIG: return "File too large (see ulimit -f)";
        case EIO: return "Input/output error";
        case EMFILE: return "Too many open files";
        case ENAMETOOLONG: return "File name too long";
        case ENODEV: return "The file system cannot map files";
        case ENOENT: return "No such file or directory";
        case ENOMEM: return "Cannot allocate memory";
        case ENOSPC: return "No space left on device";
        case ENOTDIR: return "Not a directory";
        case EPERM: return "Operation not permitted";
        case EROFS: return "Read-only file system";
        case kAtSizeCap: return "The run has reached GPUTRACE_MAX_SIZE";
        default: return {};
    }
}

// A closed pipe or a file at its size limit would end the program by a signal.
void write_without_signals(std::string_view line) {
    constexpr uint64_t kPipe = uint64_t{1} << (SIGPIPE - 1);
    constexpr uint64_t kFileSize = uint64_t{1} << (SIGXFSZ - 1);
    const uint64_t both = kPipe | kFileSize;
    uint64_t mask = 0;
    uint64_t pending = 0;
    kernel::call(SYS_rt_sigprocmask, SIG_BLOCK, &both, &mask, sizeof mask);
    kernel::call(SYS_rt_sigpending, &pending, sizeof pending);
    const long result = kernel::call(SYS_write, STDERR_FILENO, line.data(), line.size());
    const uint64_t raised = (result == -EPIPE ? kPipe : result == -EFBIG ? kFileSize : 0) & ~pending;
    const timespec now{};
    if (raised != 0) kernel::call(SYS_rt_sigtimedwait, &raised, 0, &now, sizeof raised);
    kernel::call(SYS_rt_sigprocmask, SIG_SETMASK, &mask, 0, sizeof mask);
}

}  // namespace

void remember_stderr() { kernel::call(SYS_fstat, STDERR_FILENO, &original_stderr); }

uint64_t stderr_identity() { return hash_of(original_stderr.st_dev, original_stderr.st_ino) | 1; }

bool is_stderr_a_terminal() {
    winsize size{};
    return S_ISCHR(original_stderr.st_mode) && kernel::call(SYS_ioctl, STDERR_FILENO, TIOCGWINSZ, &size) == 0;
}

bool is_stderr_unchanged() {
    struct stat now {};
    return kernel::call(SYS_fstat, STDERR_FILENO, &now) == 0 && now.st_dev == original_stderr.st_dev &&
           now.st_ino == original_stderr.st_ino;
}

void complain(std::string_view problem, std::string_view subject, int error, std::string_view consequence) {
    if (!is_stderr_unchanged()) return;
    FixedString<768> line;
    line << "gputrace: " << problem;
    for (size_t i = 0; i < subject.size() && i < 400; ++i) {
        line << (uint8_t(subject[i]) < ' ' || subject[i] == 0x7f ? "?" : std::string_view(&subject[i], 1));
    }
    if (error != 0) line << ": " << meaning_of(error);
    if (error != 0 && meaning_of(error).empty()) (line << "error ").number(error);
    line << "; " << consequence << "\n";
    write_without_signals(line.view());
}

}  // namespace gputrace::shim
