// The wait graph around the verdict. A cause need not be a thread that still exists, so what the recorded
// waits leave unconnected is joined up from the findings' victims and culprits.
#include <fmt/format.h>

#include <algorithm>
#include <set>
#include <utility>

#include "analyzer/diagnoses/diagnoses.h"
#include "analyzer/model/wording.h"
#include "analyzer/page/diagram.h"
#include "analyzer/page/sections.h"

namespace gputrace::page {
namespace {

using Box = Diagram::Box;
using Arrow = Diagram::Arrow;

constexpr size_t kMostBoxes = 24;
constexpr size_t kMostArrows = 48;

class WaitDiagram {
public:
    explicit WaitDiagram(const Subject& subject)
        : run_(subject.run), waits_(subject.waits), cast_(subject.cast) {
        for (const std::vector<ThreadId>& members : waits_.deadlocks()) {
            for (size_t i = 0; i < members.size(); ++i) seats_[members[i]] = i;
        }
        for (const Finding* finding : cast_.leading()) add(*finding);
        if (!is_alarming(subject.findings)) add_all_waits();
        merge_alike();
    }

    // Without the boxes that nothing connects, or that are too far from the cause.
    Json json(StackTable& stacks) const {
        const std::vector<size_t> order = nearest_to_cause();
        Diagram shown;
        std::map<size_t, size_t> places;
        // In the order of their making, which has the victims first: dot then puts those at the top.
        for (const size_t box : std::set(order.begin(), order.begin() + std::min(order.size(), kMostBoxes))) {
            places[box] = shown.boxes.size();
            shown.boxes.push_back(boxes_[box]);
        }
        size_t omitted = 0;
        for (Arrow arrow : arrows_) {
            if (!places.contains(arrow.from) || !places.contains(arrow.to) ||
                shown.arrows.size() == kMostArrows) {
                ++omitted;
                continue;
            }
            arrow.is_highlighted = is_on_way_to_cause(arrow);
            arrow.from = places[arrow.from];
            arrow.to = places[arrow.to];
            shown.arrows.push_back(std::move(arrow));
        }
        if (shown.arrows.empty()) return nullptr;
        Json json = json_of(shown, stacks);
        json["omitted"] = omitted;
        return json;
    }

private:
    size_t add_box(Box box, std::string likeness) {
        boxes_.push_back(std::move(box));
        likenesses_.push_back(std::move(likeness));
        successors_.emplace_back();
        return boxes_.size() - 1;
    }

    void add_arrow(Arrow arrow) {
        if (successors_[arrow.from].insert(arrow.to).second) arrows_.push_back(std::move(arrow));
    }

    size_t box_for(ThreadId id) {
        if (const auto known = of_thread_.find(id); known != of_thread_.end()) return known->second;
        const Stack& stack = cast_.stack(id);
        Box box{cast_.name(id), cast_.state(id), &stack};
        box.is_on_cycle = waits_.is_deadlocked(id);
        box.exhibits = {{box.title + " " + box.detail, &stack}};
        // Its arrows say what it waits for.
        if (!waits_.edges(id).empty() || waits_.dead_end(id) != nullptr) box.detail.clear();
        // The members of one cycle stay apart, even if they run the same code.
        const std::string seat = seats_.contains(id) ? std::to_string(seats_.at(id)) : "";
        unexplored_.push_back(id);
        return of_thread_[id] = add_box(std::move(box), seat + " " + stack.signature());
    }

    size_t box_for(const Hold& hold) {
        if (const auto known = of_hold_.find(&hold); known != of_hold_.end()) return known->second;
        const std::string fate = hold.state == HolderState::left_behind_by_fork ? "was left behind by a fork"
                                 : hold.state == HolderState::exited
                                     ? "exited"
                                     : wording::ending(run_[hold.process].ending);
        const Stack& stack = run_[hold.lock.stack];
        Box box{wording::capitalized(wording::holder(run_, hold)), "took the lock here, and " + fate, &stack};
        box.exhibits = {{box.title + " " + box.detail, &stack}};
        return of_hold_[&hold] = add_box(std::move(box), "gone " + stack.signature());
    }

    void add_wait(ThreadId waiter, size_t to, const Hold* hold, const Dependency* dependency) {
        const std::string doing = dependency != nullptr ? dependency->why : cast_.state(waiter);
        Arrow arrow{of_thread_.at(waiter), to, doing};
        arrow.exhibits = {{cast_.name(waiter) + " " + doing, &cast_.stack(waiter)}};
        if (hold != nullptr) {
            arrow.label =
                fmt::format("waits for {}, held by", wording::lock_in_mode(run_, run_[waiter].wait->lock));
            arrow.exhibits.push_back({wording::capitalized(wording::holder(run_, *hold)) + " took it here",
                                      &run_[hold->lock.stack]});
            holders_.emplace(run_[hold->lock.stack].signature(), to);
        } else if (dependency == nullptr && run_[waiter].wait && run_[waiter].wait->kind == WaitKind::child) {
            arrow.label = "waits for the exit of";
        } else if (dependency == nullptr && run_[waiter].wait &&
                   run_[waiter].wait->kind == WaitKind::thread) {
            arrow.label = "waits to join";
        }
        add_arrow(std::move(arrow));
    }

