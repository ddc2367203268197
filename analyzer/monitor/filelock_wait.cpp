#include "analyzer/monitor/filelock_wait.h"

#include <fmt/format.h>
#include <sys/statfs.h>

#include <algorithm>
#include <filesystem>

#include "shim/format/live_folder.h"

namespace gputrace::monitor {
namespace {

// huggingface_hub acquires again after each timeout, unless it has been given one of its own.
bool is_tried_again(const Subject& subject, Instruments& instruments) {
    const auto caller = std::ranges::find_if(subject.python_frames, [](const PythonFrame& frame) {
        return frame.frame.file.find("/filelock/") == std::string::npos;
    });
    if (caller == subject.python_frames.end() || caller->frame.function != "WeakFileLock") return false;
    const uint64_t timeout = instruments.python.variable(*caller, "timeout");
    return timeout == 0 || instruments.objects.type_name(timeout) == "NoneType";
}

// A SoftFileLock is held for as long as its file is there, and its holder keeps that open.
void await_unclaimed_file(const std::string& path, Doing& doing) {
    struct statfs mount {};
    const bool is_local = statfs(path.c_str(), &mount) == 0 && !format::is_network_file_system(mount.f_type);
    if (doing.activity == Activity::computing) doing.activity = Activity::polling;
    doing.system_call = "SoftFileLock.acquire";
    doing.object = path;
    doing.awaits_a_stale_file = is_local;
    if (is_local) return;
    doing.awaited = Awaited::outside;
    doing.object += ", which is another host's or was left behind";
}

}  // namespace

std::vector<int32_t> interpret_filelock(const Subject& subject, Instruments& instruments,
                                        Descriptors& descriptors, Doing& doing) {
    if (doing.awaited != Awaited::time) return {};
    // Versions divide the work among their functions in different ways.
    const auto variable = [&](std::string_view name) -> uint64_t {
        for (const PythonFrame& frame : subject.python_frames) {
            if (frame.frame.file.find("/filelock/") == std::string::npos) break;
            if (const uint64_t value = instruments.python.variable(frame, name)) return value;
        }
        return 0;
    };
    // No timeout is -1. Newer versions keep the options in an object, none of whose other numbers is
    // negative.
    PythonObjects& objects = instruments.objects;
    std::vector<uint64_t> options = objects.referents_of(variable("wait"));
    options.insert(options.end(), {variable("timeout"), variable("cancel_check")});
    const auto can_cancel = [&](uint64_t option) {
        const std::string_view type = objects.type_name(option);
        return type == "function" || type.ends_with("method") || type.ends_with("partial");
    };
    const bool has_timeout =
        std::ranges::none_of(options, [&](uint64_t option) { return objects.is_negative(option); });
    if ((has_timeout && !is_tried_again(subject, instruments)) || std::ranges::any_of(options, can_cancel))
        return {};
    const std::string name = instruments.python.text_at(variable("lock_filename"));
    const int32_t pid = subject.task().pid;
    std::error_code error;
    const std::string path =
        std::filesystem::canonical(std::filesystem::path(fmt::format("/proc/{}/cwd", pid)) / name, error);
    if (name.empty() || error) return {};
    if (objects.type_name(variable("self")) == "SoftFileLock" && !descriptors.is_open(path))
        await_unclaimed_file(path, doing);
    const FileLock lock = descriptors.lock_against(pid, path);
    if (lock.keepers.empty()) return {};
    // It counts its tries.
    if (doing.activity == Activity::computing) doing.activity = Activity::polling;
    doing.awaited = Awaited::file_lock;
    doing.system_call = "FileLock.acquire";
    doing.object = path;
    doing.taken_by = lock.taken_by;
    return lock.keepers;
}

}  // namespace gputrace::monitor
