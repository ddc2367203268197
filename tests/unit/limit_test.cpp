#include <cerrno>

#include "analyzer/model/limits.h"
#include "tests/unit/catch.h"
#include "tests/unit/trace_builder.h"

namespace gputrace::test {
namespace {

constexpr uint64_t kMiB = 1 << 20;

Refusal refused_thread(std::initializer_list<std::pair<Limit, format::Gauge>> gauges) {
    Refusal refusal;
    refusal.request = format::Request::thread;
    refusal.error = EAGAIN;
    refusal.bytes = 8 * kMiB;
    for (const auto& [limit, gauge] : gauges) refusal.readings[limit] = gauge;
    return refusal;
}

bool leaks(Resource resource, uint64_t step, int steps, Time period, int quiet_periods = 0) {
    std::vector<uint64_t> levels;
    for (int i = 1; i <= steps; ++i) levels.push_back(step * i);
    TraceBuilder trace;
    trace.holds(at("step"), levels, period, resource);
    trace.passes(period * quiet_periods);
    trace.ends(1, Ending::Kind::exited);
    return verdict(trace).is_alarming();
}

}  // namespace

TEST_CASE("one error number is traced to the limit that has no room") {
    const std::pair<Limit, format::Gauge> roomy{Limit::address_space, {4096 * kMiB, 1024 * kMiB}};
    const std::pair<Limit, format::Gauge> crowded_host{Limit::user_processes, {500, 900}};
    CHECK(limit_behind(refused_thread({roomy})) == std::nullopt);
    CHECK(limit_behind(refused_thread({roomy, crowded_host})) == Limit::user_processes);
    CHECK(limit_behind(refused_thread({roomy, crowded_host, {Limit::cgroup_pids, {64, 64}}})) ==
          Limit::cgroup_pids);
    CHECK(limit_behind(refused_thread({roomy, {Limit::mappings, {65530, 65525}}})) == Limit::mappings);
    CHECK(limit_behind(refused_thread({crowded_host, {Limit::address_space, {4096 * kMiB, 4090 * kMiB}}})) ==
          Limit::address_space);
}

TEST_CASE("a coarse reading may be some way short of the limit that killed a process") {
    const auto seems_killed = [](uint64_t room, bool is_fine) {
        Run run;
        Process& process = run.processes.emplace_back();
        process.ending.kind = Ending::Kind::unknown;
        process.samples_heap_finely = is_fine;
        run.faults.readings.emplace_back().readings[Limit::cgroup_memory] = {512 * kMiB, 512 * kMiB - room};
        return !exhaustions_of(run).empty();
    };
    CHECK(seems_killed(40 * kMiB, false));
    CHECK(!seems_killed(40 * kMiB, true));
    CHECK(!seems_killed(60 * kMiB, false));
}

TEST_CASE("growth on the host must be sizeable, and go on to the end") {
    CHECK(leaks(Resource::host_memory, kMiB, 100, 1s));
    CHECK(!leaks(Resource::host_memory, 1024, 100, 1s));
    CHECK(!leaks(Resource::host_memory, kMiB, 100, 1ms));      // a file is read
    CHECK(!leaks(Resource::host_memory, kMiB, 100, 1s, 100));  // and then there is training
    CHECK(leaks(Resource::descriptor, 1, 100, 1s));
    CHECK(!leaks(Resource::descriptor, 1, 20, 1s));
    CHECK(!leaks(Resource::child_process, 1, 64, 2ms));  // a pool starts
}

}  // namespace gputrace::test
