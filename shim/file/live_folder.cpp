#include "shim/file/live_folder.h"

#include <sys/statfs.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "shim/file/run_folder.h"
#include "shim/format/file.h"
#include "shim/format/live_folder.h"
#include "shim/monitor.h"
#include "shim/recorder.h"
#include "shim/settings.h"
#include "shim/system/kernel.h"

namespace gputrace::shim {
namespace {

struct Buffers {
    Path file;
    char target[4096];
    utsname system;
};

bool is_on_network(const char* path) {
    struct statfs status {};
    return kernel::call(SYS_statfs, path, &status) == 0 && format::is_network_file_system(status.f_type);
}

// Others can write to the base, and so could have put something of theirs in its place.
bool make_private_folder(const Path& path) {
    kernel::call(SYS_mkdirat, AT_FDCWD, path.c_str(), 0700);
    struct stat status {};
    return kernel::call(SYS_newfstatat, AT_FDCWD, path.c_str(), &status, AT_SYMLINK_NOFOLLOW) == 0 &&
           S_ISDIR(status.st_mode) && status.st_uid == kernel::call(SYS_geteuid) &&
           (status.st_mode & 077) == 0;
}

bool enter_base(const char* base, Path& live) {
    (live.clear() << base << "/" << format::kLocalPrefix).number(kernel::call(SYS_geteuid));
    return *base == '/' && !is_on_network(base) && make_private_folder(live);
}

// A run of the same name has been moved from that folder, and still has this one.
bool leads_elsewhere(const Path& folder, const Path& live, Buffers& buffers) {
    buffers.file.clear() << live.view() << "/" << format::kDestinationLink;
    const long length =
        kernel::call(SYS_readlinkat, AT_FDCWD, buffers.file.c_str(), buffers.target, sizeof buffers.target);
    return length > 0 && std::string_view(buffers.target, length) != folder.view();
}

void leave_signposts(const Path& folder, const Path& live, Buffers& buffers) {
    buffers.file.clear() << live.view() << "/" << format::kDestinationLink;
    if (kernel::call(SYS_symlinkat, folder.c_str(), AT_FDCWD, buffers.file.c_str()) != 0) return;
    buffers.file.clear() << folder.view() << "/" << format::kCopyMarker;
    for (const char* c = buffers.system.nodename; *c != '\0'; ++c)
        buffers.file << (*c == '/' ? "_" : std::string_view(c, 1));
    const kernel::Descriptor marker(buffers.file.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW);
    if (marker.error() == 0) kernel::call(SYS_write, marker.number(), live.c_str(), live.view().size());
}

// Also for a program that would otherwise have none, since the files are of no use where they are.
[[gnu::constructor]] void on_load() {
    if (start_recording() && is_mirrored()) want_monitor();
}

}  // namespace

bool enter_live_folder(char* const* environment, const Path& folder, Path& live) {
    const char* chosen = find_variable(environment, format::kLocalVariable);
    const bool is_chosen = chosen != nullptr && *chosen != '\0';
    if (is_chosen ? *chosen != '/' : !is_on_network(folder.c_str())) return false;
    // Writing the marker would raise SIGXFSZ.
    if (kernel::file_size_limit() < format::kAlignment) return false;
    const kernel::Scratch<Buffers> buffers;
    if (!buffers) return false;
    const auto enter = [&](const char* base) { return enter_base(base, live); };
    if (is_chosen) kernel::call(SYS_mkdirat, AT_FDCWD, chosen, 0700);
    if (!(is_chosen && enter(chosen)) && std::ranges::none_of(format::kLocalBases, enter)) return false;

    kernel::call(SYS_uname, &buffers->system);
    (live << "/").number(format::live_folder_hash(buffers->system.nodename, folder.view()), 16, 16);
    // Only a monitor copies the files, so without one they would be lost with the host.
    if (!kernel::exists(live.c_str()) && !can_have_monitor(environment, folder.view())) return false;
    kernel::call(SYS_mkdirat, AT_FDCWD, live.c_str(), 0700);
    std::string_view name;
    for (std::string_view rest = folder.view(); !rest.empty();) name = take_field(rest, '/');
    live << "/" << name;
    if (live.view().size() > 4000 || !make_private_folder(live) || leads_elsewhere(folder, live, *buffers))
        return false;
    leave_signposts(folder, live, *buffers);
    return true;
}

}  // namespace gputrace::shim
