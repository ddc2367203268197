// The job waits for a result from a process that has died, also if a pool has replaced it since.
#include <fmt/format.h>

#include <algorithm>

#include "analyzer/diagnoses/hangs.h"
#include "analyzer/model/fork_server.h"
#include "analyzer/model/last_words.h"
#include "analyzer/model/lineage.h"
#include "analyzer/model/missed_workers.h"
#include "analyzer/model/pool_stacks.h"
#include "analyzer/model/stack_kinds.h"
#include "analyzer/model/wording.h"

namespace gputrace {
namespace {

using namespace std::chrono_literals;

bool waits_for_result(const Run& run, const MainLine& line, ThreadId id) {
    const Sighting& seen = *run[id].sighting;
    const bool goes_round = seen.activity == Activity::polling || seen.activity == Activity::spinning;
    return line.waits_without_holder(id) || waits_as_a_service_might(run, id) ||
           (is_seen_stuck(run[id]) &&
            (seen.awaited == Awaited::pipe_data || seen.awaited == Awaited::pipe_room)) ||
           (seen.is_lasting && goes_round && !seen.loop_is_bare && !line.is_link(id) &&
            seen.awaited != Awaited::outside);
}

void blame_death(const Evidence& evidence, const LastWords& words, Finding& finding) {
    const Run& run = evidence.run;
    const Process& dead = run[words.process];
    std::string cause;
    for (size_t i = 0; i < evidence.earlier.size(); ++i) {
        const Finding& other = evidence.earlier[i];
        const auto is_dead_one = [&](const Party& party) { return party.process == words.process; };
        if (other.held_back.value_or(other.severity) != Severity::error ||
            (std::ranges::none_of(other.culprits, is_dead_one) &&
             std::ranges::none_of(other.victims, is_dead_one)))
            continue;
        finding.retells.push_back(i);
        if (other.severity == Severity::error) finding.severity = Severity::error;
        cause += " " + other.summary;
        finding.advice = other.advice + " " + finding.advice;
        for (const Party& culprit : other.culprits) finding.blame(culprit);
        for (const Party& victim : other.victims) finding.add_victim(victim);
    }
    for (const Exception& exception : run.exceptions) {
        // A process outlives the exception of another thread.
        const bool is_beside_a_kill = dead.ending.kind == Ending::Kind::killed && exception.tid != dead.pid;
        if (exception.stack.process != words.process || is_beside_a_kill || !cause.empty()) continue;
        cause = " It raised " + wording::exception(run, exception);
        finding.blame(raising_party(run, exception, "raised it here"));
    }
    finding.summary += cause;
    if (cause.empty()) finding.blame(dying_party(run, words));
    if (was_killed_by_parent(words))
        finding.blame(party(run, words.killer_tid, "sent the signal here", words.killer_stack));
}

// Such as the threads and services that Ray or a metrics client brings along.
bool is_a_framework_s(const Run& run, const Thread& thread, ProcessId owner) {
    if (thread.process == owner) {
        const Stack& stack = run[stack_now(thread)];
        return thread.sighting && !is_busy(thread) && !has_own_frames(stack) && !serves_a_pool(stack);
    }
    const std::optional<ProcessId> child = child_leading_to(run, owner, thread.process);
    const auto is_fed_by_it = [&](const Thread& reader) {
        return reader.sighting && std::ranges::count(reader.sighting->peers, thread.process) != 0 &&
               serves_a_pool(run[stack_now(reader)]);
    };
    if (!child || is_busy(thread) || std::ranges::any_of(run.threads, is_fed_by_it)) return false;
    const std::optional<ThreadId> first = run[*child].main_thread;
    return !was_started_as_worker(run[run.last_image(*child)]) &&
           !(first && is_in_pool(run[run[*first].creation_stack], PoolPart::worker));
}

// That, or a chain of threading.Timer, each of which starts the next. None brings a pool a task that it has
// lost.
bool only_outsiders_act(const Run& run, const MainLine& line, ThreadId waiter, const LastWords& words) {
    const bool was_in_a_task = is_in_pool_task(run[words.stack]);
    const std::vector<ThreadId> chain = line.behind(waiter);
    return awaits_pool(run[stack_now(run[waiter])]) && std::ranges::all_of(line.actors(), [&](ThreadId id) {
               const Thread& thread = run[id];
               return id == waiter || std::ranges::count(chain, id) != 0 ||
                      (was_in_a_task && is_a_framework_s(run, thread, run[waiter].process)) ||
                      (thread.process == run[waiter].process && thread.created > run[waiter].wait->since &&
                       thread.creator && run[*thread.creator].created > run[waiter].wait->since &&
                       !serves_a_pool(run[thread.creation_stack]));
           });
}

// At a rendezvous, those who have come wait for its answer.
bool only_arrivals_act(const Run& run, const MainLine& line, ThreadId waiter) {
    return run[waiter].sighting->awaits_a_first_contact &&
           std::ranges::all_of(line.actors(), [&](ThreadId id) {
               return id == waiter || (run[id].process != run[waiter].process && is_seen_stuck(run[id]) &&
                                       run[id].sighting->system_call == "recv");
           });
}

// The deaths that the waiter could miss; or with none, the exits in its pool's tasks. A task that is still
// there is a better suspect than those.
std::vector<const LastWords*> missed_ends(const Run& run, const MainLine& line, ThreadId waiter) {
    std::vector<const LastWords*> missed;
    const auto add = [&](const std::vector<LastWords>& ends) {
        for (const LastWords& words : ends) {
            const bool loses_work =
                !run[words.process].ending.is_clean() || is_in_pool_task(run[words.stack]);
            if (loses_work && could_be_missed(run, line, words, waiter)) missed.push_back(&words);
        }
    };
    const auto is_in_a_task = [&](const Thread& thread) {
        return thread.sighting && is_in_pool_task(run[stack_now(thread)]);
    };
    add(run.watch.last_words);
    if (missed.empty() && awaits_pool(run[stack_now(run[waiter])]) &&
        std::ranges::none_of(run.threads, is_in_a_task))
        add(run.watch.exits_in_tasks);
    return missed;
}

const char* advice_for(const Run& run, const Process& dead) {
    if (dead.ending.is_clean())
        return "Return from the task. An exit ends the worker, and multiprocessing.Pool replaces a worker "
               "but not its task.";
    if (is_known_as_no_pool_s(run, dead))
        return "Find out why that worker ended. Wait with a timeout, and check that the workers live.";
    return "Find out why that worker ended. Wait with a timeout and check that the workers live, as "
           "concurrent.futures.ProcessPoolExecutor does: multiprocessing.Pool replaces a dead worker but "
           "not its task.";
}

Finding explain(const Evidence& evidence, ThreadId waiter, const std::string& wait, const LastWords& words,
                Severity severity) {
    const Process& dead = evidence.run[words.process];
    const bool may_be_unrelated = was_over_before_poll(evidence.run, dead, waiter);
    Finding finding{"worker-died",
                    may_be_unrelated ? Severity::warning : severity,
                    fmt::format("{}, but process {} {}{}", wording::capitalized(wait), dead.pid,
                                wording::ending(dead.ending),
                                may_be_unrelated ? " before that, and may have been meant to end the wait."
                                                 : ", and whatever it was working on will never arrive."),
                    may_be_unrelated ? "Check that program's exit status, and give the loop a deadline."
                                     : advice_for(evidence.run, dead),
                    {},
                    {}};
    blame_death(evidence, words, finding);
    add_victims(evidence.run, evidence.line, waiter, finding);
    return finding;
}

// Asking a Manager again and again passes for work. But its pool has lost a task and is idle, and nobody else
// is at work.
bool polls_for_lost_task(const Run& run, const MainLine& line, ThreadId waiter, const LastWords& words) {
    const Process& dead = run[words.process];
    if (!only_asks_a_manager(run, line, waiter) || employer_of(run, dead) != run[waiter].process ||
        !is_in_pool_task(run[words.stack]) || was_killed_by_parent(words) ||
        dead.ending.time > *run.watch.seen)
        return false;
    std::vector<ThreadId> workers = line.crews().children_of(run[waiter].process);
    std::erase_if(workers, [&](ThreadId id) {
        return run[id].sighting && !is_in_pool(run[run[id].sighting->stack], PoolPart::worker);
    });
    const auto is_idle = [&](ThreadId id) {
        return is_seen_stuck(run[id]) && !is_in_pool_task(run[run[id].sighting->stack]);
    };
    const auto replaces_it = [&](ThreadId id) {
        return run[run[id].process].started > dead.ending.time - 1s;
    };
    const auto is_older = [&](const Thread& thread) {
        return thread.process == run[waiter].process && thread.sighting &&
               thread.created < dead.ending.time &&
               is_in_pool(run[thread.sighting->stack], PoolPart::supervisor);
    };
    return std::ranges::all_of(workers, is_idle) && std::ranges::any_of(workers, replaces_it) &&
           std::ranges::any_of(run.threads, is_older);
}

}  // namespace

Findings find_dead_worker(const Evidence& evidence) {
    if (has_nothing_to_explain(evidence)) return {};
    const Run& run = evidence.run;
    if (run.watch.last_words.empty() && run.watch.exits_in_tasks.empty()) return {};
    const MainLine& line = evidence.line;
    for (const ThreadId waiter : line.threads()) {
        if (!waits_for_result(run, line, waiter)) continue;
        std::vector<const LastWords*> deaths = missed_ends(run, line, waiter);
        if (deaths.empty()) continue;
        // One death leads to others, so it is the first of the last burst that counts.
        const auto time_of = [&](const LastWords* words) { return run[words->process].ending.time; };
        std::ranges::sort(deaths, {}, time_of);
        const LastWords& words = **std::ranges::find_if(
            deaths, [&](const LastWords* death) { return time_of(death) > time_of(deaths.back()) - 10s; });
        const Process& dead = run[words.process];
        if (line.has_helper(waiter, {dead.main_thread.value_or(waiter)}) &&
            !only_outsiders_act(run, line, waiter, words) && !only_arrivals_act(run, line, waiter))
            continue;
        return {explain(evidence, waiter, tell_wait(run, waiter), words,
                        waits_as_a_service_might(run, waiter) ? Severity::warning : Severity::error)};
    }
    for (const ThreadId waiter : line.threads()) {
        for (const LastWords& words : run.watch.last_words) {
            if (!polls_for_lost_task(run, line, waiter, words)) continue;
            const std::string wait =
                fmt::format("{} in {} keeps asking a Manager while its pool is idle",
                            wording::thread(run, waiter), wording::place(run[run[waiter].sighting->stack]));
            return {explain(evidence, waiter, wait, words, Severity::warning)};
        }
    }
    return {};
}

}  // namespace gputrace