    void explore() {
        while (!unexplored_.empty()) {
            const ThreadId waiter = unexplored_.back();
            unexplored_.pop_back();
            const Hold* dead_end = waits_.dead_end(waiter);
            if (dead_end != nullptr) add_wait(waiter, box_for(*dead_end), dead_end, nullptr);
            for (const WaitGraph::Edge& edge : waits_.edges(waiter)) {
                if (dead_end == nullptr || edge.hold != dead_end)
                    add_wait(waiter, box_for(edge.to), edge.hold, edge.dependency);
            }
        }
    }

    // The threads that are still where the party's stack says.
    std::vector<size_t> present_boxes(const Party& party) {
        std::vector<size_t> found;
        const std::string signature = party.stack.signature();
        for (const ThreadId id : cast_.threads_of(party)) {
            if (!party.bytes && !party.count && cast_.stack(id).signature() == signature)
                found.push_back(box_for(id));
        }
        explore();
        return found;
    }

    // Those; or else the holders whose acquisition it is; or else a box of its own.
    std::vector<size_t> boxes_for(const Party& party, Mark mark) {
        const std::string who = wording::capitalized(party.who);
        std::vector<size_t> found = present_boxes(party);
        const bool is_present = !found.empty();
        for (auto [entry, end] = holders_.equal_range(party.stack.signature()); !is_present && entry != end;
             ++entry)
            found.push_back(entry->second);
        if (found.empty()) {
            found.push_back(
                add_box({who, party.role, &party.stack}, "party " + std::to_string(boxes_.size())));
            // The name of a party of ranks has them all already.
            for (const int32_t tid : party.ranks.empty() ? party.other_tids : std::vector<int32_t>{})
                boxes_.back().alike.push_back(fmt::format("thread {}", tid));
        }
        // The diagnosis knows more about it than the model does.
        Box& first = boxes_[found[0]];
        const auto is_same = [&](const Exhibit& exhibit) {
            return exhibit.stack->signature() == party.stack.signature();
        };
        if (std::erase_if(first.exhibits, is_same) != 0 && !first.detail.empty()) first.detail = party.role;
        first.exhibits.insert(is_present ? first.exhibits.begin() : first.exhibits.end(),
                              {who + " " + party.role, &party.stack});
        for (const size_t box : found) boxes_[box].mark = std::max(boxes_[box].mark, mark);
        return found;
    }

    void infer(size_t from, size_t to, const char* label) {
        Arrow arrow{from, to, label, false, true, boxes_[from].exhibits};
        std::ranges::copy(boxes_[to].exhibits, std::back_inserter(arrow.exhibits));
        if (from != to) add_arrow(std::move(arrow));
    }

    // Nearest first, beginning with itself.
    std::vector<size_t> reachable_from(size_t start) const {
        std::vector<size_t> reached = {start};
        std::set<size_t> seen = {start};
        for (size_t i = 0; i < reached.size(); ++i) {
            for (const size_t next : successors_[reached[i]]) {
                if (seen.insert(next).second) reached.push_back(next);
            }
        }
        return reached;
    }

    void add(const Finding& finding) {
        if (finding.severity == Severity::note) return;
        // First, so that the holders are known when the culprits are looked for.
        for (size_t i = finding.victims.size(); i-- > 0;) present_boxes(finding.victims[i]);
        for (const Party& culprit : finding.culprits) present_boxes(culprit);
        std::vector<size_t> victims;
        std::vector<size_t> causes;  // one for each culprit
        std::set<size_t> all_causes;
        for (const Party& party : finding.victims)
            std::ranges::copy(boxes_for(party, Mark::victim), std::back_inserter(victims));
        for (const Party& party : finding.culprits) {
            const std::vector<size_t> found = boxes_for(party, Mark::cause);
            causes.push_back(found[0]);
            all_causes.insert(found.begin(), found.end());
        }
        if (causes.empty() || victims.empty()) return;

        const auto is_cause = [&](size_t box) { return all_causes.contains(box); };
        std::set<size_t> explained;
        size_t last_effect = victims[0];
        for (const size_t victim : victims) {
            std::vector<size_t> reached = reachable_from(victim);
            if (std::ranges::none_of(reached, is_cause)) {
                const auto is_victim = [&](size_t box) { return boxes_[box].mark == Mark::victim; };
                infer(*std::find_if(reached.rbegin(), reached.rend() - 1, is_victim), causes[0], "because");
                reached = reachable_from(victim);
            }
            if (explained.empty()) {
                const auto cause = std::ranges::find_if(reached, is_cause);
                last_effect = cause == reached.begin() ? victim : cause[-1];
            }
            explained.insert(reached.begin(), reached.end());
        }
        for (const size_t cause : causes) {
            if (!explained.contains(cause) && !boxes_[cause].is_on_cycle)
                further_causes_.emplace_back(last_effect, cause);
        }
    }

