#include "analyzer/cli/output_file.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <cstring>
#include <fstream>
#include <random>

#include "analyzer/read/input_error.h"

namespace gputrace::cli {

namespace fs = std::filesystem;

OutputFile::OutputFile(const std::string& name) : name_(name), target_(name), draft_(name) {
    std::error_code error;
    const fs::file_status status = fs::status(target_, error);
    if (name.empty()) refuse(ENOENT);
    if (fs::is_directory(status)) refuse(EISDIR);
    if (fs::exists(status) && access(name.c_str(), W_OK) != 0) refuse(errno);
    if (fs::exists(status) && !fs::is_regular_file(status)) return;
    // A link stays a link.
    if (fs::exists(status)) target_ = fs::canonical(target_);
    draft_ = target_.parent_path() / fmt::format(".gputrace-{:08x}", std::random_device()());
    const auto mode = mode_t(fs::exists(status) ? status.permissions() & fs::perms::all : fs::perms(0666));
    const int descriptor = open(draft_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
    if (descriptor < 0) refuse(errno);
    close(descriptor);
}

OutputFile::~OutputFile() {
    if (is_regular()) unlink(draft_.c_str());
}

void OutputFile::refuse(int error) const {
    throw InputError(fmt::format("cannot write {}: {}", name_, std::strerror(error)));
}

void OutputFile::publish() {
    if (is_regular() && rename(draft_.c_str(), target_.c_str()) != 0) refuse(errno);
}

void OutputFile::write(const std::function<void(std::ostream&)>& writer) {
    std::ofstream stream;
    stream.exceptions(std::ios::failbit | std::ios::badbit);
    try {
        stream.open(draft_, std::ios::binary);
        writer(stream);
        stream.close();
    } catch (const std::ios::failure&) {
        refuse(errno);
    }
    publish();
}

}  // namespace gputrace::cli
