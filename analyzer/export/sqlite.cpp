// The run as tables. docs/pictures.md documents every column, and a test holds it to that.
#include <map>

#include "analyzer/export/database.h"
#include "analyzer/export/export.h"
#include "analyzer/model/timelines.h"
#include "analyzer/model/wait_graph.h"
#include "analyzer/model/wording.h"
#include "analyzer/output/history.h"
#include "analyzer/output/progress.h"
#include "analyzer/output/text.h"
#include "analyzer/output/views.h"

namespace gputrace::exports {
namespace {

// Add tables and last columns freely. Any other change needs a new user_version.
constexpr const char* kSchema = R"(
PRAGMA user_version = 1;
CREATE TABLE run (id TEXT, start_unix_ns INTEGER, end_ns INTEGER);
CREATE TABLE processes (id INTEGER PRIMARY KEY, parent INTEGER REFERENCES processes, host TEXT, pid INTEGER,
    rank INTEGER, command TEXT, start_ns INTEGER, end_ns INTEGER, ending TEXT, code INTEGER);
CREATE TABLE stacks (id INTEGER PRIMARY KEY, call_site TEXT);
CREATE TABLE frames (stack INTEGER REFERENCES stacks, depth INTEGER, function TEXT, file TEXT, line INTEGER,
    module TEXT, is_python INTEGER, is_library INTEGER, PRIMARY KEY (stack, depth)) WITHOUT ROWID;
CREATE TABLE threads (id INTEGER PRIMARY KEY, process INTEGER REFERENCES processes, tid INTEGER, name TEXT,
    creator INTEGER REFERENCES threads, start_ns INTEGER, end_ns INTEGER, stack INTEGER REFERENCES stacks);
CREATE TABLE events (time_ns INTEGER, duration_ns INTEGER, process INTEGER REFERENCES processes, tid INTEGER,
    call TEXT, object INTEGER, result INTEGER, bytes INTEGER, stack INTEGER REFERENCES stacks);
CREATE TABLE wake_ups (waker INTEGER REFERENCES threads, sent_ns INTEGER, woken INTEGER REFERENCES threads,
    received_ns INTEGER, cause TEXT);
CREATE TABLE waits (thread INTEGER PRIMARY KEY REFERENCES threads, call TEXT, description TEXT,
    since_ns INTEGER, is_deadlocked INTEGER, stack INTEGER REFERENCES stacks);
CREATE TABLE wait_edges (waiter INTEGER REFERENCES threads, blocker INTEGER REFERENCES threads,
    hold INTEGER REFERENCES holds, reason TEXT);
CREATE TABLE holds (id INTEGER PRIMARY KEY, process INTEGER REFERENCES processes, lock TEXT, address INTEGER,
    holder_pid INTEGER, holder_tid INTEGER, holder_state TEXT, since_ns INTEGER,
    stack INTEGER REFERENCES stacks);
CREATE TABLE lock_orders (process INTEGER REFERENCES processes, tid INTEGER, held TEXT, taken TEXT,
    held_stack INTEGER REFERENCES stacks, taken_stack INTEGER REFERENCES stacks);
CREATE TABLE contention (process INTEGER REFERENCES processes, lock TEXT, waits INTEGER, waited_ns INTEGER,
    longest_ns INTEGER, stack INTEGER REFERENCES stacks);
CREATE TABLE devices (id INTEGER PRIMARY KEY, host TEXT, uuid TEXT, name TEXT, capacity INTEGER);
CREATE TABLE sites (id INTEGER PRIMARY KEY, process INTEGER REFERENCES processes, resource TEXT,
    device INTEGER REFERENCES devices, live INTEGER, peak INTEGER, is_growing INTEGER,
    stack INTEGER REFERENCES stacks);
CREATE TABLE samples (site INTEGER REFERENCES sites, time_ns INTEGER, level INTEGER, low INTEGER,
    high INTEGER);
CREATE TABLE usage (process INTEGER REFERENCES processes, time_ns INTEGER, cpu_ns INTEGER, resident INTEGER,
    threads INTEGER, descriptors INTEGER);
CREATE TABLE calls (name TEXT, count INTEGER, errors INTEGER, elapsed_ns INTEGER);
CREATE TABLE findings (id INTEGER PRIMARY KEY, kind TEXT, severity TEXT, summary TEXT, advice TEXT);
CREATE TABLE parties (finding INTEGER REFERENCES findings, is_culprit INTEGER, role TEXT, pid INTEGER,
    tid INTEGER, bytes INTEGER, count INTEGER, stack INTEGER REFERENCES stacks);
CREATE TABLE blind_spots (description TEXT);
)";

const char* name_of(Ending::Kind kind) {
    switch (kind) {
        case Ending::Kind::running: return "running";
        case Ending::Kind::exited: return "exited";
        case Ending::Kind::killed: return "killed";
        case Ending::Kind::replaced: return "replaced";
        case Ending::Kind::unknown: break;
    }
    return "unknown";
}

const char* name_of(HolderState state) {
    return state == HolderState::exited                ? "exited"
           : state == HolderState::left_behind_by_fork ? "left behind by fork"
                                                       : "running";
}

template <class T>
Value only_if(bool condition, const T& value) {
    return condition ? Value(value) : Value();
}

class Tables {
public:
    Tables(Database& database, const Run& run) : database_(database), run_(run) {}

