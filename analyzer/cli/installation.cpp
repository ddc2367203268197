#include "analyzer/cli/installation.h"

#include <fmt/format.h>

#include <cstdlib>

#include "analyzer/cli/commands.h"
#include "analyzer/read/input_error.h"

namespace gputrace::cli {
namespace {

namespace fs = std::filesystem;

// Ours goes first, so that the hooks stand in front of an allocator's.
void prepend(const char* name, const std::string& entry) {
    const char* rest = std::getenv(name);
    setenv(name, (rest == nullptr || *rest == 0 ? entry : entry + ":" + rest).c_str(), 1);
}

}  // namespace

fs::path find_shim() {
    const fs::path folder = fs::read_symlink("/proc/self/exe").parent_path();
    fs::path installed = folder.parent_path() / "lib/libgputrace.so";
    if (fs::exists(installed)) return installed;
    // The two files alone, copied to a node or into a container.
    if (fs::path beside = folder / installed.filename(); fs::exists(beside)) return beside;
    throw InputError(fmt::format("cannot find the recorder: {} does not exist", installed.string()));
}

void preload_shim() {
    const fs::path shim = find_shim();
    if (shim.string().find(':') != std::string::npos) {
        throw InputError(
            fmt::format("cannot preload {}: the loader allows no colon in a path", shim.string()));
    }
    // LD_PRELOAD is split at spaces too, and LD_LIBRARY_PATH is not.
    const bool has_space = shim.string().find(' ') != std::string::npos;
    if (has_space) prepend("LD_LIBRARY_PATH", shim.parent_path());
    prepend("LD_PRELOAD", has_space ? shim.filename() : shim);
}

int shim_path(std::ostream& stream) {
    const std::string shim = find_shim();
    if (shim.find_first_of(" :") != std::string::npos) {
        throw InputError(fmt::format(
            "{} cannot go in LD_PRELOAD, which is split at spaces and colons; link to it from another path",
            shim));
    }
    stream << shim << '\n';
    return kHealthy;
}

}  // namespace gputrace::cli
