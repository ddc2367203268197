// The job waits for a result from a process that has died, also if a pool has replaced it since.
#include <fmt/format.h>

#include <algorithm>

#include "analyzer/diagnoses/hangs.h"
#include "analyzer/model/last_words.h"
#include "analyzer/model/wording.h"

namespace gputrace {
namespace {

using namespace std::chrono_literals;

// Its own threads keep the connections, so nothing says who is at the other end.
bool waits_in_zeromq(const Run& run, ThreadId id) {
    const Sighting& seen = *run[id].sighting;
    return seen.is_lasting && seen.activity == Activity::blocked && !seen.is_timed &&
           has_function(run[seen.stack],
                        {"zmq_msg_recv", "zmq_recv", "zmq_msg_send", "zmq_send", "zmq_poll"});
}

bool waits_for_result(const Run& run, const MainLine& line, ThreadId id) {
    const Sighting& seen = *run[id].sighting;
    const bool goes_round = seen.activity == Activity::polling || seen.activity == Activity::spinning;
    return line.waits_without_holder(id) || waits_in_zeromq(run, id) ||
           (is_seen_stuck(run[id]) &&
            (seen.awaited == Awaited::pipe_data || seen.awaited == Awaited::pipe_room)) ||
           (seen.is_lasting && goes_round && !seen.loop_is_bare && !line.is_link(id) &&
            seen.awaited != Awaited::outside);
}

// A helper program that fails, or a worker that is told to end, is an everyday thing.
bool could_be_missed(const Run& run, const LastWords& words, ThreadId waiter) {
    const Process& dead = run[words.process];
    if (dead.ending.time > *run.watch.seen) return false;
    const Thread& thread = run[waiter];
    const ProcessId parent = run.last_image(*dead.parent);
    const bool is_kin =
        parent == thread.process ||
        (run[thread.process].parent && run.last_image(*run[thread.process].parent) == parent) ||
        (run[parent].parent && run.last_image(*run[parent].parent) == thread.process);
    const bool is_worker = dead.is_forked || dead.command.find("multiprocessing") != std::string::npos ||
                           dead.command.substr(0, dead.command.find(' ')) ==
                               run[thread.process].command.substr(0, run[thread.process].command.find(' '));
    // An idle service waits there too, and knows the end of any helper that it has waited for.
    if (waits_in_zeromq(run, waiter) && (!is_worker || dead.reaped.value_or(Time::max()) < *run.watch.seen))
        return false;
    // Setting an event waits for each process that sleeps on it to wake.
    const bool wakes_sleepers = std::ranges::any_of(run[stack_now(thread)].frames, [](const Frame& frame) {
        return frame.function == "notify" && frame.file.ends_with("/multiprocessing/synchronize.py");
    });
    const bool is_recent = dead.ending.time > thread.sighting->since - 10s;
    return is_kin && (wakes_sleepers || !was_dismissed(run, words)) &&
           (dead.ending.kind == Ending::Kind::killed ? is_worker || is_recent : is_worker && is_recent);
}

void blame_death(const Evidence& evidence, const LastWords& words, Finding& finding) {
    const Run& run = evidence.run;
    std::string cause;
    for (size_t i = 0; i < evidence.earlier.size(); ++i) {
        const Finding& other = evidence.earlier[i];
        const auto is_dead_one = [&](const Party& party) { return party.process == words.process; };
        if (other.severity != Severity::error || (std::ranges::none_of(other.culprits, is_dead_one) &&
                                                  std::ranges::none_of(other.victims, is_dead_one)))
            continue;
        finding.retells.push_back(i);
        cause += " " + other.summary;
        finding.advice = other.advice + " " + finding.advice;
        for (const Party& culprit : other.culprits) finding.blame(culprit);
        for (const Party& victim : other.victims) finding.add_victim(victim);
    }
    for (const Exception& exception : run.exceptions) {
        if (exception.stack.process != words.process || !cause.empty()) continue;
        cause = " It raised " + wording::exception(run, exception);
        finding.blame(party(run, exception.tid, "raised it here", exception.stack));
    }
    finding.summary += cause;
    if (cause.empty()) finding.blame(dying_party(run, words));
    if (was_killed_by_parent(words))
        finding.blame(party(run, words.killer_tid, "sent the signal here", words.killer_stack));
}

}  // namespace

Findings find_dead_worker(const Evidence& evidence) {
    if (has_nothing_to_explain(evidence)) return {};
    const Run& run = evidence.run;
    if (run.watch.last_words.empty()) return {};
    const MainLine& line = evidence.line;
    for (const ThreadId waiter : line.threads()) {
        if (!waits_for_result(run, line, waiter)) continue;
        std::vector<const LastWords*> deaths;
        for (const LastWords& words : run.watch.last_words) {
            if (could_be_missed(run, words, waiter)) deaths.push_back(&words);
        }
        if (deaths.empty()) continue;
        // One death leads to others, so it is the first of the last burst that counts.
        const auto time_of = [&](const LastWords* words) { return run[words->process].ending.time; };
        std::ranges::sort(deaths, {}, time_of);
        const LastWords& words = **std::ranges::find_if(
            deaths, [&](const LastWords* death) { return time_of(death) > time_of(deaths.back()) - 10s; });
        const Process& dead = run[words.process];
        if (line.has_helper(waiter, {dead.main_thread.value_or(waiter)})) continue;
        Finding finding{
            "worker-died",
            waits_in_zeromq(run, waiter) ? Severity::warning : Severity::error,
            fmt::format("{}, but process {} {}, and whatever it was working on will never arrive.",
                        wording::capitalized(tell_wait(run, waiter)), dead.pid, wording::ending(dead.ending)),
            "Find out why that worker ended. Wait with a timeout and check that the workers live, as "
            "concurrent.futures.ProcessPoolExecutor does: multiprocessing.Pool replaces a dead worker but "
            "not its task.",
            {},
            {}};
        blame_death(evidence, words, finding);
        add_victims(run, line, waiter, finding);
        return {finding};
    }
    return {};
}

}  // namespace gputrace