    void add_processes() {
        database_.insert("run", {run_.id, run_.began.time_since_epoch(), output::end_of(run_)});
        std::map<ProcessId, std::optional<int>> ranks;
        for (const Rank& rank : run_.ranks.all) {
            if (rank.process) ranks[*rank.process] = rank.number;
        }
        for (size_t i = 0; i < run_.processes.size(); ++i) {
            const Process& process = run_.processes[i];
            const Ending& ending = process.ending;
            const bool has_code = ending.kind == Ending::Kind::exited || ending.kind == Ending::Kind::killed;
            database_.insert("processes", {i, process.parent, process.host, process.pid, ranks[ProcessId(i)],
                                           process.command, process.started, ending.time,
                                           name_of(ending.kind), only_if(has_code, ending.code)});
            for (const Usage& usage : process.usage)
                database_.insert(
                    "usage", {i, usage.time, usage.cpu, usage.resident, usage.threads, usage.descriptors});
        }
        for (size_t i = 0; i < run_.threads.size(); ++i) {
            const Thread& thread = run_.threads[i];
            database_.insert("threads", {i, thread.process, thread.tid, thread.name, thread.creator,
                                         thread.created, thread.ended, id_of(thread.creation_stack)});
        }
    }

    void add_events(const std::vector<Event>& events) {
        output::Progress progress("Exporting events", events.size());
        for (const Event& event : events) {
            database_.insert(
                "events", {event.time, event.duration, event.stack.process, event.tid, event.call,
                           event.object, event.result,
                           only_if(event.detail == format::Detail::bytes, event.amount), id_of(event.stack)});
            progress.advance();
        }
        for (const output::WakeUp& wake : output::History(run_, events).wake_ups())
            database_.insert("wake_ups", {wake.from, wake.sent, wake.to, wake.received, wake.cause});
        for (const auto& [name, totals] : run_.calls)
            database_.insert("calls", {name, totals.count, totals.errors, totals.elapsed});
    }

    void add_waits() {
        const WaitGraph waits(run_);
        const auto index_of = [&](const Hold* hold) {
            return hold != nullptr ? Value(hold - run_.holds.data()) : Value();
        };
        for (size_t i = 0; i < run_.threads.size(); ++i) {
            const auto id = ThreadId(i);
            const Thread& thread = run_[id];
            if (thread.wait) {
                database_.insert("waits",
                                 {i, thread.wait->call, wording::wait(run_, thread), thread.wait->since,
                                  waits.is_deadlocked(id), id_of(thread.wait->lock.stack)});
            }
            const Hold* dead_end = waits.dead_end(id);
            if (dead_end != nullptr)
                database_.insert("wait_edges", {i, {}, index_of(dead_end), wording::wait(run_, thread)});
            for (const WaitGraph::Edge& edge : waits.edges(id)) {
                if (dead_end != nullptr && edge.hold == dead_end) continue;
                database_.insert("wait_edges", {i, edge.to, index_of(edge.hold),
                                                edge.dependency != nullptr ? edge.dependency->why
                                                                           : wording::wait(run_, thread)});
            }
        }
    }

