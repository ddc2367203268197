#include <csignal>

#include "analyzer/model/communicators.h"
#include "analyzer/read/launcher.h"
#include "shim/format/live_folder.h"
#include "tests/unit/catch.h"
#include "tests/unit/trace_builder.h"

namespace gputrace::test {
namespace {

using Kind = Ending::Kind;

// Rank r is process 100 + r. All but rank 2 wait for their device, behind a second all-reduce.
struct Job {
    explicit Job(int size = 4) {
        Communicator& world = communicators.emplace_back();
        world.size = size;
        for (int rank = 0; rank < size; ++rank) {
            trace.thread(100 + rank, 100 + rank).waits_for("unused", at(rank == 2 ? "load" : "step"));
            const auto id = ThreadId(trace.run.threads.size() - 1);
            Thread& thread = trace.run.threads.back();
            thread.wait->kind = rank == 2 ? WaitKind::call : WaitKind::device;
            Member& member = world.members[rank];
            member.peer.thread = id;
            member.process = thread.process;
            CollectiveCall call;
            call.thread = id;
            call.stack = thread.wait->lock.stack;
            for (call.position = 1; call.position <= (rank == 2 ? 1U : 2U); ++call.position)
                member.collectives.calls.push_back(call);
        }
    }

    Thread& thread(int rank) { return trace.run.threads[size_t(communicators[0].members[rank].peer.thread)]; }

    void stalls() {
        trace.run.stall = Stall{Time{}, 100s};
        for (const auto& entry : communicators[0].members) {
            Sighting& seen = thread(entry.first).sighting.emplace();
            seen.stack = thread(entry.first).wait->lock.stack;
            seen.is_lasting = true;
        }
    }

    void others_end(int signal) {
        for (const int rank : {0, 1, 3}) trace.ends(100 + rank, Kind::killed, signal);
    }

    // Of the first finding across ranks.
    Finding finding() {
        join_ranks(std::move(communicators), trace.run);
        for (const Finding& found : verdict(trace).findings) {
            if (found.kind.starts_with("rank") || found.kind.starts_with("collective")) return found;
        }
        return {};
    }

    TraceBuilder trace;
    std::deque<Communicator> communicators;
};

}  // namespace

TEST_CASE("ranks are written as ranges") {
    CHECK(as_ranges({3, 0, 1, 3}) == "0, 1 and 3");
    CHECK(as_ranges({0, 1, 2, 7, 9, 10, 11}) == "0-2, 7 and 9-11");
    CHECK(as_ranges({0, 2, 4, 6, 8}, 2) == "0, 2 and 3 more");
}

TEST_CASE("a thousand waiting ranks are one victim") {
    Job job(1024);
    job.stalls();
    const Finding finding = job.finding();
    CHECK(finding.summary.starts_with("Ranks 0, 1 and 3-1023 wait in all-reduce 2"));
    REQUIRE(finding.victims.size() == 1);
    CHECK(finding.victims[0].ranks.size() == 1023);
    CHECK(finding.culprits[0].ranks == std::vector{2});
}

TEST_CASE("a rank that may yet come is only a note") {
    Job job;
    job.stalls();
    SECTION("it computes") { job.thread(2).sighting->activity = Activity::computing; }
    SECTION("it waits for a request") { job.thread(2).sighting->awaited = Awaited::outside; }
    SECTION("it has only just stopped") { job.thread(2).sighting->is_lasting = false; }
    SECTION("its host has not stalled") {
        job.thread(2).sighting.reset();
        job.trace.run.processes[size_t(job.thread(2).process)].host = "other";
    }
    CHECK(job.finding().kind == "rank-awaited");
}

TEST_CASE("a rank may wait for outside input through a helper") {
    Job job;
    job.stalls();
    bool is_fetching = true;
    const auto helper = [&](int pid, Awaited awaited) -> Sighting& {
        job.thread(2).sighting->awaited = awaited;
        job.trace.thread(pid, 200).waits_for("unused", at("fetch"));
        Thread& thread = job.trace.run.threads.back();
        thread.wait->kind = WaitKind::call;
        Sighting& seen = thread.sighting.emplace();
        seen.stack = thread.wait->lock.stack;
        seen.awaited = Awaited::outside;
        seen.is_lasting = true;
        return seen;
    };
    SECTION("its thread") { helper(102, Awaited::futex); }
    SECTION("but not one that serves clients") {
        helper(102, Awaited::futex).system_call = "accept";
        is_fetching = false;
    }
    SECTION("nor one that was there long before") {
        helper(102, Awaited::futex);
        job.thread(2).sighting->since = 60s;
        is_fetching = false;
    }
    SECTION("its child") {
        job.trace.thread(102, 102).forks(200);
        helper(200, Awaited::child);
    }
    SECTION("but not one that was there long before") {
        job.trace.thread(102, 102).forks(200);
        helper(200, Awaited::child);
        job.thread(2).sighting->since = 60s;
        is_fetching = false;
    }
    const Finding finding = job.finding();
    CHECK(finding.kind == (is_fetching ? "rank-awaited" : "rank-absent"));
    CHECK((finding.culprits.back().tid == 200) == is_fetching);
}

TEST_CASE("the first rank to go in a teardown is not blamed") {
    Job job;
    job.trace.ends(102, Kind::killed, SIGTERM);
    job.others_end(SIGTERM);
    CHECK(job.finding().severity == Severity::note);
}

TEST_CASE("a death that the launcher answers at once is blamed") {
    Job job;
    job.trace.ends(102, Kind::killed, SIGKILL);
    job.others_end(SIGTERM);
    CHECK(job.finding().kind == "rank-absent");
}

TEST_CASE("types differ only where they matter") {
    Job job;
    const bool reduces = GENERATE(false, true);
    for (auto& entry : job.communicators[0].members) {
        CollectiveCall& first = entry.second.collectives.calls[0];
        first.operation = reduces ? Operation::all_reduce : Operation::all_gather;
        first.type = entry.first == 0 ? 0 : 2;  // int8 and int32
        first.count = entry.first == 0 ? 4 : 1;
    }
    CHECK((job.finding().kind == "collective-mismatch") == reduces);
}

TEST_CASE("the launcher nearest to the program gives its rank") {
    std::map<std::string, std::string> variables{{"SLURM_PROCID", "1"}, {"SLURM_NTASKS", "2"}};
    CHECK(!read::launched_as(variables));
    variables["SLURM_STEP_ID"] = "0";
    CHECK(read::launched_as(variables)->rank == 1);
    variables.insert({{"RANK", "9"}, {"WORLD_SIZE", "16"}});
    CHECK(read::launched_as(variables)->rank == 9);
    variables["RANK"] = GENERATE("16", "-1", "9x", "");
    CHECK(read::launched_as(variables)->rank == 1);
}

TEST_CASE("a live folder depends on the host, and not on how the path is spelt") {
    using format::live_folder_hash;
    CHECK(live_folder_hash("a", "/work/./trace//run-1/") == live_folder_hash("a", "/work/trace/run-1"));
    CHECK(live_folder_hash("a", "/work/trace/run-1") != live_folder_hash("b", "/work/trace/run-1"));
    CHECK(live_folder_hash("a", "/work/.trace/run-1") != live_folder_hash("a", "/work/trace/run-1"));
}

}  // namespace gputrace::test
