#include <algorithm>
#include <set>

#include "analyzer/model/contention.h"
#include "analyzer/model/lock_graph.h"
#include "analyzer/model/wording.h"
#include "analyzer/output/json.h"
#include "analyzer/output/text.h"
#include "analyzer/output/views.h"

namespace gputrace::output {
namespace {

using Edge = LockGraph::Edge;

class LocksView {
public:
    explicit LocksView(const Run& run)
        : run_(run), waits_(run), graph_(run, waits_), contended_(most_contended(run)) {
        for (const Edge& edge : graph_.edges()) edges_.push_back(&edge);
        std::stable_partition(edges_.begin(), edges_.end(),
                              [&](const Edge* edge) { return graph_.is_on_cycle(*edge); });
    }

    void write_text(Text& text) const {
        text.line("Lock order: {} and {}. A -> B means that B was taken while A was held.",
                  wording::counted(graph_.nodes().size(), "lock"), wording::counted(edges_.size(), "edge"));
        const size_t shown = text.shown(edges_.size(), 20);
        std::vector<std::vector<std::string>> rows;
        for (const Edge* edge : std::span(edges_).first(shown)) {
            rows.push_back({graph_.is_on_cycle(*edge) ? "cycle" : "", name_of(edge->from), "->",
                            name_of(edge->to), wording::place(run_[edge->steps[0].fact->taken.stack])});
        }
        text.table("<<<<<", rows);
        text.omitted(edges_.size() - shown, "edges");
        if (!edges_.empty() && graph_.is_on_cycle(*edges_[0]))
            text.line("`gputrace report` says which cycles can deadlock.");
        write_contention(text);
        write_waits(text);
        text.footer(run_);
    }

    void write_dot(std::ostream& stream) const {
        stream << "digraph locks {\n  rankdir=LR;\n  node [shape=box, style=rounded];\n";
        for (size_t node = 0; node < graph_.nodes().size(); ++node) {
            stream << fmt::format("  lock{} [label={}];\n", node, quoted(name_of(node)));
        }
        for (const Edge* edge : edges_) {
            stream << fmt::format("  lock{} -> lock{} [label={}{}];\n", edge->from, edge->to,
                                  quoted(wording::place(run_[edge->steps[0].fact->taken.stack])),
                                  graph_.is_on_cycle(*edge) ? ", color=red, penwidth=2" : "");
        }
        stream << "}\n";
    }

    Json json() const {
        Json locks = Json::array();
        for (const LockGraph::Node& node : graph_.nodes()) locks.push_back(json_of_lock(node.lock));
        Json edges = Json::array();
        for (const Edge* edge : edges_) {
            std::set<int32_t> tids;
            for (const OrderStep& step : edge->steps) tids.insert(step.fact->tid);
            edges.push_back({{"from", edge->from},
                             {"to", edge->to},
                             {"on_cycle", graph_.is_on_cycle(*edge)},
                             {"tids", tids},
                             {"held_at", json_of(run_[edge->steps[0].held->stack])},
                             {"taken_at", json_of(run_[edge->steps[0].fact->taken.stack])}});
        }
        Json contention = Json::array();
        for (const Contention& totals : contended_) {
            contention.push_back({{"lock", json_of_lock(totals.lock)},
                                  {"waits", totals.waits},
                                  {"waited_ns", totals.waited.count()},
                                  {"longest_ns", totals.longest.count()},
                                  {"stack", json_of(run_[totals.lock.stack])}});
        }
        Json waits = Json::array();
        for (const ThreadId id : waiters()) {
            Json holders = Json::array();
            for (const Hold* hold : waits_.holds_against(id)) {
                holders.push_back(
                    {{"pid", hold->pid}, {"tid", hold->tid}, {"stack", json_of(run_[hold->lock.stack])}});
            }
            const LockUse& lock = run_[id].wait->lock;
            waits.push_back({{"lock", json_of_lock(lock)},
                             {"tid", run_[id].tid},
                             {"stack", json_of(run_[lock.stack])},
                             {"holders", holders}});
        }
        return {{"locks", locks}, {"edges", edges}, {"contention", contention}, {"waits", waits}};
    }

private:
    // Graphviz reads backslash escapes and HTML entities in labels.
    static std::string quoted(const std::string& text) {
        std::string label = "\"";
        for (const char c : printable(text))
            label += c == '"' ? "\\\"" : c == '\\' ? "\\\\" : c == '&' ? "&amp;" : std::string(1, c);
        return label + '"';
    }

