#include "analyzer/model/faults.h"

#include <algorithm>
#include <csignal>
#include <map>

#include "analyzer/model/build_run.h"

namespace gputrace {
namespace {

using Kind = Ending::Kind;

constexpr size_t kLastCalls = 5;

// The walk began in the kernel's signal frame, which is no part of the program.
Stack without_signal_frame(Stack stack) {
    if (stack.frames.empty() || stack.frames[0].is_python) return stack;
    const Frame first = stack.frames[0];
    stack.frames.erase(stack.frames.begin(), std::ranges::find_if(stack.frames, [&](const Frame& frame) {
                           return frame.module != first.module || frame.offset != first.offset;
                       }));
    return stack;
}

void add_last_calls(const read::Image& image, const format::CrashRecord& record, Crash& crash) {
    std::map<format::CallId, std::string> names = call_names(image);
    std::vector<std::string>& calls = crash.last_calls;
    for (const auto& [tid, event] : image.file.read_events()) {
        if (tid != record.tid || event.phase() != format::Phase::returned || event.time > record.time ||
            names[event.call()].empty())
            continue;
        calls.push_back(names[event.call()]);
        crash.last_object = event.object;
    }
    calls.erase(calls.begin(), calls.end() - ptrdiff_t(std::min(calls.size(), kLastCalls)));
}

// Not the model's wait, which may be that of an earlier snapshot.
format::StackId main_wait(const read::Image& image, const format::CrashRecord& crash) {
    format::StackId stack = format::StackId::none;
    image.file.threads.for_each([&](const format::ThreadRecord& thread) {
        if (thread.tid == image.file.header.pid && thread.tid != crash.tid && thread.wait_count != 0 &&
            thread.wait_count <= format::ThreadRecord::kWaits)
            stack = thread.waits[thread.wait_count - 1].lock.stack;
    });
    return stack;
}

std::optional<Unmapping> unmapping_of(const read::Image& image, ProcessId process,
                                      const format::UnmappingRecord& record) {
    if (record.time == 0) return std::nullopt;
    return Unmapping{.time = Time(image.clock.time(record.time)),
                     .bytes = record.bytes,
                     .stack = {process, record.stack},
                     .origin = {process, record.origin},
                     .tid = record.tid,
                     .call = read::text_of(record.call),
                     .name = read::text_of(record.name)};
}

bool is_held_by_its_handler(const Run& run, const Crash& crash) {
    const std::optional<ThreadId> thread = run.thread_with(crash.stack.process, crash.tid);
    const Ending& ending = run[crash.stack.process].ending;
    return crash.signal == SIGABRT && crash.has(format::kMayHaveSurvived) && thread &&
           run[*thread].sighting && run[*thread].sighting->is_lasting &&
           !run[*thread].sighting->faults.empty() && (ending.kind != Kind::killed || ending.code != SIGABRT);
}

bool has_ended_by(const Run& run, const Crash& crash) {
    const Process& process = run[crash.stack.process];
    const Ending& ending = process.ending;
    if (crash.has(format::kHandlerExited)) return true;
    if (!crash.has(format::kMayHaveSurvived))
        return ending.kind != Kind::replaced && (ending.kind != Kind::exited || !process.reaped);
    if (ending.kind == Kind::killed) return ending.code == crash.signal;
    // Nothing outlives abort but by jumping out of the handler, which withdraws the record.
    return ending.kind == Kind::unknown &&
           std::ranges::any_of(run[crash.stack].frames, [](const Frame& frame) {
               return frame.function == "abort" || frame.function == "__GI_abort";
           });
}

void add_crash(const read::Image& image, ProcessId process, const format::CrashRecord& record, Run& run) {
    if (record.time == 0 || record.signal <= 0 || record.signal >= NSIG) return;
    Crash crash{
        .time = Time(image.clock.time(record.time)),
        .signal = record.signal,
        .code = record.code,
        .address = record.address,
        .tid = record.tid,
        .sender = record.sender,
        .stack = run.adopt(process, without_signal_frame(run[StackRef{process, record.stack}])),
        .flags = record.flags,
        .exiting_tid = record.exiting_tid,
        .exit_stack = {process, record.exit_stack},
        .mapping_begin = record.mapping_begin,
        .file_system = record.file_system,
        .permissions = read::text_of(record.permissions),
        .path = read::text_of(record.path),
        .call = read::text_of(record.call),
        .exception = read::text_of(record.exception),
        .message = read::text_of(record.message),
        .main_wait = {process, main_wait(image, record)},
        .unmapping = unmapping_of(image, process, record.unmapping),
        .outer_stack = {process, record.outer_stack},
        .throw_stack = {process, record.throw_stack},
        .throwing_tid = record.throwing_tid,
    };
    add_last_calls(image, record, crash);
    if (is_held_by_its_handler(run, crash)) return run.faults.held_aborts.push_back(std::move(crash));
    if (!has_ended_by(run, crash)) return;
    // Nobody sees the exit status of a root process that was started with LD_PRELOAD alone.
    Ending& ending = run.processes[size_t(process)].ending;
    if (ending.kind != Kind::killed && !crash.has(format::kHandlerExited))
        ending = {Kind::killed, crash.signal, crash.time};
    run.faults.crashes.push_back(std::move(crash));
}

void add_refusal(const read::Image& image, ProcessId process, const format::RefusalRecord& record, Run& run) {
    if (record.time == 0 || record.request < format::Request::thread ||
        record.request > format::Request::shared_memory)
        return;
    run.faults.refusals.push_back({
        .time = Time(image.clock.time(record.time)),
        .request = record.request,
        .call = read::text_of(record.call),
        .error = record.error,
        .count = record.count,
        .bytes = record.bytes,
        .thread_stack = record.thread_stack,
        .tid = record.tid,
        .stack = {process, record.stack},
        .path = read::text_of(record.path),
        .readings = record.readings,
    });
}

// Allocating and opening log no events, but show as well that a process was alive.
void add_signs_of_life(Run& run) {
    const auto saw = [&](ProcessId process, Time time) {
        Ending& ending = run.processes[size_t(process)].ending;
        if (ending.kind == Kind::unknown) ending.time = std::max(ending.time, time);
    };
    for (const Site& site : run.sites) saw(site.stack.process, site.samples.back().time);
    for (const Refusal& refusal : run.faults.refusals) saw(refusal.stack.process, refusal.time);
}

// A parent reads its cgroup's count of OOM kills whenever it reaps a child that SIGKILL has ended.
void find_oom_victims(Run& run) {
    std::vector<Process*> killed;
    for (Process& process : run.processes) {
        if (process.ending.kind == Kind::killed && process.ending.code == SIGKILL && process.parent &&
            process.reaped)
            killed.push_back(&process);
    }
    std::ranges::stable_sort(killed, {}, &Process::reaped);
    std::map<const LimitReading*, uint64_t> explained;
    for (Process* process : killed) {
        const LimitReading* before = nullptr;
        const LimitReading* after = nullptr;
        for (const LimitReading& reading : run.faults.readings) {
            if (reading.readings.oom_kills == 0 || run[reading.process].host != process->host) continue;
            if (reading.time <= process->started) before = &reading;
            if (after == nullptr && reading.process == process->parent && reading.time >= *process->reaped)
                after = &reading;
        }
        if (before == nullptr || after == nullptr ||
            before->readings[format::Limit::cgroup_memory].limit !=
                after->readings[format::Limit::cgroup_memory].limit)
            continue;
        if (after->readings.oom_kills <= before->readings.oom_kills + explained[before]) continue;
        ++explained[before];
        process->ending.by_oom_killer = true;
    }
}

}  // namespace

void add_faults(const read::Recording& recording, Run& run) {
    for (size_t i = 0; i < recording.images.size(); ++i) {
        const read::Image& image = recording.images[i];
        const auto process = ProcessId(i);
        image.file.crashes.for_each(
            [&](const format::CrashRecord& record) { add_crash(image, process, record, run); });
        image.file.refusals.for_each(
            [&](const format::RefusalRecord& record) { add_refusal(image, process, record, run); });
        image.file.shm_files.for_each([&](const format::ShmFilesRecord& record) {
            if (record.time == 0) return;
            run.faults.shm_files.push_back(
                {process, record.older_bytes, record.largest_bytes, read::text_of(record.largest)});
        });
        image.file.limits.for_each([&](const format::LimitRecord& record) {
            if (record.time == 0) return;
            run.faults.readings.push_back(
                {process, Time(image.clock.time(record.time)), record.pending, record.readings});
        });
    }
    std::ranges::stable_sort(run.faults.crashes, {}, &Crash::time);
    std::ranges::stable_sort(run.faults.refusals, {}, &Refusal::time);
    std::ranges::stable_sort(run.faults.readings, {}, &LimitReading::time);
    add_signs_of_life(run);
    find_oom_victims(run);
}

}  // namespace gputrace
