// The lock-order graph, cut down to its cycles and to the locks that the user's own code nests.
#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "analyzer/model/lock_graph.h"
#include "analyzer/model/wording.h"
#include "analyzer/page/diagram.h"
#include "analyzer/page/sections.h"

namespace gputrace::page {
namespace {

constexpr size_t kMostArrows = 14;
constexpr size_t kMostExamined = 2000;  // each costs a stack's names

// Whether the user's code took it, rather than a library that this called.
bool is_users_own(const Run& run, const LockUse& lock) {
    const Stack& stack = run[lock.stack];
    const Frame* site = stack.call_site();
    if (site == nullptr || site->is_in_library() || lock.kind == LockKind::gil) return false;
    return std::all_of(stack.frames.data(), site, [&](const Frame& frame) {
        if (!site->is_python) return frame.module == site->module;
        return may_be_signal(lock.kind) && (!frame.is_python || frame.file.ends_with("/synchronize.py"));
    });
}

struct Choice {
    enum class Reason { blamed, cycle, own };
    Reason reason;
    const LockGraph::Edge* edge;
    const OrderStep* step;
};

std::vector<Choice> choose(const Subject& subject, const LockGraph& graph) {
    const Run& run = subject.run;
    std::vector<const LockGraph::Edge*> edges;
    for (const LockGraph::Edge& edge : graph.edges()) edges.push_back(&edge);
    std::stable_partition(edges.begin(), edges.end(),
                          [&](const auto* edge) { return graph.is_on_cycle(*edge); });
    edges.resize(std::min(edges.size(), kMostExamined));

    std::vector<Choice> chosen;
    for (const LockGraph::Edge* edge : edges) {
        const auto is_blamed = [&](const OrderStep& step) {
            return blames(subject.findings, run[step.fact->taken.stack]);
        };
        const OrderStep& first = edge->steps[0];
        const bool is_own = is_users_own(run, first.fact->taken) && is_users_own(run, *first.held);
        if (graph.is_on_cycle(*edge)) {
            const auto blamed = std::ranges::find_if(edge->steps, is_blamed);
            const bool is_found = blamed != edge->steps.end();
            chosen.push_back({is_found ? Choice::Reason::blamed : Choice::Reason::cycle, edge,
                              is_found ? &*blamed : &first});
        } else if (is_own) {
            chosen.push_back({Choice::Reason::own, edge, &first});
        }
    }
    std::ranges::stable_sort(chosen, {}, &Choice::reason);
    return chosen;
}

}  // namespace

Json lock_diagram(const Subject& subject) {
    const Run& run = subject.run;
    const LockGraph graph(run, subject.waits);
    if (graph.edges().empty()) return nullptr;

    Diagram diagram;
    std::map<size_t, size_t> boxes;
    const auto box_for = [&](size_t node, const LockUse& use, bool is_blamed) {
        const auto [entry, is_new] = boxes.emplace(node, diagram.boxes.size());
        if (is_new) {
            std::string name = use.address == 0 ? "several locks" : wording::lock(run, use);
            if (name.starts_with("the ")) name.erase(0, 4);
            diagram.boxes.push_back(
                {name, "", nullptr, Mark::none, is_blamed, {{"One place that takes it", &run[use.stack]}}});
        }
        return entry->second;
    };
    // Workers that run the same code have the same graph, and one of them shows it.
    std::map<std::string, ProcessId> shown_by;
    const std::vector<Choice> chosen = choose(subject, graph);
    for (const Choice& choice : chosen) {
        const OrderFact& fact = *choice.step->fact;
        const LockUse& held = *choice.step->held;
        const bool is_blamed = choice.reason == Choice::Reason::blamed;
        // Beside a cycle that matters, only what touches it.
        if (!is_blamed && chosen[0].reason == Choice::Reason::blamed) {
            const auto is_on_cycle = [&](size_t node) {
                return boxes.contains(node) && diagram.boxes[boxes[node]].is_on_cycle;
            };
            if (!is_on_cycle(choice.edge->from) && !is_on_cycle(choice.edge->to)) continue;
        }
        const std::string key = wording::place(run[held.stack]) + wording::place(run[fact.taken.stack]);
        if (shown_by.emplace(key, fact.process).first->second != fact.process && !fact.taken.id.is_shared())
            continue;
        if (diagram.arrows.size() == kMostArrows) break;
        const std::string who =
            fact.thread ? subject.cast.name(*fact.thread) : fmt::format("Thread {}", fact.tid);
        diagram.arrows.push_back(
            {box_for(choice.edge->from, held, is_blamed),
             box_for(choice.edge->to, fact.taken, is_blamed),
             wording::place(run[fact.taken.stack]),
             is_blamed,
             false,
             {{who + " asks for " + wording::lock_in_mode(run, fact.taken), &run[fact.taken.stack]},
              {"while it holds " + wording::lock_in_mode(run, held) + ", taken here", &run[held.stack]}}});
    }
    Json json = json_of(diagram, subject.stacks);
    json["omitted"] = graph.edges().size() - diagram.arrows.size();
    json["locks"] = graph.nodes().size();
    json["has_cycle"] = !chosen.empty() && chosen[0].reason != Choice::Reason::own;
    return json;
}

}  // namespace gputrace::page
