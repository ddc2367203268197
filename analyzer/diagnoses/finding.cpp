#include "analyzer/diagnoses/finding.h"

#include <algorithm>
#include <functional>

#include "analyzer/model/doings.h"
#include "analyzer/model/wording.h"

namespace gputrace {
namespace {

bool same_place(const Frame& a, const Frame& b) {
    return a.function == b.function && a.file == b.file && a.line == b.line &&
           (a.line != 0 || (a.module == b.module && a.offset == b.offset));
}

bool same_stack(const Party& a, const Party& b) {
    return !a.stack.frames.empty() && std::ranges::equal(a.stack.frames, b.stack.frames, same_place);
}

// A report folds the frames of libraries away. The role of one with an amount is about that amount alone.
bool read_alike(const Party& a, const Party& b) {
    return same_stack(a, b) ||
           (a.role == b.role && !a.count && !a.bytes && have_same_own_frames(a.stack, b.stack));
}

bool merge_into_any(std::vector<Party>& parties, const Party& party) {
    const auto same =
        std::ranges::find_if(parties, [&](const Party& other) { return read_alike(party, other); });
    if (same == parties.end()) return false;
    std::vector<int32_t>& tids = same->other_tids;
    tids.push_back(party.tid);
    tids.insert(tids.end(), party.other_tids.begin(), party.other_tids.end());
    std::ranges::sort(tids);
    tids.erase(std::unique(tids.begin(), tids.end()), tids.end());
    std::erase(tids, same->tid);
    if (same->bytes && party.bytes) *same->bytes += *party.bytes;
    if (same->count && party.count) *same->count += *party.count;
    return true;
}

}  // namespace

bool Finding::blame(Party party) {
    if (merge_into_any(culprits, party)) return true;
    if (culprits.size() == kMostCulprits) return false;
    culprits.push_back(std::move(party));
    return true;
}

void Finding::add_victim(Party party) {
    if (!merge_into_any(victims, party)) victims.push_back(std::move(party));
}

void Finding::blame_first(Party party) {
    culprits.insert(culprits.begin(), std::move(party));
    if (culprits.size() <= kMostCulprits) return;
    victims.insert(victims.begin(), std::move(culprits.back()));
    culprits.pop_back();
}

void Finding::add_sentence(const std::string& sentence) {
    wording::end_sentence(summary);
    summary += " " + wording::capitalized(sentence);
}

bool is_taken_on_the_way(const Stack& taking, const Stack& waiting) {
    const auto site = std::ranges::find_if_not(taking.frames, &Frame::is_in_library);
    if (site == taking.frames.end()) return false;
    const auto is_shown = [&](const Frame& frame) {
        return std::ranges::count(waiting.frames, frame.name(), &Frame::name) != 0;
    };
    return std::all_of(site, taking.frames.end(),
                       [&](const Frame& frame) { return frame.is_in_library() || is_shown(frame); });
}

bool have_one_call_site(const Stack& a, const Stack& b) {
    const Frame* first = a.call_site();
    const Frame* second = b.call_site();
    return first != nullptr && second != nullptr && first->name() == second->name() &&
           first->file == second->file && first->line == second->line;
}

bool have_same_own_frames(const Stack& a, const Stack& b) {
    const auto next_own = [](auto from, const Stack& stack) {
        return std::find_if_not(from, stack.frames.end(), std::mem_fn(&Frame::is_in_library));
    };
    auto first = next_own(a.frames.begin(), a);
    auto second = next_own(b.frames.begin(), b);
    while (first != a.frames.end() && second != b.frames.end() && same_place(*first, *second)) {
        first = next_own(first + 1, a);
        second = next_own(second + 1, b);
        if (first == a.frames.end() && second == b.frames.end()) return true;
    }
    return false;
}

bool blames(const Findings& findings, const Stack& stack) {
    return std::ranges::any_of(findings, [&](const Finding& finding) {
        return finding.severity != Severity::note &&
               std::ranges::any_of(finding.culprits, [&](const Party& culprit) {
                   return std::ranges::equal(culprit.stack.frames, stack.frames, same_place);
               });
    });
}

void add_or_merge(Findings& findings, Finding finding) {
    const auto same = std::ranges::find_if(findings, [&](const Finding& other) {
        return !finding.culprits.empty() && other.kind == finding.kind &&
               other.severity == finding.severity &&
               std::ranges::is_permutation(other.culprits, finding.culprits, same_stack);
    });
    if (same == findings.end()) return findings.push_back(std::move(finding));
    for (Party& culprit : finding.culprits) same->blame(std::move(culprit));
    for (Party& victim : finding.victims) same->add_victim(std::move(victim));
}

Party party(const Run& run, ThreadId thread, std::string role, StackRef stack) {
    return {std::move(role),
            wording::thread(run, thread),
            run[run[thread].process].pid,
            run[thread].tid,
            run[stack],
            {},
            {},
            {},
            run[thread].process};
}

Party party(const Run& run, int32_t tid, std::string role, StackRef stack, Time time) {
    if (const auto thread = run.thread_with(stack.process, tid, time))
        return party(run, *thread, std::move(role), stack);
    return {
        std::move(role), "thread " + std::to_string(tid), run[stack.process].pid, tid, run[stack], {}, {}, {},
        stack.process};
}

Party raising_party(const Run& run, const Exception& exception, std::string role) {
    return party(run, exception.tid, std::move(role), exception.stack, exception.time);
}

Party site_party(const Run& run, const Site& site, std::string role, uint64_t amount, uint64_t count) {
    const int32_t pid = run[site.stack.process].pid;
    return {std::move(role),
            "process " + std::to_string(pid),
            pid,
            pid,
            run[site.stack],
            {},
            is_measured_in_bytes(site.resource) ? std::optional(amount) : std::nullopt,
            count,
            site.stack.process};
}

Party forking_party(const Run& run, const Process& child) {
    const int32_t pid = child.parent ? run[*child.parent].pid : 0;
    const std::string who =
        (child.forking_tid == pid ? "main thread " : "thread ") + std::to_string(child.forking_tid);
    return {"forked here", who, pid, child.forking_tid, run[child.fork_stack], {}, {}, {}, child.parent};
}

Party relaying_party(const Run& run, const Exception& exception, std::string role) {
    Party worker = raising_party(run, exception, std::move(role));
    worker.who = "a worker of process " + std::to_string(worker.pid);
    worker.stack = exception.relayed->stack;
    return worker;
}

Party dying_party(const Run& run, const LastWords& words) {
    if (words.killer_tid != 0 && words.killer_stack.process == words.process)
        return party(run, words.killer_tid, "killed itself here", words.killer_stack);
    return party(run, words.tid, "was last seen here, and " + wording::ending(run[words.process].ending),
                 words.stack);
}

Party waiting_party(const Run& run, ThreadId thread) {
    return party(run, thread, wording::wait(run, run[thread]), stack_now(run[thread]));
}

Party holding_party(const Run& run, const Hold& hold, std::string role) {
    return {
        std::move(role),    wording::holder(run, hold), hold.pid, hold.tid, run[hold.lock.stack], {}, {}, {},
        hold.holder_process};
}

}  // namespace gputrace
