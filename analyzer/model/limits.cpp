#include "analyzer/model/limits.h"

#include <fmt/format.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <filesystem>
#include <map>

#include "analyzer/model/wording.h"

namespace gputrace {
namespace {

using namespace std::chrono_literals;
using format::Gauge;
using format::Request;

// Handling the first refusal often causes more.
constexpr Time kBurst = 2s;

uint64_t room_in(const Gauge& gauge) { return gauge.limit - std::min(gauge.limit, gauge.used); }

// The gauge is read after the failure, when other threads have moved on and the recorder has given up its
// reserve. And an allocator asks the kernel for more than it was asked for.
bool has_no_room(const format::Readings& readings, Limit limit, uint64_t wanted) {
    const Gauge& gauge = readings[limit];
    const uint64_t slack = is_in_bytes(limit) ? 12 << 20 : limit == Limit::mappings ? 64 : 4;
    const uint64_t room = room_in(gauge);
    return gauge.limit != 0 && room - std::min(room, wanted) <= slack + gauge.limit / 50;
}

std::string folder_of(const std::string& path) { return std::filesystem::path(path).parent_path(); }

void add_refusals(const Run& run, std::vector<Exhaustion>& all) {
    std::map<std::pair<ProcessId, std::optional<Limit>>, Exhaustion> latest;
    for (const Refusal& refusal : run.faults.refusals) {
        const std::optional<Limit> limit = limit_behind(refusal);
        Exhaustion& exhaustion = latest[{refusal.stack.process, limit}];
        std::erase_if(exhaustion.refusals,
                      [&](const Refusal* other) { return other->time < refusal.time - kBurst; });
        exhaustion.refusals.push_back(&refusal);
        exhaustion.process = refusal.stack.process;
        exhaustion.time = refusal.time;
        exhaustion.limit = limit;
        exhaustion.readings = refusal.readings;
        exhaustion.folder = folder_of(refusal.path);
    }
    for (auto& entry : latest) all.push_back(std::move(entry.second));
}

// Sizing and mapping a file on a tmpfs succeed whether or not there is room. Writing to it does not.
void add_bus_errors(const Run& run, std::vector<Exhaustion>& all) {
    for (const Crash& crash : run.faults.crashes) {
        const Gauge& gauge = crash.file_system;
        if (crash.signal != SIGBUS || gauge.limit == 0 || room_in(gauge) > gauge.limit / 50) continue;
        Exhaustion exhaustion{
            crash.stack.process, crash.time, Limit::shared_memory, {}, folder_of(crash.path), {}, &crash};
        exhaustion.readings[Limit::shared_memory] = gauge;
        all.push_back(std::move(exhaustion));
    }
}

// With no witness, a process that vanished just after it had all but filled its memory.
bool seems_oom_killed(const Process& process, const LimitReading& reading) {
    const Ending& ending = process.ending;
    const bool has_vanished = ending.kind == Ending::Kind::unknown ||
                              (ending.kind == Ending::Kind::killed && ending.code == SIGKILL);
    // Only a sample prompts a reading, and coarse ones can be six times their mean distance apart.
    const uint64_t unseen =
        process.samples_heap_finely
            ? 0
            : std::min<uint64_t>(24 << 20, reading.readings[Limit::cgroup_memory].limit / 20);
    return has_vanished && ending.time - reading.time < 5s &&
           (has_no_room(reading.readings, Limit::cgroup_memory, reading.pending + unseen) ||
            has_no_room(reading.readings, Limit::system_memory, 0));
}

void add_oom_kills(const Run& run, std::vector<Exhaustion>& all) {
    for (size_t i = 0; i < run.processes.size(); ++i) {
        const Process& process = run.processes[i];
        if (!process.ending.by_oom_killer && process.ending.kind == Ending::Kind::exited) continue;
        const LimitReading* reading = last_reading(run, ProcessId(i));
        if (!process.ending.by_oom_killer && (reading == nullptr || !seems_oom_killed(process, *reading)))
            continue;
        if (reading == nullptr && process.parent) reading = last_reading(run, *process.parent);
        Exhaustion exhaustion;
        exhaustion.process = ProcessId(i);
        exhaustion.time = process.ending.time;
        exhaustion.kill =
            process.ending.by_oom_killer ? Exhaustion::Kill::certain : Exhaustion::Kill::probable;
        if (reading != nullptr) exhaustion.readings = reading->readings;
        const Gauge& cgroup = exhaustion.readings[Limit::cgroup_memory];
        const bool is_cgroup =
            cgroup.limit != 0 && room_in(cgroup) <= room_in(exhaustion.readings[Limit::system_memory]);
        exhaustion.limit = is_cgroup ? Limit::cgroup_memory : Limit::system_memory;
        all.push_back(std::move(exhaustion));
    }
}

}  // namespace

std::optional<Limit> limit_behind(const Refusal& refusal) {
    const auto first_of = [&](std::initializer_list<Limit> limits) -> std::optional<Limit> {
        for (const Limit limit : limits) {
            if (has_no_room(refusal.readings, limit, is_in_bytes(limit) ? refusal.bytes : 1)) return limit;
        }
        return std::nullopt;
    };
    switch (refusal.request) {
        case Request::descriptor: return refusal.error == ENFILE ? Limit::system_files : Limit::open_files;
        case Request::shared_memory: return Limit::shared_memory;
        case Request::memory:
            return first_of({Limit::mappings, Limit::address_space, Limit::data, Limit::system_memory});
        case Request::thread:
            // RLIMIT_NPROC comes last, since its gauge only shows that it may have been reached.
            return first_of({Limit::cgroup_pids, Limit::mappings, Limit::address_space, Limit::data,
                             Limit::system_threads, Limit::user_processes});
        case Request::process: break;
    }
    return refusal.error == ENOMEM
               ? first_of({Limit::mappings, Limit::address_space, Limit::system_memory})
               : first_of({Limit::cgroup_pids, Limit::system_threads, Limit::user_processes});
}

std::vector<Exhaustion> exhaustions_of(const Run& run) {
    std::vector<Exhaustion> all;
    add_refusals(run, all);
    add_bus_errors(run, all);
    add_oom_kills(run, all);
    std::ranges::stable_sort(all, {}, &Exhaustion::time);
    return all;
}

bool counts_against(Resource resource, Limit limit) {
    const auto is_among = [&](std::initializer_list<Resource> resources) {
        return std::ranges::count(resources, resource) != 0;
    };
    using enum Resource;
    switch (limit) {
        case Limit::address_space:
            return is_among({host_memory, mapped_memory, shared_memory, mapping, pinned_memory, thread});
        case Limit::data: return is_among({host_memory, mapped_memory, thread});
        case Limit::cgroup_memory:
        case Limit::system_memory:
            return is_among({host_memory, mapped_memory, shared_memory, pinned_memory});
        case Limit::mappings: return is_among({mapped_memory, shared_memory, mapping, thread});
        case Limit::shared_memory: return resource == shared_memory;
        case Limit::open_files:
        case Limit::system_files: return resource == descriptor;
        default: return is_among({thread, child_process});
    }
}

bool fills_the_table(const Site& site, const Exhaustion& exhaustion) {
    const uint64_t size = exhaustion.readings[Limit::open_files].limit;
    return exhaustion.limit == Limit::open_files && size != 0 && site.count_at_failure >= size / 4 * 3;
}

bool is_shared_by_processes(Limit limit) {
    return limit != Limit::address_space && limit != Limit::data && limit != Limit::open_files &&
           limit != Limit::mappings;
}

bool is_in_bytes(Limit limit) {
    return limit == Limit::address_space || limit == Limit::data || limit == Limit::cgroup_memory ||
           limit == Limit::system_memory || limit == Limit::shared_memory;
}

std::string what_runs_out(Limit limit) {
    switch (limit) {
        case Limit::address_space: return "address space";
        case Limit::mappings: return "memory mappings";
        case Limit::shared_memory: return "shared memory";
        case Limit::open_files:
        case Limit::system_files: return "file descriptors";
        default: return is_in_bytes(limit) ? "memory" : "threads and processes";
    }
}

std::string name_of_limit(Limit limit, const format::Readings& readings, const std::string& folder) {
    const uint64_t value = readings[limit].limit;
    const auto valued = [&](const std::string& name) {
        if (value == 0) return name;
        return name + " of " + (is_in_bytes(limit) ? wording::bytes(value) : std::to_string(value));
    };
    switch (limit) {
        case Limit::address_space: return valued("RLIMIT_AS");
        case Limit::data: return valued("RLIMIT_DATA");
        case Limit::open_files: return valued("RLIMIT_NOFILE");
        case Limit::user_processes: return valued("RLIMIT_NPROC");
        case Limit::cgroup_pids: return valued("the cgroup's pids.max");
        case Limit::cgroup_memory:
            return valued(readings.cgroup_version == 1 ? "the cgroup's memory.limit_in_bytes (memory.max)"
                                                       : "the cgroup's memory.max");
        case Limit::mappings: return valued("vm.max_map_count");
        case Limit::shared_memory: return valued((folder.empty() ? "/dev/shm" : folder) + "'s size");
        case Limit::system_threads: return valued("kernel.pid_max or kernel.threads-max");
        case Limit::system_files: return valued("fs.file-max");
        default: return valued("the machine's memory");
    }
}

const LimitReading* last_reading(const Run& run, ProcessId process) {
    const std::vector<LimitReading>& readings = run.faults.readings;
    const auto last = std::find_if(readings.rbegin(), readings.rend(),
                                   [&](const LimitReading& reading) { return reading.process == process; });
    return last != readings.rend() ? &*last : nullptr;
}

}  // namespace gputrace
