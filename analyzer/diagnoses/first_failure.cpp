// One process of a job fails, and the others echo it: its peers lose their connections, and its launcher
// raises an exception of its own. This runs after the diagnoses of ranks that wait, and finds the first.
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <csignal>

#include "analyzer/diagnoses/rank_findings.h"
#include "analyzer/model/wording.h"

namespace gputrace {
namespace {

using namespace std::chrono_literals;

constexpr Time kTeardown = 60s;

bool was_told_to_stop(const Ending& ending) {
    const int number = ending.kind == Ending::Kind::killed ? ending.code : ending.code - 128;
    return number == SIGTERM || number == SIGINT || number == SIGHUP;
}

// A script that ends with `wait` or `| tee` succeeds whatever its ranks did.
bool may_hide_a_failure(const Process& process) {
    const std::string program = process.command.substr(0, process.command.find(' '));
    return std::ranges::count(std::array{"sh", "bash", "dash", "zsh"},
                              program.substr(program.rfind('/') + 1)) != 0;
}

// The job has gone on from that process's end, to another that failed.
bool was_tolerated(const Run& run, ProcessId id) {
    return std::ranges::any_of(run.processes, [&](const Process& later) {
        return later.started > run[id].ending.time && later.ending.is_over() && !later.replaced_by &&
               !later.ending.is_clean() && later.ending.code != SIGPIPE;
    });
}

// Of the exceptions that ended a process as the job failed, earliest first.
std::vector<const Exception*> fatal_exceptions(const Run& run) {
    const Ending& ending = run.ending();
    std::vector<const Exception*> fatal;
    for (const Exception& exception : run.exceptions) {
        const ProcessId process = exception.stack.process;
        const bool is_a_rank_s =
            std::ranges::count(run.ranks.all, std::optional(process), &Rank::process) != 0;
        const bool counts =
            is_a_rank_s ? !ending.is_clean() || may_hide_a_failure(run[run.root()]) : has_failed(ending);
        if (counts && !was_told_to_stop(ending) && exception.time > ending.time - kTeardown &&
            ended_its_process(run, exception) && !is_request_to_stop(exception) &&
            !was_tolerated(run, process))
            fatal.push_back(&exception);
    }
    std::ranges::stable_sort(fatal, {}, &Exception::time);
    return fatal;
}

// Makes an error of its note.
Finding promote(const Evidence& evidence, const Exception& exception) {
    Finding finding = explain_uncaught(evidence.run, exception, Severity::error);
    for (size_t i = 0; i < evidence.earlier.size(); ++i) {
        const Finding& note = evidence.earlier[i];
        if (note.kind != finding.kind || note.culprits.empty() ||
            note.culprits[0].stack.signature() != finding.culprits[0].stack.signature())
            continue;
        finding.culprits = note.culprits;
        finding.retells = {i};
    }
    return finding;
}

// The rank that ended with no exception, and unasked. One that failed comes before one that finished.
const Rank* first_to_leave(const Run& run, const std::vector<const Exception*>& fatal) {
    const Rank* first = nullptr;
    const auto order = [&](const Rank& rank) {
        return std::pair(run[*rank.process].ending.is_clean(), run[*rank.process].ending.time);
    };
    for (const Rank& rank : run.ranks.all) {
        const auto is_its_own = [&](const Exception* exception) {
            return exception->stack.process == rank.process;
        };
        if (!rank.process || !run[*rank.process].ending.is_over() ||
            was_told_to_stop(run[*rank.process].ending) || std::ranges::any_of(fatal, is_its_own))
            continue;
        if (first == nullptr || order(rank) < order(*first)) first = &rank;
    }
    return first;
}

Finding explain_departure(const Run& run, const Rank& rank, const std::vector<const Exception*>& echoes) {
    const Process& process = run[*rank.process];
    const std::string who = wording::ranks({rank.number}).name;
    Finding finding{
        "rank-absent",
        Severity::error,
        fmt::format("{} {}, and ", wording::capitalized(who), wording::ending(process.ending)),
        process.ending.is_clean()
            ? kUnevenRanksAdvice
            : "Read that rank's own log; the errors of the others are only its echo. SIGKILL from "
              "outside the job is usually a memory limit's.",
        {},
        {}};
    const auto words = std::ranges::find(run.watch.last_words, *rank.process, &LastWords::process);
    Party leaver = words != run.watch.last_words.end()
                       ? dying_party(run, *words)
                       : party(run, process.pid, wording::ending(process.ending), {*rank.process});
    leaver.who = fmt::format("{} (process {} on {})", who, process.pid, process.host);
    leaver.ranks = {rank.number};
    finding.blame(std::move(leaver));
    RankParties victims(run);
    std::vector<Peer> peers;
    for (const Exception* echo : echoes) {
        const auto other =
            std::ranges::find(run.ranks.all, std::optional(echo->stack.process), &Rank::process);
        if (other == run.ranks.all.end() || !other->thread) continue;
        victims.add(peers.emplace_back(Peer{other->number, *other->thread}), "lost the connection here",
                    echo->stack);
    }
    victims.pity_in(finding);
    finding.summary += peers.empty()
                           ? "its launcher then ended the job."
                           : fmt::format("{} lost the connection in {}.", wording::ranks(run, peers).name,
                                         wording::place(run[echoes[0]->stack]));
    return finding;
}

}  // namespace

Findings find_first_failure(const Evidence& evidence) {
    const Run& run = evidence.run;
    const Exception* own = exception_that_ended(run);
    if (is_alarming(evidence.earlier) || (own != nullptr && is_request_to_stop(*own))) return {};
    const std::vector<const Exception*> fatal = fatal_exceptions(run);
    std::vector<const Exception*> echoes;
    const Exception* launcher_s = nullptr;
    for (const Exception* exception : fatal) {
        if (tells_of_a_failed_child(*exception)) {
            if (launcher_s == nullptr) launcher_s = exception;
        } else if (tells_of_a_lost_rank(*exception)) {
            echoes.push_back(exception);
        } else {
            return {promote(evidence, *exception)};
        }
    }
    if (fatal.empty()) return {};
    const Rank* leaver = first_to_leave(run, fatal);
    if (leaver != nullptr && (!echoes.empty() || !run[*leaver->process].ending.is_clean()))
        return {explain_departure(run, *leaver, echoes)};
    // A scheduler's signal does not end all ranks at one instant.
    const bool was_stopped =
        launcher_s == nullptr && std::ranges::any_of(run.ranks.all, [&](const Rank& rank) {
            return rank.process && run[*rank.process].ending.is_over() &&
                   was_told_to_stop(run[*rank.process].ending);
        });
    if (was_stopped) return {};
    return {promote(evidence, echoes.empty() ? *launcher_s : *echoes[0])};
}

}  // namespace gputrace
