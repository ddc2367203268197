#include "analyzer/monitor/claim.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <thread>

#include "analyzer/monitor/host.h"
#include "analyzer/monitor/mirror.h"
#include "analyzer/monitor/proc.h"
#include "shim/format/file.h"

namespace gputrace::monitor {
namespace {

namespace fs = std::filesystem;

std::string place() { return fmt::format("{}-{}", host_in_file_names(), own_pid_namespace()); }

fs::path claim_in(const fs::path& folder) { return folder / (format::kMonitorClaim + place()); }

}  // namespace

int take_claim(const fs::path& live_folder) {
    const int claim = open(claim_in(live_folder).c_str(), O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600);
    flock lock{F_WRLCK, SEEK_SET, 0, getpid(), 0};
    if (claim < 0 || fcntl(claim, F_OFD_SETLK, &lock) == 0) return claim;
    close(claim);
    return -1;
}

bool is_claimed(const fs::path& live_folder) {
    const int claim = open(claim_in(live_folder).c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (claim < 0) return false;
    flock lock{F_WRLCK, SEEK_SET, 0, 1, 0};
    const bool is_held = fcntl(claim, F_OFD_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
    close(claim);
    return is_held;
}

fs::path request_in(const fs::path& live_folder) { return live_folder / (kRequestPrefix + place()); }

bool ask_for_snapshot(const fs::path& run_folder) {
    constexpr uint64_t kDeadline = 20 * kSecond;
    const fs::path folder = live_folder_of(run_folder);
    if (!is_claimed(folder)) return false;
    const fs::path request = request_in(folder);
    const int file = open(request.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK, 0600);
    if (file < 0) return false;
    close(file);
    const uint64_t deadline = monotonic_now() + kDeadline;
    while (access(request.c_str(), F_OK) == 0 && is_claimed(folder) && monotonic_now() < deadline)
        std::this_thread::sleep_for(std::chrono::milliseconds(20));
    unlink(request.c_str());
    return true;
}

}  // namespace gputrace::monitor
