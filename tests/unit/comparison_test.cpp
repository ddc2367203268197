#include <memory>
#include <random>

#include "analyzer/compare/side.h"
#include "shim/repeat_finder.h"
#include "tests/unit/catch.h"
#include "tests/unit/trace_builder.h"

namespace gputrace::test {
namespace {

// As shim/cuda_sequence.cpp writes it.
CallSequence compressed(const std::vector<uint32_t>& calls) {
    const auto finder = std::make_unique<shim::RepeatFinder>();
    CallSequence sequence;
    for (const uint32_t call : calls) {
        if (finder->add(call)) {
            ++sequence.stretches.back().repeats;
        } else {
            sequence.stretches.push_back({call, finder->distance(), 0});
        }
    }
    return sequence;
}

std::vector<uint32_t> replayed(const CallSequence& sequence) {
    std::vector<uint32_t> calls;
    Replay replay(sequence);
    while (const std::optional<uint32_t> call = replay.next()) calls.push_back(*call);
    return calls;
}

// The body of a loop: calls, and loops of its own.
std::vector<uint32_t> random_step(std::mt19937& random, uint32_t& sites, int depth) {
    std::vector<uint32_t> calls;
    for (auto parts = 1 + random() % 4; parts > 0; --parts) {
        const std::vector<uint32_t> body =
            depth > 0 && random() % 2 == 0 ? random_step(random, sites, depth - 1) : std::vector{sites++};
        for (auto rounds = 1 + random() % 4; rounds > 0; --rounds)
            calls.insert(calls.end(), body.begin(), body.end());
    }
    return calls;
}

Frame frame(const std::string& function, const std::string& module, int line = 0, uint64_t offset = 0) {
    return {function, line != 0 ? "train.cpp" : "", line, module, offset};
}

}  // namespace

TEST_CASE("any sequence of calls is replayed as it was") {
    std::mt19937 random(8);  // NOLINT(cert-msc32-c,cert-msc51-cpp)
    for (const uint32_t kinds : {1, 2, 5, 3000}) {
        std::vector<uint32_t> calls(3 * format::SequenceRecord::kWindow);
        for (uint32_t& call : calls) call = random() % kinds;
        CHECK((replayed(compressed(calls)) == calls));
    }
}

TEST_CASE("nested loops take no more records as they go on") {
    std::mt19937 random(8);  // NOLINT(cert-msc32-c,cert-msc51-cpp)
    for (int trial = 0; trial < 50; ++trial) {
        uint32_t sites = 1;
        const std::vector<uint32_t> step = random_step(random, sites, 3);
        std::vector<uint32_t> calls;
        size_t early = 0;
        for (int steps = 1; steps <= 20; ++steps) {
            calls.insert(calls.end(), step.begin(), step.end());
            if (steps == 10) early = compressed(calls).stretches.size();
        }
        CHECK(compressed(calls).stretches.size() == early);
        CHECK((replayed(compressed(calls)) == calls));
    }
}

TEST_CASE("a site is the same after its code has moved, and under a profiler") {
    Profiling nsys;
    nsys.name = "nsys";
    const Stack before{{frame("", "/usr/lib/libcudnn.so.8", 0, 64), frame("step", "/old/train", 10, 16),
                        frame("main", "/old/train", 50)}};
    const Stack after{{frame("", "/usr/lib/libcudnn.so.9", 0, 96),
                       frame("", "/nsys/libToolsInjectionCuDNN64_8.so"),
                       frame("step.cold", "/new/train", 14, 32), frame("main", "/new/train", 54)}};
    const Stack elsewhere{{frame("step", "/old/train", 10, 16), frame("evaluate", "/old/train", 30),
                           frame("main", "/old/train", 50)}};
    CHECK(compare::site_key(before, {}) == compare::site_key(after, nsys));
    CHECK(compare::site_key(before, {}) != compare::site_key(elsewhere, {}));
}

TEST_CASE("a library's name has no version or hash") {
    const auto name = [](const char* path) { return Library{path, 0, ""}.name(); };
    CHECK(name("/usr/lib/libcuda.so.580.65.06") == "libcuda");
    CHECK(name("/lib64/libc-2.28.so") == "libc");
    CHECK(name("torch/lib/libgomp-a34b3233.so.1") == "libgomp");
    CHECK(name("_C.cpython-311-x86_64-linux-gnu.so") == "_C");
    CHECK(name("/usr/lib/libnvidia-ml.so.1") == "libnvidia-ml");
}

TEST_CASE("a call that nsys only times is the job's") {
    Profiling nsys;
    nsys.name = "nsys";
    const Frame libc = frame("read", "/lib/libc.so.6");
    const Frame tool = frame("", "/nsys/libToolsInjection64.so");
    const Frame job = frame("load", "/job/train");
    CHECK_FALSE(nsys.owns(Stack{{libc, tool, job}}));
    CHECK_FALSE(nsys.owns(Stack{{job, tool, libc}}));
    CHECK(nsys.owns(Stack{{libc, tool, tool, job}}));
    CHECK(nsys.owns(Stack{{tool, job}}));
    // PyTorch loads CUPTI for a profiler of its own.
    CHECK_FALSE(Profiling().owns(Stack{{frame("", "/lib/libcupti.so.12"), job}}));
}

}  // namespace gputrace::test
