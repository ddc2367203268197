#include "analyzer/monitor/held_folder.h"

#include <fcntl.h>
#include <unistd.h>

#include <utility>

namespace gputrace::monitor {

namespace fs = std::filesystem;

HeldFolder::HeldFolder(fs::path path)
    : given_(std::move(path)),
      descriptor_(open(given_.c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC)),
      alias_("/proc/self/fd/" + std::to_string(descriptor_)) {
    if (access(alias_.c_str(), F_OK) != 0) alias_ = given_;
}

HeldFolder::~HeldFolder() {
    if (descriptor_ >= 0) close(descriptor_);
}

fs::path HeldFolder::path() const {
    std::error_code error;
    if (fs::equivalent(given_, alias_, error)) return given_;
    const fs::path present = fs::read_symlink(alias_, error);
    return fs::equivalent(present, alias_, error) ? present : given_;
}

// Another may have been made in its place.
bool HeldFolder::is_deleted() const {
    const fs::path present = path();
    if (access(present.c_str(), F_OK) != 0) return errno == ENOENT;
    std::error_code error;
    return !fs::equivalent(present, alias_, error) && !error;
}

}  // namespace gputrace::monitor
