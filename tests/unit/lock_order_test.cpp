#include "tests/unit/catch.h"
#include "tests/unit/trace_builder.h"

namespace gputrace::test {
namespace {

// Threads 2, 3 and 4 run side by side.
struct Workers : TraceBuilder {
    Workers() { thread(1, 1).creates(2).creates(3).creates(4); }

    Verdict finished() {
        ends(1, Ending::Kind::exited);
        return verdict(*this);
    }
};

}  // namespace

TEST_CASE("three threads can close a cycle of three locks, and two cannot") {
    Workers trace;
    trace.thread(1, 2).nests("a", "b", at("first"));
    trace.thread(1, 3).nests("b", "c", at("second"));
    SECTION("three") {
        trace.thread(1, 4).nests("c", "a", at("third"));
        CHECK(trace.finished().is() == "warning lock-order-inversion");
        CHECK(trace.finished().findings[0].culprits.size() == 3);
    }
    SECTION("two") {
        trace.thread(1, 3).nests("c", "a", at("third"));
        CHECK(!trace.finished().is_alarming());
    }
}

TEST_CASE("a gate makes an inversion harmless, unless both hold it only for reading") {
    const auto gated = [](const Lock& gate) {
        Workers trace;
        trace.thread(1, 2).acquires(gate).nests("a", "b").releases(gate);
        trace.thread(1, 3).acquires(gate).nests("b", "a").releases(gate);
        return trace.finished().is();
    };
    CHECK(gated("gate") == "nothing");
    CHECK(gated(Lock("gate").for_reading()) == "warning lock-order-inversion");
}

TEST_CASE("the blame goes to the occurrence that could overlap, not the one before the threads started") {
    TraceBuilder trace;
    trace.thread(1, 1).nests("a", "b", at("set_up")).creates(2).nests("a", "b", at("train"));
    trace.thread(1, 2).nests("b", "a", at("evict"));
    CHECK((verdict(trace).blames("train") && verdict(trace).blames("evict") &&
           !verdict(trace).blames("set_up")));
}

TEST_CASE("an outer lock that an earlier call left locked is blamed too") {
    Workers trace;
    trace.thread(1, 2).acquires("a", at("begin")).acquires("b", at("commit")).releases("b").releases("a");
    trace.thread(1, 3).nests("b", "a", at("evict"));
    CHECK((trace.finished().blames("begin") && trace.finished().blames("commit")));
}

TEST_CASE("a join orders only the thread that was joined") {
    Workers trace;
    trace.thread(1, 2).nests("a", "b");
    SECTION("that one") {
        trace.thread(1, 1).joins(2).creates(5);
        trace.thread(1, 5).nests("b", "a");
        CHECK(trace.finished().is() == "nothing");
    }
    SECTION("another") {
        trace.thread(1, 1).joins(3).creates(5);
        trace.thread(1, 5).nests("b", "a");
        CHECK(trace.finished().is_alarming());
    }
    SECTION("another, but some records of threads are gone") {
        trace.thread(1, 1).joins(3).nests("b", "a");
        trace.run.processes[0].knows_threads_since = Time::max();
        CHECK(!trace.finished().is_alarming());
    }
}

TEST_CASE("readers are harmless only where they meet other readers") {
    Workers trace;
    trace.thread(1, 2).nests(Lock("a").for_reading(), Lock("b").for_reading());
    SECTION("at one of the locks") {
        trace.thread(1, 3).nests("b", Lock("a").for_reading());
        CHECK(trace.finished().is() == "nothing");
    }
    SECTION("at neither") {
        trace.thread(1, 3).nests("b", "a");
        CHECK(trace.finished().is_alarming());
    }
}

TEST_CASE("an inversion wholly inside NVIDIA's libraries is a note") {
    Workers trace;
    trace.thread(1, 2).nests("a", "b", at("cuLaunch", "/usr/lib/libcuda.so.1"));
    trace.thread(1, 3).nests("b", "a", at("cuFree", "/usr/lib/libcuda.so.1"));
    CHECK(trace.finished().is() == "note lock-order-inversion");
}

TEST_CASE("an inversion that has deadlocked is not also reported as one that might") {
    Workers trace;
    trace.thread(1, 2).nests("a", "b");
    trace.thread(1, 3).nests("b", "a").acquires("b");
    trace.thread(1, 2).acquires("a").waits_for("b");
    trace.thread(1, 3).waits_for("a");
    CHECK(verdict(trace).is() == "error deadlock");
    CHECK(verdict(trace).findings.size() == 1);
}

}  // namespace gputrace::test
