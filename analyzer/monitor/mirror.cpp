#include "analyzer/monitor/mirror.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <map>
#include <optional>
#include <set>

#include "analyzer/monitor/claim.h"
#include "analyzer/monitor/host.h"
#include "analyzer/read/image_copy.h"
#include "analyzer/read/settings.h"
#include "analyzer/read/trace_folder.h"
#include "shim/format/size.h"

namespace gputrace::monitor {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;

// In the live folder: a file for each that has been copied, with what it looked like then. It is on disk
// because commands that read a running job make copies too.
constexpr const char* kLedger = "copied";
// Copying may take this share of the time, at most.
constexpr int kRestsPerCopy = 10;

fs::path marker_in(const fs::path& run_folder) {
    return run_folder / (format::kCopyMarker + host_in_file_names());
}

bool is_on_network(fs::path path) {
    struct statfs status {};
    while (statfs(path.c_str(), &status) != 0 && path.has_relative_path()) path = path.parent_path();
    return format::is_network_file_system(status.f_type);
}

bool is_private(const fs::path& folder) {
    struct stat status {};
    return lstat(folder.c_str(), &status) == 0 && S_ISDIR(status.st_mode) && status.st_uid == geteuid() &&
           (status.st_mode & 077) == 0;
}

// As the shim chooses.
std::optional<fs::path> own_folder_in(const fs::path& base) {
    const fs::path folder = base / (format::kLocalPrefix + std::to_string(geteuid()));
    if (is_on_network(base)) return std::nullopt;
    mkdir(base.c_str(), 0700);
    mkdir(folder.c_str(), 0700);
    return is_private(folder) ? std::optional(folder) : std::nullopt;
}

// The marker is part of the trace, so it is believed only if the folder that it names points back.
std::optional<fs::path> marked_live_folder(const fs::path& run_folder) {
    std::error_code error;
    if (!fs::is_regular_file(marker_in(run_folder), error)) return std::nullopt;
    char path[4096] = {};
    std::ifstream(marker_in(run_folder)).read(path, sizeof path - 1);
    const fs::path live = path;
    const bool is_ours =
        is_private(live) && fs::equivalent(live / format::kDestinationLink, run_folder, error);
    return is_ours ? std::optional(live) : std::nullopt;
}

// Readers on other hosts see the old file or the new one.
bool replace_file(const fs::path& path, std::string_view bytes) {
    const std::string partial = fmt::format("{}.{}.tmp", path.string(), getpid());
    const int descriptor = open(partial.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC, 0600);
    if (descriptor < 0) return false;
    for (ssize_t count = 0; !bytes.empty() && (count = write(descriptor, bytes.data(), bytes.size())) > 0;)
        bytes.remove_prefix(size_t(count));
    // On NFS it is closing that sends the data, and reports a full disk.
    const bool is_written =
        close(descriptor) == 0 && bytes.empty() && rename(partial.c_str(), path.c_str()) == 0;
    if (!is_written) unlink(partial.c_str());
    return is_written;
}

std::set<std::string> files_in(const fs::path& folder) {
    std::set<std::string> names;
    std::error_code error;
    for (fs::directory_iterator entry(folder, error); !error && entry != fs::directory_iterator();
         entry.increment(error)) {
        std::error_code ignored;
        if (fs::is_regular_file(entry->symlink_status(ignored))) names.insert(entry->path().filename());
    }
    return names;
}

bool is_worth_copying(const std::string& name) {
    return !name.ends_with(".tmp") && name != format::kSizeFile && !name.starts_with(format::kMonitorClaim) &&
           !name.starts_with(kRequestPrefix);
}

// The monitor keeps the counts of the files that it removes in an image with pid 0.
bool is_tally(const std::string& name) { return name.starts_with("0-"); }

bool is_snapshot(const std::string& name) { return name.starts_with("snapshot-"); }

std::string signature_of(const fs::path& path) {
    struct stat status {};
    stat(path.c_str(), &status);
    return fmt::format("{} {} {}.{}", status.st_ino, status.st_size, status.st_mtim.tv_sec,
                       status.st_mtim.tv_nsec);
}

// One copy of everything that has changed. Only one process makes one at a time.
class Pass {
public:
    Pass(const fs::path& live, fs::path destination)
        : live_(live), destination_(std::move(destination)), ledger_(live / kLedger) {
        mkdir(ledger_.c_str(), 0700);
        lock_ = open(ledger_.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
        flock(lock_, LOCK_EX);
    }
    Pass(const Pass&) = delete;
    Pass& operator=(const Pass&) = delete;
    ~Pass() { close(lock_); }

    bool run() {
        const std::set<std::string> names = files_in(live_);
        std::map<std::string, read::ImageCopy> images;
        for (const std::string& name : names) {
            if (!is_worth_copying(name) || !read::is_image_name(name) || is_current(name)) continue;
            attempt([&] { images.try_emplace(name, live_ / name); });
        }
        bool has_new_snapshot = false;
        // The small files say why it stalled or died, and a teardown may cut this short.
        for (const std::string& name : names) {
            if (!is_worth_copying(name) || read::is_image_name(name) || is_current(name)) continue;
            attempt([&] {
                copy(name, true, [&] { return read::read_whole(live_ / name); });
                has_new_snapshot = has_new_snapshot || is_snapshot(name);
            });
        }
        for (const auto& entry : images) {
            const read::ImageCopy& image = entry.second;
            is_final_ = is_final_ && !image.was_running();
            attempt([&] {
                copy(entry.first, !image.was_running(),
                     [&] { return image.finish(read::ImageCopy::Reading::as_of_now); });
            });
        }
        // Otherwise files that are gone have been wiped, and their copies are all that is left.
        if (std::ranges::any_of(images, [](const auto& entry) { return is_tally(entry.first); }))
            drop_all_but(names, read::is_image_name);
        // A snapshot is evicted only for a later one.
        if (has_new_snapshot) drop_all_but(names, is_snapshot);
        return is_final_;
    }

private:
    fs::path copy_of(const std::string& name) const {
        return destination_ / (read::is_image_name(name) ? name + format::kCompressedSuffix : name);
    }

    bool is_current(const std::string& name) const {
        std::string signature;
        return std::getline(std::ifstream(ledger_ / name), signature) &&
               signature == signature_of(live_ / name);
    }

    template <class Step>
    void attempt(Step step) {
        try {
            step();
        } catch (const read::VanishedFile&) {  // NOLINT(bugprone-empty-catch): the next pass drops its copy
        } catch (const std::exception&) {
            is_final_ = false;
        }
    }

    // Writes to a mapping do not change a file's date, so only one that has settled is known by that.
    template <class Read>
    void copy(const std::string& name, bool has_settled, Read read) {
        const std::string signature = has_settled ? signature_of(live_ / name) : "";
        if (!replace_file(copy_of(name), read())) throw std::runtime_error("not written");
        std::ofstream(ledger_ / name) << signature;
    }

    template <class IsOfKind>
    void drop_all_but(const std::set<std::string>& names, IsOfKind is_of_kind) {
        for (const std::string& name : files_in(ledger_)) {
            if (names.contains(name) || !is_of_kind(name)) continue;
            unlink(copy_of(name).c_str());
            unlink((ledger_ / name).c_str());
        }
    }

    fs::path live_;
    fs::path destination_;
    fs::path ledger_;
    int lock_ = -1;
    bool is_final_ = true;
};

std::chrono::steady_clock::duration period_from_environment() {
    const char* setting = std::getenv("GPUTRACE_COPY");
    const double seconds = setting != nullptr ? std::strtod(setting, nullptr) : 0;
    return seconds > 0 && seconds < 1e9 ? std::chrono::nanoseconds(int64_t(seconds * 1e9)) : 30s;
}

}  // namespace

fs::path live_folder_of(const fs::path& run_folder) {
    if (const std::optional<fs::path> marked = marked_live_folder(run_folder)) return *marked;
    std::error_code error;
    const fs::path absolute = fs::absolute(run_folder, error);
    const std::string chosen = read::variable(format::kLocalVariable);
    if (read::skips(read::variable("GPUTRACE_SKIP"), "monitor")) return run_folder;
    // A run that has begun has a marker, if it has a live folder.
    if (!files_in(run_folder).empty() || (chosen.empty() ? !is_on_network(absolute) : chosen[0] != '/'))
        return run_folder;
    std::optional<fs::path> own = chosen.empty() ? std::nullopt : own_folder_in(chosen);
    for (const char* base : format::kLocalBases) {
        if (!own) own = own_folder_in(base);
    }
    if (!own) return run_folder;
    return *own / fmt::format("{:016x}", format::live_folder_hash(read::this_host(), absolute.string())) /
           absolute.filename();
}

fs::path run_folder_of(const fs::path& live_folder) {
    std::error_code error;
    const fs::path destination = fs::read_symlink(live_folder / format::kDestinationLink, error);
    return error ? live_folder : destination;
}

Mirror::Mirror(const fs::path& live_folder)
    : live_(live_folder),
      period_(period_from_environment()),
      due_(began_ + std::min<Clock::duration>(period_, 1s)) {
    follow_destination();
}

// The link is what commands on this host trust the live folder by.
void Mirror::follow_destination() {
    const fs::path linked = run_folder_of(live_);
    if (linked == live_) return;
    if (!destination_) destination_.emplace(linked);
    const fs::path present = destination_->path();
    if (present == linked) return;
    const fs::path fresh = live_ / fmt::format("{}.{}.tmp", format::kDestinationLink, getpid());
    if (symlink(present.c_str(), fresh.c_str()) == 0)
        rename(fresh.c_str(), (live_ / format::kDestinationLink).c_str());
}

bool Mirror::copy() {
    const Clock::time_point start = Clock::now();
    follow_destination();
    const fs::path destination = run_folder_of(live_);
    const bool is_final = destination != live_ && Pass(live_, destination).run();
    // A young job is copied more often, since it changes more and often fails early.
    const Clock::time_point now = Clock::now();
    due_ = now + std::max(std::min(period_, now - began_), (now - start) * kRestsPerCopy);
    return is_final;
}

void Mirror::copy_if_due() {
    if (Clock::now() >= due_) copy();
}

void Mirror::copy_now() { copy(); }

void Mirror::finish() {
    if (!copy()) return;
    const fs::path destination = run_folder_of(live_);
    // A process that has joined just now keeps its file, and the folder with it.
    const std::set<std::string> copied = files_in(live_ / kLedger);
    const std::set<std::string> names = files_in(live_);
    if (std::ranges::any_of(names, [&](const std::string& name) {
            return read::is_image_name(name) && !copied.contains(name);
        }))
        return;
    std::error_code ignored;
    fs::remove(marker_in(destination), ignored);
    for (const std::string& name : names) fs::remove(live_ / name, ignored);
    fs::remove_all(live_ / kLedger, ignored);
    fs::remove(live_ / format::kDestinationLink, ignored);
    if (fs::remove(live_, ignored)) fs::remove(live_.parent_path(), ignored);
}

}  // namespace gputrace::monitor