    void add_locks() {
        for (size_t i = 0; i < run_.holds.size(); ++i) {
            const Hold& hold = run_.holds[i];
            database_.insert("holds",
                             {i, hold.process, wording::lock(run_, hold.lock), hold.lock.address, hold.pid,
                              hold.tid, name_of(hold.state), hold.since, id_of(hold.lock.stack)});
        }
        for (const OrderFact& fact : run_.order_facts) {
            for (const LockUse& held : fact.held) {
                database_.insert("lock_orders", {fact.process, fact.tid, wording::lock(run_, held),
                                                 wording::lock(run_, fact.taken), id_of(held.stack),
                                                 id_of(fact.taken.stack)});
            }
        }
        for (const Contention& totals : run_.contention) {
            database_.insert("contention",
                             {totals.lock.stack.process,
                              only_if(totals.lock.address != 0, wording::lock(run_, totals.lock)),
                              totals.waits, totals.waited, totals.longest, id_of(totals.lock.stack)});
        }
    }

    void add_resources() {
        for (size_t i = 0; i < run_.cards.size(); ++i) {
            const Card& card = run_.cards[i];
            database_.insert(
                "devices", {i, card.host, card.uuid, card.name, only_if(card.capacity != 0, card.capacity)});
        }
        const std::vector<Timeline> timelines = timelines_of(run_);
        for (size_t i = 0; i < timelines.size(); ++i) {
            const Site& site = timelines[i].site;
            database_.insert("sites", {i, site.stack.process, terms_for(site.resource).key,
                                       site.device ? Value(site.device->card) : Value(), site.live, site.peak,
                                       timelines[i].is_growing, id_of(site.stack)});
            for (const Sample& sample : site.samples)
                database_.insert("samples", {i, sample.time, sample.level, sample.low, sample.high});
        }
    }

    void add_findings(const Findings& findings) {
        for (size_t i = 0; i < findings.size(); ++i) {
            const Finding& finding = findings[i];
            database_.insert("findings", {i, finding.kind, output::name_of(finding.severity), finding.summary,
                                          finding.advice});
            for (const bool is_culprit : {true, false}) {
                for (const Party& party : is_culprit ? finding.culprits : finding.victims)
                    database_.insert("parties", {i, is_culprit, party.role, party.pid, party.tid, party.bytes,
                                                 party.count, id_of(party.stack)});
            }
        }
    }

private:
    // Stacks that read the same are one, so that grouping by stack works across processes.
    Value id_of(const Stack& stack) {
        if (stack.frames.empty()) return {};
        const auto [entry, is_new] = by_signature_.emplace(stack.signature(), by_signature_.size());
        if (!is_new) return entry->second;
        database_.insert("stacks", {entry->second, wording::place(stack)});
        for (size_t depth = 0; depth < stack.frames.size(); ++depth) {
            const Frame& frame = stack.frames[depth];
            database_.insert("frames", {entry->second, depth, frame.name(), frame.file,
                                        only_if(frame.line != 0, frame.line), frame.module, frame.is_python,
                                        frame.is_in_library()});
        }
        return entry->second;
    }

    Value id_of(StackRef stack) {
        const auto known = by_reference_.find(stack);
        return known != by_reference_.end() ? known->second : by_reference_[stack] = id_of(run_[stack]);
    }

    Database& database_;
    const Run& run_;
    std::map<std::string, size_t> by_signature_;
    std::map<StackRef, Value> by_reference_;
};

}  // namespace

void write_sqlite(const std::string& path, const Run& run, const Findings& findings,
                  const std::vector<Event>& events) {
    Database database(path);
    database.execute("BEGIN");
    database.execute(kSchema);
    Tables tables(database, run);
    tables.add_processes();
    tables.add_events(events);
    tables.add_waits();
    tables.add_locks();
    tables.add_resources();
    tables.add_findings(findings);
    for (const std::string& gap : output::blind_spots(run)) database.insert("blind_spots", {gap});
    database.execute("COMMIT");
}

}  // namespace gputrace::exports
