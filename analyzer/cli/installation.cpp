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
    fs::path shim = fs::read_symlink("/proc/self/exe").parent_path().parent_path() / "lib/libgputrace.so";
    if (!fs::exists(shim))
        throw InputError(fmt::format("cannot find the recorder: {} does not exist", shim.string()));
    return shim;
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
    stream << find_shim().string() << '\n';
    return kHealthy;
}

}  // namespace gputrace::cli
