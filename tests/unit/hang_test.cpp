#include <csignal>

#include "tests/unit/catch.h"
#include "tests/unit/trace_builder.h"

namespace gputrace::test {

TEST_CASE("a cycle blames its members, pities who is stuck behind it, and leaves out the idle") {
    TraceBuilder trace;
    trace.thread(1, 2).acquires("a").waits_for("b", at("submit"));
    trace.thread(1, 3).acquires("b").waits_for("a", at("publish"));
    trace.thread(1, 4).waits_for("a", at("report"));
    trace.thread(1, 1).waits_to_join(4, at("shut_down"));
    trace.thread(1, 5).idles_on("a", at("logger"));
    const Verdict result = verdict(trace);
    CHECK(result.is() == "error deadlock");
    CHECK((result.blames("submit") && result.blames("publish") && !result.blames("report")));
    CHECK((result.pities("report") && result.pities("shut_down") && !result.pities("logger")));
    CHECK(result.findings.size() == 1);
}

TEST_CASE("a long cycle has six culprits, and hides none of its members") {
    TraceBuilder trace;
    const char* names[] = {"a", "b", "c", "d", "e", "f", "g", "h"};
    for (int i = 0; i < 8; ++i)
        trace.thread(1, 2 + i).acquires(names[i]).waits_for(names[(i + 1) % 8], at(names[i]));
    CHECK(verdict(trace).findings.at(0).culprits.size() == 6);
    CHECK(verdict(trace).findings.at(0).victims.size() == 2);
}

TEST_CASE("a thread does not inherit the exception of an earlier one with its number") {
    for (const bool is_its_own : {false, true}) {
        TraceBuilder trace;
        trace.passes(1h);
        trace.thread(1, 1).creates(2);
        trace.thread(1, 2).acquires("a").exits();
        trace.thread(1, 1).waits_for("a");
        const Time time = is_its_own ? *trace.run.threads.back().ended : Time(1s);
        trace.run.exceptions.push_back({"ConnectionError", "", 2, trace.run.holds[0].lock.stack, time});
        CHECK((verdict(trace).findings.at(0).summary.find("died of") != std::string::npos) == is_its_own);
    }
}

TEST_CASE("a worker that was killed an hour before is blamed if the exception must be about it") {
    const std::tuple<const char*, const char*, bool, bool> cases[] = {
        {"RuntimeError", "DataLoader worker (pid(s) 812) exited unexpectedly", true, true},
        {"RuntimeError", "pid 812 is gone", false, true},
        {"RuntimeError", "pid 48125 is gone", false, false},
        {"IndexError", "index 812 is out of range", false, false},
        {"BrokenProcessPool", "", false, true},
        {"BrokenProcessPool", "", true, false},
        {"EOFError", "Ran out of input", false, false},
    };
    for (const auto& [type, message, is_replaced, is_blamed] : cases) {
        CAPTURE(type, message, is_replaced);
        TraceBuilder trace;
        trace.thread(1, 1).forks(812);
        trace.ends(812, Ending::Kind::killed, SIGKILL);
        trace.run.watch.last_words.emplace_back().process = ProcessId{1};
        trace.passes(1h);
        if (is_replaced) {
            trace.thread(1, 1).forks(813);
            trace.run.processes[2].started = 1min;
        }
        trace.ends(1, Ending::Kind::exited, 1);
        trace.run.exceptions.push_back({type, message, 1, {}, trace.run.ending().time});
        CHECK(verdict(trace).is() == (is_blamed ? "error worker-died" : "error uncaught-exception"));
    }
}

TEST_CASE("a crash that the job went on from is the error only while there is no other") {
    for (const bool hangs : {false, true}) {
        TraceBuilder trace;
        trace.thread(1, 1).forks(2);
        trace.ends(2, Ending::Kind::killed, SIGSEGV);
        Crash& crash = trace.run.faults.crashes.emplace_back();
        crash.signal = SIGSEGV;
        crash.tid = 2;
        crash.stack = {ProcessId{1}};
        trace.passes(1h);
        trace.thread(1, 1).forks(3);
        trace.run.processes[2].started = 1h;
        if (hangs) trace.thread(1, 1).acquires("a").waits_for("a");
        trace.ends(1, Ending::Kind::killed, SIGKILL);
        const Findings findings = verdict(trace).findings;
        CHECK(findings.at(0).kind == (hangs ? "self-deadlock" : "crash"));
        CHECK(std::ranges::count(findings, Severity::error, &Finding::severity) == 1);
    }
}

TEST_CASE("a cycle with a timeout in it will end by itself") {
    TraceBuilder trace;
    trace.thread(1, 2).acquires("a").waits_for("b");
    trace.thread(1, 3).acquires("b").waits_for("a", at("retry"), true);
    CHECK(!verdict(trace).is_alarming());
}

TEST_CASE("a reader waits behind a queued writer only if the lock prefers writers") {
    const auto read_twice = [](const Lock& index) {
        TraceBuilder trace;
        trace.thread(1, 2).acquires(index.for_reading());
        trace.thread(1, 3).waits_for(index, at("write"));
        trace.thread(1, 2).waits_for(index.for_reading(), at("read_again"));
        return verdict(trace);
    };
    CHECK(read_twice(Lock("index").with(format::kPrefersWriters)).blames("read_again"));
    CHECK(!read_twice(Lock("index")).is_alarming());
}

TEST_CASE("waiting for any child is a deadlock only if all of them are stuck") {
    TraceBuilder trace;
    const Lock queue = Lock("queue").shared();
    trace.thread(1, 1).forks(2).forks(3).acquires(queue).waits_for_child(0);
    trace.thread(2, 2).waits_for(queue);
    CHECK(!verdict(trace).is_alarming());
    trace.thread(3, 3).waits_for(queue);
    CHECK(verdict(trace).is() == "error deadlock");
}

TEST_CASE("taking a fresh semaphore twice is waiting for a signal, unless it has served as a lock") {
    const auto take_twice = [](const Lock& semaphore) {
        TraceBuilder trace;
        trace.thread(1, 2).acquires(semaphore).waits_for(semaphore);
        return verdict(trace);
    };
    CHECK(!take_twice(Lock("waiter").semaphore()).is_alarming());
    CHECK(take_twice(Lock("state").semaphore().with(format::kUsedAsLock)).is() == "error self-deadlock");
}

TEST_CASE("a lock held at fork blames the holder and the fork, not the child") {
    TraceBuilder trace;
    trace.thread(1, 2).acquires("index", at("refresh_index"));
    trace.thread(1, 1).forks(3, at("start_loader")).forks(4, at("start_loader"));
    trace.thread(1, 2).releases("index");
    trace.thread(3, 3).waits_for("index", at("read_sample"));
    trace.thread(4, 4).waits_for("index", at("read_sample"));
    const Verdict result = verdict(trace);
    CHECK(result.is() == "error lock-inherited-across-fork");
    CHECK((result.blames("refresh_index") && result.blames("start_loader") && !result.blames("read_sample")));
    REQUIRE(result.findings.size() == 1);
    CHECK(result.findings[0].victims.at(0).other_tids.size() == 1);
}

TEST_CASE("at a fork, a thread that held the lock is blamed before one that was reaching for it") {
    TraceBuilder trace;
    trace.thread(1, 2).acquires("index", at("holder"));
    trace.thread(1, 4).acquires(Lock("index").with(format::kUnconfirmed), at("reacher"));
    trace.thread(1, 1).forks(3);
    trace.thread(3, 3).waits_for("index");
    CHECK((verdict(trace).blames("holder") && !verdict(trace).blames("reacher")));
}

TEST_CASE("a lock whose holder has exited") {
    TraceBuilder trace;
    trace.thread(1, 2).acquires("state", at("restore")).exits();
    SECTION("is no finding while nobody wants it") { CHECK(!verdict(trace).is_alarming()); }
    SECTION("is an error once somebody does") {
        trace.thread(1, 1).waits_for("state", at("save"));
        CHECK((verdict(trace).is() == "error lock-holder-exited" && verdict(trace).blames("restore")));
    }
    SECTION("is a note if the program finished all the same") {
        trace.thread(1, 3).waits_for("state");
        trace.ends(1, Ending::Kind::exited);
        CHECK(verdict(trace).is() == "note lock-holder-exited");
    }
    SECTION("is handed on if it is robust") {
        trace.thread(1, 1).waits_for(Lock("state").with(format::kRobust));
        CHECK(!verdict(trace).is_alarming());
    }
}

TEST_CASE("a worker killed with a shared lock is the cause only for those who outlived it") {
    TraceBuilder trace;
    const Lock tasks = Lock("tasks").shared().semaphore();
    trace.thread(1, 1).forks(2).forks(3);
    trace.thread(2, 2).acquires(tasks, at("get_task"));
    trace.thread(3, 3).waits_for(tasks);
    trace.ends(2, Ending::Kind::killed, SIGTERM);
    SECTION("a pool that is shut down") {
        trace.ends(3, Ending::Kind::killed, SIGTERM);
        CHECK(!verdict(trace).is_alarming());
    }
    SECTION("a pool that is left hanging") {
        trace.passes(10s);
        trace.ends(3, Ending::Kind::killed, SIGKILL);
        CHECK(verdict(trace).blames("get_task"));
    }
}

TEST_CASE("an unknown holder is said to be unknown") {
    TraceBuilder trace;
    trace.thread(1, 1).waits_for("state");
    CHECK(verdict(trace).is() == "note killed");
    CHECK(verdict(trace).findings[0].summary.find("holder is unknown") != std::string::npos);
}

}  // namespace gputrace::test
