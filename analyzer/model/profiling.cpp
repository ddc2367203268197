#include "analyzer/model/profiling.h"

#include <sys/wait.h>

#include <algorithm>
#include <csignal>

#include "analyzer/model/call_sites.h"
#include "analyzer/model/run.h"
#include "analyzer/read/recording.h"

namespace gputrace {
namespace {

struct Sign {
    std::string_view sign;
    const char* profiler;
};

constexpr Sign kVariables[] = {{"NSYS_PROFILING_SESSION_ID", "nsys"},
                               {"NVPROF_ID", "nvprof"},
                               {"NV_SANITIZER_INJECTION_PORT_BASE", "compute-sanitizer"}};

constexpr Sign kPrograms[] = {{"nsys", "nsys"},
                              {"nsys-launcher", "nsys"},
                              {"nsys-tee", "nsys"},
                              {"QdstrmImporter", "nsys"},
                              {"nvprof", "nvprof"},
                              {"compute-sanitizer", "compute-sanitizer"},
                              {"TreeLauncherSubreaper", "compute-sanitizer"}};

std::string_view base_name(std::string_view path) { return path.substr(path.rfind('/') + 1); }

bool is_in(const Frame& frame, std::initializer_list<std::string_view> libraries) {
    const std::string_view name = base_name(frame.module);
    return std::ranges::any_of(libraries, [&](std::string_view prefix) { return name.starts_with(prefix); });
}

bool is_in_system_library(const Frame& frame) {
    return is_in(frame, {"libc.so", "libc-2.", "libpthread", "libstdc++", "libgcc_s", "ld-linux", "ld-2."});
}

std::string injected_library(const Process& process) {
    const auto path = process.environment.find("CUDA_INJECTION64_PATH");
    return path == process.environment.end() ? "" : std::string(base_name(path->second));
}

// The profiler that this process runs under, or nothing.
std::string profiler_over(const Process& process) {
    for (const Sign& variable : kVariables) {
        if (process.environment.contains(std::string(variable.sign))) return variable.profiler;
    }
    return injected_library(process);
}

// The profiler that this process is part of, or nothing.
std::string profiler_running(const Process& process) {
    const std::string_view program = base_name(process.program());
    const auto* known = std::ranges::find(kPrograms, program, &Sign::sign);
    return known == std::end(kPrograms) ? "" : known->profiler;
}

void mark_processes(Run& run) {
    Profiling& profiling = run.profiling;
    std::optional<ProcessId> first;
    for (size_t i = 0; i < run.processes.size(); ++i) {
        const Process& process = run.processes[i];
        const std::string over = profiler_over(process);
        const std::string running = profiler_running(process);
        if (profiling.name.empty()) profiling.name = running.empty() ? over : running;
        if (!injected_library(process).empty()) profiling.libraries.insert(injected_library(process));
        // What it starts without profiling it is its own, such as `df`.
        if (!running.empty() || (over.empty() && process.parent && profiling.owns(*process.parent)))
            profiling.processes.insert(ProcessId(i));
    }
    for (size_t i = 0; i < run.processes.size() && !first; ++i) {
        if (!profiling.owns(ProcessId(i)) && !profiling.owns(run.last_image(ProcessId(i))))
            first = ProcessId(i);
    }
    profiling.first_of_job = first.value_or(ProcessId{0});
}

bool is_profiler_s(const Run& run, StackRef stack) {
    return run.profiling.owns(stack.process) || run.profiling.owns(run[stack]);
}

void mark_threads(Run& run) {
    for (size_t i = 0; i < run.threads.size(); ++i) {
        const Thread& thread = run.threads[i];
        const bool is_main = run[thread.process].main_thread == ThreadId(i);
        if (run.profiling.owns(thread.process) || (!is_main && is_profiler_s(run, thread.creation_stack)))
            run.profiling.threads.insert(ThreadId(i));
    }
}

void leave_out_calls(const read::Recording& recording, Run& run) {
    for (const CallSite& site : call_sites(recording)) {
        const auto found = run.calls.find(site.call);
        if (found == run.calls.end() || !is_profiler_s(run, site.stack)) continue;
        CallTotals& totals = found->second;
        totals.count -= std::min(totals.count, site.totals.count);
        totals.errors -= std::min(totals.errors, site.totals.errors);
        totals.elapsed -= std::min(totals.elapsed, site.totals.elapsed);
        run.profiling.calls += site.totals.count;
        if (totals.count == 0) run.calls.erase(found);
    }
}

// Holds, waits and crashes stay: when the profiler stops the job, that must be told.
void leave_out_habits(Run& run) {
    const auto is_its_use = [&](const LockUse& use) { return is_profiler_s(run, use.stack); };
    std::erase_if(run.sites, [&](const Site& site) { return is_profiler_s(run, site.stack); });
    std::erase_if(run.contention, [&](const Contention& totals) { return is_its_use(totals.lock); });
    std::erase_if(run.order_facts, [&](const OrderFact& fact) {
        return is_its_use(fact.taken) && std::ranges::all_of(fact.held, is_its_use);
    });
}

// The job's parent was nsys's launcher, which was not recorded. nsys exits as a shell would.
void take_ending_from_nsys(const read::Recording& recording, Run& run) {
    const std::optional<read::Outcome>& outcome = recording.folders.front().outcome;
    Ending& ending = run.processes[size_t(run.root())].ending;
    if (!outcome || ending.kind != Ending::Kind::unknown || !WIFEXITED(outcome->wait_status)) return;
    const int signal = WEXITSTATUS(outcome->wait_status) - 128;
    if (signal > 0 && signal < NSIG) ending = {Ending::Kind::killed, signal, ending.time};
}

}  // namespace

bool Profiling::owns(const Frame& frame) const {
    if (!is_present() || frame.module.empty()) return false;
    const std::string_view file = base_name(frame.module);
    return is_in(frame, {"libToolsInjection", "libLinuxKeyboardInterceptor", "libPreRunProcessInjector",
                         "libnvperf_", "libcupti", "libcuinj", "libaccinj", "libsanitizer-",
                         "libInterceptorInjection"}) ||
           // The variable may name a link to libtool.so.1.2.
           std::ranges::any_of(libraries,
                               [&](const std::string& library) { return file.starts_with(library); });
}

bool Profiling::owns(const Stack& stack) const {
    const auto end = stack.frames.end();
    const auto caller = std::ranges::find_if_not(stack.frames, is_in_system_library);
    if (!is_present() || caller == end) return false;
    if (is_in(*caller, {"libcuda.so"})) {
        const auto client =
            std::find_if(caller, end, [](const Frame& frame) { return !is_in(frame, {"libcuda.so"}); });
        return client != end && is_in(*client, {"libcupti"});
    }
    // nsys puts one frame between the job and each function of libc that it times.
    const bool is_wrapper = caller != stack.frames.begin() && is_in(*caller, {"libToolsInjection"}) &&
                            caller + 1 != end && !owns(caller[1]);
    return owns(*caller) && !is_wrapper;
}

void mark_profiler(const read::Recording& recording, Run& run) {
    mark_processes(run);
    if (!run.profiling.is_present()) return;
    mark_threads(run);
    leave_out_calls(recording, run);
    leave_out_habits(run);
    if (run.profiling.name == "nsys") take_ending_from_nsys(recording, run);
}

}  // namespace gputrace
