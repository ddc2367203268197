#include <fmt/format.h>

#include "analyzer/cli/checks.h"
#include "analyzer/cli/installation.h"
#include "analyzer/cli/probe.h"
#include "analyzer/cli/program_file.h"
#include "analyzer/cli/trial.h"
#include "analyzer/read/settings.h"

namespace gputrace::cli {
namespace {

using enum Check::Status;

constexpr char kPythonJob[] = R"(
import platform, threading
with threading.Lock():
    print(platform.python_implementation() + " " + platform.python_version())
)";

Trial try_probe(const char* what, Recorded recorded) {
    return try_command({std::filesystem::read_symlink("/proc/self/exe"), "probe", what}, recorded);
}

bool found_nothing(const Trial& trial) {
    return trial.ending.kind == Ending::Kind::exited && trial.ending.code == kProbeFoundNothing;
}

// The user's own setting is the likeliest reason that a part records nothing.
std::string unless_skipped(std::string_view part, const std::string& advice) {
    if (!read::skips(read::variable("GPUTRACE_SKIP"), part)) return advice;
    return fmt::format("Remove {} from GPUTRACE_SKIP.", part);
}

Check broken_by_recorder(std::string_view what, std::string_view part, const Trial& trial) {
    return {error, fmt::format("{} works alone, but not under the recorder: {}", what, trial.failure()),
            fmt::format("Set GPUTRACE_SKIP={} to get round it, and report this as a bug.", part)};
}

}  // namespace

Check check_preloading() {
    const std::string shim = find_shim();
    const Trial trial = try_probe("locks", Recorded::without_monitor);
    if (!trial.ending.is_clean()) {
        return {error, fmt::format("A program failed with {} preloaded: {}", shim, trial.failure()),
                "Try again with LD_PRELOAD unset, and install the release that is built for glibc 2.28."};
    }
    if (!trial.saw("pthread_mutex_lock")) {
        return {
            error, fmt::format("A program took a lock, and {} did not record it. {}", shim, trial.errors),
            unless_skipped("locks", "Install gputrace again, on a file system that is not mounted noexec.")};
    }
    if (!trial.errors.empty())
        return {warning, "It works, but said: " + trial.errors, "Correct or unset what that names."};
    return {ok, shim + " records"};
}

Check check_monitor() {
    if (try_probe("locks", Recorded::with_monitor).had_monitor) return {ok, "The recorder starts it"};
    return {warning, "It did not start, so hangs outside locks and joins will get no verdict",
            unless_skipped("monitor", "Start jobs with `gputrace run`, which is its own monitor.")};
}

Check check_python() {
    auto python = find_program("python");
    if (!python) python = find_program("python3");
    if (!python) return {note, "There is none on PATH", "Activate the job's environment, and try again."};
    if (const auto why = why_not_preloadable(*python)) return {error, *why, "Use another build of Python."};

    const std::vector<std::string> job = {*python, "-c", kPythonJob};
    const Trial trial = try_command(job, Recorded::without_monitor);
    if (!trial.ending.is_clean()) {
        const Trial alone = try_command(job, Recorded::no);
        if (alone.ending.is_clean()) return broken_by_recorder(python->string(), "python", trial);
        return {warning, fmt::format("{} fails without gputrace too: {}", python->string(), alone.failure()),
                "Activate the job's environment, and try again."};
    }
    const std::string which = fmt::format("{} ({})", trial.output, python->string());
    if (trial.has_python_frames) return {ok, which + ": frames and locks are recorded"};
    return {warning, which + " gets native stacks only",
            unless_skipped("python", "For Python frames and locks, use CPython 3.9 to 3.15 with the GIL.")};
}

Check check_cuda() {
    const Trial trial = try_probe("cuda", Recorded::without_monitor);
    if (found_nothing(trial)) {
        return {note, "There is no driver: " + trial.output,
                "For GPU jobs, try again on a GPU node; give a container its GPUs with --gpus or --nv."};
    }
    if (!trial.ending.is_clean()) {
        const Trial alone = try_probe("cuda", Recorded::no);
        if (alone.ending.is_clean()) return broken_by_recorder("The driver", "cuda", trial);
        return {warning, "The driver fails without gputrace too: " + alone.failure(),
                "Check nvidia-smi and CUDA_VISIBLE_DEVICES, and that this shell has been given a GPU."};
    }
    if (trial.saw("cuMemAlloc")) return {ok, "Calls are seen: " + trial.output};
    return {
        error, "An allocation was not recorded: " + trial.output,
        unless_skipped("cuda", "Try again with LD_PRELOAD unset; if that is no help, report this as a bug.")};
}

Check check_nvml() {
    const Trial trial = try_probe("nvml", Recorded::no);
    if (trial.ending.is_clean()) return {ok, "Can sample " + trial.output};
    return {note, "GPU utilization and other jobs' memory will be unknown: " + trial.failure(),
            "It comes with the driver. In a container, add utility to NVIDIA_DRIVER_CAPABILITIES."};
}

}  // namespace gputrace::cli
