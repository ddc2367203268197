#include <cmath>

#include "analyzer/model/timelines.h"
#include "tests/unit/catch.h"
#include "tests/unit/trace_builder.h"

namespace gputrace::test {
namespace {

template <class Level>
std::vector<uint64_t> levels(int count, Level level) {
    std::vector<uint64_t> all;
    for (int step = 1; step <= count; ++step) all.push_back(uint64_t(level(step)));
    return all;
}

const auto one_more = [](int step) { return step; };

bool leaks(const std::vector<uint64_t>& shape, Time period, int quiet_periods = 0) {
    TraceBuilder trace;
    trace.holds(at("step"), shape, period);
    trace.passes(period * quiet_periods);
    trace.ends(1, Ending::Kind::exited);
    return verdict(trace).is_alarming();
}

}  // namespace

TEST_CASE("growth is judged by its shape, at any time scale") {
    for (const Time period : {Time(5ms), Time(1s), Time(1h)}) {
        CAPTURE(period.count());
        CHECK(leaks(levels(50, one_more), period));
        CHECK(leaks(levels(200, [](int step) { return step / 10 * 10 + step % 10 * 3; }),
                    period));  // under a sawtooth
        CHECK(!leaks(levels(5, one_more), period));
        CHECK(!leaks(levels(50, one_more), period, 50));  // a model, then training
        CHECK(!leaks(levels(580, [](int step) { return step <= 400 ? step : 400 - step % 2; }),
                     period));                                                   // a queue with a bound
        CHECK(!leaks(levels(195, [](int step) { return step % 50; }), period));  // freed every epoch
        CHECK(!leaks(levels(100, [](int step) { return 1e6 * -std::expm1(-step / 10.0); }),
                     period));  // a cache filling up
        CHECK(!leaks(levels(100, [](int step) { return step < 100 ? step : 0; }),
                     period));  // all freed in the end
    }
}

TEST_CASE("a cache of workspaces takes one in ever fewer steps, and a leak that slows down one in each") {
    const auto shape = levels(600, [](int step) { return std::min(step, 88 + step / 16); });
    for (const bool is_in_each_step : {false, true}) {
        TraceBuilder trace;
        trace.holds(at("workspace"), shape, 1s);
        trace.ends(1, Ending::Kind::exited);
        const Site& site = trace.run.sites[0];
        for (size_t i = 1; i < shape.size(); ++i) {
            if (!is_in_each_step || shape[i] != shape[i - 1])
                trace.run.launches.push_back({site.samples[i].time, {}, "cuLaunchKernel", 1, site.stack});
        }
        CHECK(verdict(trace).is_alarming() == is_in_each_step);
    }
}

TEST_CASE("a leak can begin late, at a line that had long been healthy") {
    const auto late = [](int step) { return step <= 800 ? step % 2 : step - 800; };
    for (const Time period : {Time(5ms), Time(1h)}) {
        CAPTURE(period.count());
        CHECK(leaks(levels(1000, late), period));
        CHECK(!leaks(levels(1000, late), period, 200));
        CHECK(!leaks(levels(850, late), period));
        // Gathered at each evaluation, and released.
        CHECK(!leaks(levels(1000, [&](int step) { return step / 100 == 4 ? step % 100 : late(step); }),
                     period));
    }
    TraceBuilder trace;
    trace.holds(at("step"), levels(1000, late), 1s);
    trace.ends(1, Ending::Kind::exited);
    CHECK(std::round(timelines_of(trace.run)[0].growth_per_second() * 10) == 10);
}

TEST_CASE("steady growth of resident memory is a note") {
    const auto is_noted = [](auto mebibytes, bool is_fine = false) {
        TraceBuilder trace;
        trace.ends(1, Ending::Kind::exited);
        trace.run.processes[0].samples_heap_finely = is_fine;
        for (int step = 1; step <= 60; ++step)
            trace.run.processes[0].usage.push_back({step * 6s, {}, uint64_t(mebibytes(step)) << 20});
        return std::ranges::count(gputrace::verdict(trace.run), "host-memory-growth", &Finding::kind) == 1;
    };
    CHECK(is_noted([](int step) { return 500 + 10 * step + step % 3 * 400; }));
    CHECK(is_noted([](int step) { return 500 + 10 * step; }, true));  // in an allocator that is not sampled
    CHECK(is_noted([](int step) { return step < 59 ? 500 + 10 * step : 20; }));  // freed as it exits
    CHECK_FALSE(is_noted([](int step) { return 500 + step; }));
    CHECK_FALSE(is_noted([](int step) { return 100 * std::min(step, 35); }));  // loaded, and then level
    CHECK_FALSE(is_noted([](int step) { return step % 20 * 100; }));           // freed every epoch
}

TEST_CASE("coarse samples name the line behind resident growth, and are no leak by themselves") {
    const auto verdict_for = [](int resident_per_step, int sampled_per_step) {
        TraceBuilder trace;
        trace.holds(at("load_model"), {1000 << 20}, 1s, Resource::host_memory);
        trace.holds(at("keep"), levels(60, [&](int step) { return step * sampled_per_step << 20; }), 6s,
                    Resource::host_memory);
        trace.ends(1, Ending::Kind::exited);
        Process& process = trace.run.processes[0];
        process.samples_heap_finely = false;
        for (int step = 1; step <= 60; ++step)
            process.usage.push_back({step * 6s, {}, uint64_t(1000 + resident_per_step * step) << 20});
        return verdict(trace);
    };
    CHECK(verdict_for(10, 10).is() == "note host-memory-growth");
    CHECK(verdict_for(10, 10).blames("keep"));
    CHECK(!verdict_for(10, 10).blames("load_model"));
    CHECK(verdict_for(0, 10).is() == "nothing");
    CHECK(!verdict_for(10, 2).blames("keep"));  // most of it is something else
    CHECK(!verdict_for(5, 30).blames("keep"));  // reserved, and never touched
}

TEST_CASE("under heavy churn, the troughs tell growth from a level") {
    for (const int grows_until : {100, 50}) {
        const auto shape = [&](int step) {
            const int mebibytes = step == 100  ? 160
                                  : step == 55 ? 155
                                               : std::min(step, grows_until) + step % 2 * 20;
            return mebibytes << 20;
        };
        TraceBuilder trace;
        trace.holds(at("step"), levels(100, shape), 1s, Resource::host_memory);
        trace.ends(1, Ending::Kind::exited);
        CHECK(verdict(trace).is_alarming() == (grows_until == 100));
    }
}

TEST_CASE("a model's layers are no leak, though nothing comes after them") {
    const auto leaks_under = [](const Frame& frame, int count, Time period, uint64_t at_once = 0) {
        TraceBuilder trace;
        trace.holds(at("step"), levels(count, one_more), period, Resource::tensor);
        trace.run.sites[0].count_at_peak = at_once != 0 ? at_once : count;
        trace.run.sites[0].stack =
            trace.run.adopt({}, {{{"malloc", "", 0, "/torch/lib/libc10_cuda.so"}, frame}});
        trace.ends(1, Ending::Kind::exited);
        return verdict(trace).is_alarming();
    };
    const auto in_module = [](const char* function) {
        return Frame{function, "/torch/nn/modules/module.py", 1, "", 0, false, true};
    };
    const Frame in_backward{"torch::autograd::Engine::evaluate_function", "", 0,
                            "/torch/lib/libtorch_cpu.so"};
    CHECK(!leaks_under(in_module("_apply"), 700, 100ms));
    CHECK(!leaks_under(in_module("_call_impl"), 80, 5ms));
    CHECK(!leaks_under(in_backward, 560, 5ms));
    CHECK(!leaks_under(in_module("_call_impl"), 3000, 1s, 32));  // a cache of keys and values
    CHECK(leaks_under(in_module("other"), 3000, 1s, 2));
    CHECK(leaks_under(in_module("_call_impl"), 80, 1s));
    CHECK(leaks_under(in_module("_call_impl"), 300, 5ms));
    const Frame in_own_constructor{"__init__", "/job/train.py", 1, "", 0, false, true};
    CHECK(!leaks_under(in_own_constructor, 80, 5ms));
    CHECK(leaks_under(in_own_constructor, 80, 1s));
    CHECK(leaks_under(in_backward, 80, 1s));
    CHECK(leaks_under(in_module("other"), 80, 5ms));
}

TEST_CASE("starting a pool is no leak, also if nothing is known of the process afterwards") {
    TraceBuilder trace;
    trace.holds(at("start_pool"), levels(128, one_more), 1ms, Resource::thread);
    trace.ends(1, Ending::Kind::unknown);
    CHECK(!verdict(trace).is_alarming());
}

TEST_CASE("a launcher's children are no leak if they are its ranks") {
    for (const int ranks : {8, 300}) {
        TraceBuilder trace;
        for (int rank = 0; rank < ranks; ++rank) {
            trace.thread(1, 1).forks(100 + rank);
            trace.run.ranks.all.push_back({rank, ProcessId(rank + 1), {}, RankState::working, ""});
        }
        trace.holds(at("launch"), levels(300, one_more), 100ms, Resource::child_process);
        trace.ends(1, Ending::Kind::exited);
        CHECK(timelines_of(trace.run).at(0).is_growing == (ranks == 8));
    }
}

TEST_CASE("threads that have not begun did not end") {
    TraceBuilder trace;
    trace.holds(at("prefetch"), levels(300, one_more), 100ms, Resource::thread);
    trace.ends(1, Ending::Kind::exited);
    CHECK(verdict(trace).findings.at(0).summary.find("300 threads, all still running") != std::string::npos);
}

TEST_CASE("the site that grows is blamed, not the one that holds most") {
    TraceBuilder trace;
    trace.holds(at("load_model"), levels(40, [](int step) { return step << 20; }), 1ms);
    trace.holds(at("keep_loss"), levels(100, one_more), 10ms);
    trace.ends(1, Ending::Kind::exited);
    const Verdict result = verdict(trace);
    CHECK((result.is() == "warning device-memory-leak" && result.blames("keep_loss") &&
           !result.blames("load_model")));
    CHECK(result.findings[0].culprits.at(0).bytes == 100);
}

}  // namespace gputrace::test