    // Those on a condition variable are idle.
    void add_all_waits() {
        for (size_t i = 0; i < run_.threads.size(); ++i) {
            const std::optional<Wait>& wait = run_.threads[i].wait;
            if (!waits_.edges(ThreadId(i)).empty() && (!wait || wait->kind != WaitKind::condition))
                box_for(ThreadId(i));
        }
        explore();
    }

    // Boxes become one if they look the same and lead to boxes that become one.
    void merge_alike() {
        std::vector<size_t> leaders(boxes_.size());
        for (size_t groups = 0;;) {
            std::map<std::tuple<size_t, Mark, std::string, std::set<size_t>>, size_t> firsts;
            std::vector<size_t> refined;
            for (size_t i = 0; i < boxes_.size(); ++i) {
                std::set<size_t> next;
                for (const size_t to : successors_[i]) next.insert(leaders[to]);
                refined.push_back(
                    firsts.emplace(std::tuple(leaders[i], boxes_[i].mark, likenesses_[i], next), i)
                        .first->second);
            }
            leaders = std::move(refined);
            if (std::exchange(groups, firsts.size()) == firsts.size()) break;
        }
        std::set<std::pair<size_t, std::string>> titles;
        for (size_t i = 0; i < boxes_.size(); ++i) {
            successors_[i].clear();
            // Each child of a fork has its own copy of one holder's hold.
            if (titles.emplace(leaders[i], boxes_[i].title).second && leaders[i] != i)
                boxes_[leaders[i]].alike.push_back(boxes_[i].title);
        }
        for (Arrow& arrow : std::exchange(arrows_, {})) {
            arrow.to = leaders[arrow.to];
            if (leaders[arrow.from] == arrow.from) add_arrow(std::move(arrow));
        }
        // Only now, or these would set one victim apart from its likes.
        for (const auto& [effect, cause] : further_causes_)
            infer(leaders[effect], leaders[cause], "and because");
    }

    std::vector<size_t> nearest_to_cause() const {
        std::vector<std::set<size_t>> neighbours(boxes_.size());
        for (const Arrow& arrow : arrows_) {
            neighbours[arrow.from].insert(arrow.to);
            neighbours[arrow.to].insert(arrow.from);
        }
        std::vector<size_t> order;
        std::set<size_t> seen;
        const auto visit = [&](size_t box) {
            if (!neighbours[box].empty() && seen.insert(box).second) order.push_back(box);
        };
        size_t next = 0;
        for (const Mark mark : {Mark::cause, Mark::victim, Mark::none}) {
            for (size_t box = 0; box < boxes_.size(); ++box) {
                if (boxes_[box].mark == mark) visit(box);
                for (; mark != Mark::cause && next < order.size(); ++next)
                    std::ranges::for_each(neighbours[order[next]], visit);
            }
        }
        return order;
    }

    // The cycle if there is one, and otherwise the whole chain.
    bool is_on_way_to_cause(const Arrow& arrow) const {
        const std::vector<size_t> reached = reachable_from(arrow.to);
        const auto any = [&](auto test) {
            return std::ranges::any_of(reached, [&](size_t box) { return test(boxes_[box]); });
        };
        if (any([](const Box& box) { return box.is_on_cycle; }))
            return std::ranges::count(reached, arrow.from) != 0;
        return any([](const Box& box) { return box.mark == Mark::cause; });
    }

    const Run& run_;
    const WaitGraph& waits_;
    const Cast& cast_;
    std::map<ThreadId, size_t> seats_;  // each thread's index in its deadlock
    std::vector<Box> boxes_;
    std::vector<std::string> likenesses_;
    std::vector<std::set<size_t>> successors_;
    std::vector<Arrow> arrows_;
    std::map<ThreadId, size_t> of_thread_;
    std::map<const Hold*, size_t> of_hold_;
    std::multimap<std::string, size_t> holders_;  // by the signature of the acquiring stack
    std::vector<ThreadId> unexplored_;
    std::vector<std::pair<size_t, size_t>>
        further_causes_;  // culprits that no wait leads to, by their effect
};

}  // namespace

Json wait_diagram(const Subject& subject) { return WaitDiagram(subject).json(subject.stacks); }

}  // namespace gputrace::page
