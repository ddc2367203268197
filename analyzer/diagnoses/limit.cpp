// A limit of the system's was met. The call that failed is only the last in line: what piled up is to blame.
#include <fmt/format.h>

#include <algorithm>
#include <span>

#include "analyzer/diagnoses/aftermath.h"
#include "analyzer/diagnoses/holdings.h"
#include "analyzer/model/stack_kinds.h"
#include "analyzer/model/wording.h"

namespace gputrace {
namespace {

using format::Request;

constexpr size_t kMostVictims = 3;

const char* how_to_raise(Limit limit) {
    switch (limit) {
        case Limit::address_space: return "raise the limit with `ulimit -v`";
        case Limit::data: return "raise the limit with `ulimit -d`";
        case Limit::open_files: return "raise the limit with `ulimit -n`";
        case Limit::user_processes: return "raise the limit with `ulimit -u`";
        case Limit::cgroup_pids: return "raise the limit (Docker's --pids-limit, systemd's TasksMax)";
        case Limit::cgroup_memory: return "ask for more memory (Docker's --memory, Slurm's --mem)";
        case Limit::shared_memory: return "enlarge it (Docker's --shm-size), or prefetch fewer batches";
        case Limit::system_memory: return "use a machine with more memory, or fewer workers";
        default: return "have the limit raised with sysctl";
    }
}

// "calloc of 48 MiB"
std::string request_of(const Refusal& refusal) {
    const bool has_size = refusal.request == Request::memory ||
                          (refusal.request == Request::shared_memory && refusal.bytes != 0);
    return refusal.call + (has_size ? " of " + wording::bytes(refusal.bytes) : "");
}

std::string what_happened(const Run& run, const Exhaustion& exhaustion) {
    const int32_t pid = run[exhaustion.process].pid;
    if (!exhaustion.limit)
        return fmt::format("Process {} was refused a call, under no limit that could be read", pid);
    const std::string limit = name_of_limit(*exhaustion.limit, exhaustion.readings, exhaustion.folder);
    if (exhaustion.kill == Exhaustion::Kill::none)
        return fmt::format("Process {} ran out of {} ({})", pid, what_runs_out(*exhaustion.limit), limit);
    return fmt::format("Process {} was {}killed by the OOM killer, out of memory at {}", pid,
                       exhaustion.kill == Exhaustion::Kill::probable ? "probably " : "", limit);
}

std::string role_of(const Run& run, const Share& share, Time time) {
    const std::string extent = extent_of(run, *share.site, share.amount, share.count, time);
    if (share.is_left_behind) return "had made " + extent + ", whose files may never have been unlinked";
    const bool has_stacks = share.site->resource == Resource::thread && share.weight > 2 * share.count;
    return fmt::format("{} {}{}", share.has_piled_up ? "had piled up" : "held", extent,
                       has_stacks ? fmt::format(", with {} of stack", wording::bytes(share.weight)) : "");
}

bool are_of_one_line(const Run& run, const Share& a, const Share& b) {
    return have_one_call_site(run[a.site->stack], run[b.site->stack]);
}

bool would_be_shown_alike(const Run& run, const Share& a, const Share& b) {
    return a.has_piled_up == b.has_piled_up && have_same_own_frames(run[a.site->stack], run[b.site->stack]);
}

// One call of a library's can open several descriptors, each from a stack of its own.
std::vector<Share> joined(const Run& run, const std::vector<Share>& shares,
                          bool (*belong_together)(const Run&, const Share&, const Share&)) {
    std::vector<Share> wholes;
    for (const Share& share : shares) {
        const Site& site = *share.site;
        const auto whole = std::ranges::find_if(wholes, [&](const Share& other) {
            return site.resource == Resource::descriptor && other.site->resource == site.resource &&
                   other.site->stack.process == site.stack.process && belong_together(run, other, share);
        });
        if (whole == wholes.end()) {
            wholes.push_back(share);
            continue;
        }
        whole->amount += share.amount;
        whole->count += share.count;
        whole->weight += share.weight;
    }
    return wholes;
}

// No release of anything would have made room for it.
bool is_too_large(const Exhaustion& exhaustion, const std::vector<Share>& shares) {
    if (exhaustion.refusals.empty() || !exhaustion.limit || !is_in_bytes(*exhaustion.limit)) return false;
    const format::Gauge& gauge = exhaustion.readings[*exhaustion.limit];
    const uint64_t wanted = exhaustion.refusals[0]->bytes;
    uint64_t blamed = 0;
    for (const Share& share : shares) blamed += share.weight;
    // What the timelines do not explain may have piled up unseen.
    return wanted > gauge.used / 2 && wanted / 2 > blamed &&
           wanted > gauge.limit - std::min(gauge.limit, gauge.used - std::min(gauge.used, blamed));
}

// The call that raised it was one that no hook sees, and the refusals come from printing its traceback.
bool was_raised_first(const Exhaustion& exhaustion, const Aftermath& aftermath) {
    return aftermath.exception != nullptr && !exhaustion.refusals.empty() &&
           aftermath.exception->time < exhaustion.refusals[0]->time;
}

bool is_from_printing(const Run& run, const Refusal& refusal, const Exception* exception) {
    return exception != nullptr && refusal.tid == exception->tid && refusal.time > exception->time &&
           !has_own_frames(run[refusal.stack]);
}

void add_victims(const Run& run, const Exhaustion& exhaustion, const Aftermath& aftermath, Finding& finding) {
    if (was_raised_first(exhaustion, aftermath)) {
        const Exception& exception = *aftermath.exception;
        return finding.add_victim(raising_party(run, exception, "raised " + exception.type));
    }
    for (const Refusal* refusal : exhaustion.refusals) {
        if (finding.victims.size() == kMostVictims) break;
        if (is_from_printing(run, *refusal, aftermath.exception)) continue;
        const std::string times = refusal->count > 1 ? fmt::format(", {} times", refusal->count) : "";
        finding.add_victim(party(
            run, refusal->tid, fmt::format("was refused {}{}", request_of(*refusal), times), refusal->stack));
    }
    const Crash* crash = aftermath.crash;
    // An abort for an exception has the refusal's stack over again.
    if (crash != nullptr && !crash->has(format::kTerminated))
        finding.add_victim(party(run, crash->tid, aftermath.consequence, crash->stack));
}

bool was_refused_to_arrow(const Run& run, const Exhaustion& exhaustion) {
    return exhaustion.limit && std::ranges::any_of(exhaustion.refusals, [&](const Refusal* refusal) {
               const std::vector<Frame>& frames = run[refusal->stack].frames;
               return refusal->call.starts_with("mmap") && !frames.empty() &&
                      native_library_of(frames[0]).starts_with("libarrow.");
           });
}

std::string last_in_line(const Run& run, const Exhaustion& exhaustion, const Aftermath& aftermath) {
    if (exhaustion.bus_error != nullptr)
        return fmt::format(" It then crashed with SIGBUS on touching a new page in {}.",
                           wording::place(run[exhaustion.bus_error->stack]));
    if (exhaustion.refusals.empty()) return "";
    const Exception* raised = aftermath.exception;
    if (raised != nullptr && raised->relayed && raised->stack.process != exhaustion.process)
        return fmt::format(" It raised {} in {}, which its parent passed on.", raised->relayed->type,
                           wording::place(raised->relayed->stack));
    if (was_raised_first(exhaustion, aftermath))
        return fmt::format(" It {} in {}.", aftermath.consequence,
                           wording::place(run[aftermath.exception->stack]));
    const Refusal& refusal = *exhaustion.refusals[0];
    return fmt::format(" It was refused {} in {}, and {}.", request_of(refusal),
                       wording::place(run[refusal.stack]),
                       aftermath.consequence.empty() ? "carried on" : aftermath.consequence);
}

Finding explain(const Evidence& evidence, const Exhaustion& exhaustion, const Aftermath& aftermath) {
    const Run& run = evidence.run;
    const Severity severity = aftermath.consequence.empty() ? Severity::note
                              : run.ending().is_clean()     ? Severity::warning
                                                            : Severity::error;
    Finding finding{exhaustion.kill != Exhaustion::Kill::none ? "oom-killed" : "limit-exhausted",
                    severity,
                    what_happened(run, exhaustion),
                    "Check the limits that the job's scheduler or container sets.",
                    {},
                    {}};
    if (exhaustion.limit) finding.advice = wording::capitalized(how_to_raise(*exhaustion.limit)) + ".";
    const std::optional<std::string> files = files_in_the_way(evidence, exhaustion);
    const std::vector<Share> shares = files ? std::vector<Share>() : shares_to_blame(evidence, exhaustion);
    if (files) {
        finding.summary += ": " + *files;
        finding.advice =
            fmt::format("Remove or move what is not needed there: `du -sh /dev/shm/*` lists it. Or {}.",
                        how_to_raise(Limit::shared_memory));
    } else if (is_too_large(exhaustion, shares)) {
        const Refusal& refusal = *exhaustion.refusals[0];
        finding.summary += fmt::format(": {} asked for {} at once, and the process {}.",
                                       wording::place(run[refusal.stack]), wording::bytes(refusal.bytes),
                                       aftermath.consequence.empty() ? "carried on" : aftermath.consequence);
        finding.advice = fmt::format("Check the size. If it is right, {}.", how_to_raise(*exhaustion.limit));
        finding.blame(party(run, refusal.tid, "was refused " + request_of(refusal), refusal.stack));
        if (aftermath.crash != nullptr)
            finding.add_victim(
                party(run, aftermath.crash->tid, aftermath.consequence, aftermath.crash->stack));
        return finding;
    }
    for (const Share& share : joined(run, shares, would_be_shown_alike))
        finding.blame(
            holder_party(run, *share.site, role_of(run, share, exhaustion.time), share.amount, share.count));
    if (!shares.empty()) {
        const Site& site = *shares[0].site;
        finding.summary +=
            fmt::format(": {}{} {}", wording::place_past_helpers(run, site.stack),
                        site.stack.process != exhaustion.process
                            ? fmt::format(" in process {}", run[site.stack.process].pid)
                            : "",
                        role_of(run, joined(run, shares, are_of_one_line)[0], exhaustion.time));
        if (shares[0].has_piled_up)
            finding.advice = fmt::format("{} If the job needs them all, {}.", leak_advice(run, site),
                                         how_to_raise(*exhaustion.limit));
    }
    if (may_be_arenas(run, exhaustion, shares))
        finding.advice +=
            " malloc also reserves up to 64 MiB of addresses for each thread; MALLOC_ARENA_MAX=2 limits "
            "that.";
    if (shares.empty() && lacks_heap(run, exhaustion)) {
        finding.advice = fmt::format(
            "Run it again with GPUTRACE_HEAP=1, which names the line that filled the memory. Or {}.",
            how_to_raise(*exhaustion.limit));
    }
    if (shares.empty() && was_refused_to_arrow(run, exhaustion)) {
        finding.advice = fmt::format(
            "pyarrow's own allocator hides what holds its memory. Run it again with "
            "ARROW_DEFAULT_MEMORY_POOL=system and GPUTRACE_HEAP=1. Or {}.",
            how_to_raise(*exhaustion.limit));
    }
    finding.summary += "." + last_in_line(run, exhaustion, aftermath);
    add_victims(run, exhaustion, aftermath, finding);
    return finding;
}

// Processes that meet one limit have the same sites to blame, whose amounts must not be added up again.
bool add_to_earlier(Findings& findings, const Finding& finding) {
    const auto same = std::ranges::find_if(findings, [&](const Finding& other) {
        return other.kind == finding.kind && other.severity == finding.severity && !other.culprits.empty() &&
               !finding.culprits.empty() &&
               other.culprits[0].stack.signature() == finding.culprits[0].stack.signature();
    });
    if (same == findings.end()) return false;
    for (const Party& victim : finding.victims) same->add_victim(victim);
    return true;
}

}  // namespace

Findings find_exhausted_limits(const Evidence& evidence) {
    Findings findings;
    for (Exhaustion& exhaustion : exhaustions_of(evidence.run)) {
        const Aftermath aftermath = aftermath_of(evidence.run, exhaustion);
        // Runtimes probe for addresses, and expect to be refused.
        if (!exhaustion.limit && aftermath.consequence.empty()) continue;
        begin_at_fatal_refusal(evidence.run, aftermath, exhaustion);
        Finding finding = explain(evidence, exhaustion, aftermath);
        if (!add_to_earlier(findings, finding)) findings.push_back(std::move(finding));
    }
    return findings;
}

}  // namespace gputrace