    std::string name_of(const LockUse& lock) const {
        const std::string name = lock.address == 0 ? "(several locks)" : wording::lock(run_, lock);
        const Process& process = run_[lock.stack.process];
        return process.parent && !lock.id.is_shared() ? fmt::format("{} in {}", name, process.pid) : name;
    }

    std::string name_of(size_t node) const { return name_of(graph_.nodes()[node].lock); }

    Json json_of_lock(const LockUse& lock) const {
        return {{"name", wording::lock_name(run_, lock)},
                {"kind", wording::lock_kind(lock.kind)},
                {"pid", run_[lock.stack.process].pid},
                {"address", json_address(lock.address)},
                {"shared", lock.id.is_shared()}};
    }

    // In a worker that the job went on without, as when it exits or its pool is terminated.
    bool was_left_waiting(ThreadId id) const {
        const Process& process = run_[run_[id].process];
        const bool has_ended_early = process.parent && process.ending.is_over() &&
                                     (process.ending.is_clean() || run_.ending().is_clean() ||
                                      process.ending.time < run_.ending().time - std::chrono::seconds(1));
        return has_ended_early && !run_[id].sighting && !waits_.is_deadlocked(id) &&
               waits_.dead_end(id) == nullptr;
    }

    std::vector<ThreadId> waiters() const {
        std::vector<ThreadId> found;
        for (size_t i = 0; i < run_.threads.size(); ++i) {
            const std::optional<Wait>& wait = run_.threads[i].wait;
            if (wait && wait->kind == WaitKind::lock && !was_left_waiting(ThreadId(i)) &&
                !waits_.holds_against(ThreadId(i)).empty())
                found.push_back(ThreadId(i));
        }
        return found;
    }

    void write_contention(Text& text) const {
        text.blank();
        if (contended_.empty()) return text.line("No finished wait for a lock.");
        text.line("Most contended, by time waited:");
        const size_t shown = text.shown(contended_.size(), 10);
        std::vector<std::vector<std::string>> rows = {{"waited", "waits", "longest", "lock", "mostly in"}};
        for (const Contention& totals : std::span(contended_).first(shown)) {
            rows.push_back({wording::duration(totals.waited), std::to_string(totals.waits),
                            wording::duration(totals.longest), name_of(totals.lock),
                            wording::place(run_[totals.lock.stack])});
        }
        text.table(">>><<", rows);
        text.omitted(contended_.size() - shown, "locks");
    }

    void write_waits(Text& text) const {
        const std::vector<ThreadId> waiting = waiters();
        if (waiting.empty()) return;
        text.blank();
        text.line("Still waiting at the end:");
        const size_t shown = text.shown(waiting.size(), 10);
        for (const ThreadId id : std::span(waiting).first(shown)) {
            const Hold& hold = *waits_.holds_against(id)[0];
            text.line("  {} {}, which {} took in {}", wording::thread(run_, id),
                      wording::wait(run_, run_[id]), wording::holder(run_, hold),
                      wording::place(run_[hold.lock.stack]));
        }
        text.omitted(waiting.size() - shown, "threads");
    }

    const Run& run_;
    WaitGraph waits_;
    LockGraph graph_;
    std::vector<Contention> contended_;
    std::vector<const Edge*> edges_;  // those on cycles first
};

}  // namespace

void show_locks(std::ostream& stream, const Style& style, const Run& run) {
    const LocksView view(run);
    Text text(stream, style.full);
    if (style.json) return write_document(stream, run, view.json());
    if (style.dot) return view.write_dot(stream);
    view.write_text(text);
}

}  // namespace gputrace::output
