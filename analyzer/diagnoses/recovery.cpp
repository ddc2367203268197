#include "analyzer/diagnoses/recovery.h"

#include <algorithm>
#include <csignal>

#include "analyzer/diagnoses/first_failure.h"
#include "analyzer/model/cuda_errors.h"
#include "analyzer/model/doings.h"
#include "analyzer/model/growth.h"
#include "analyzer/model/launches.h"

namespace gputrace {
namespace {

// So many allocations or launches are more than a clean-up.
constexpr uint64_t kWentOn = 16;

bool has_raised(const Failure& failure) { return failure.call.starts_with("c10::"); }

bool has_died(const Ending& ending) {
    return ending.kind == Ending::Kind::exited ? ending.code != 0
                                               : ending.is_over() && ending.code == SIGABRT;
}

bool has_failed_otherwise(const Run& run, const Failure& failure) {
    const Exception* fatal = exception_that_ended(run, failure.stack.process);
    return fatal != nullptr && fatal->time - failure.time > std::chrono::seconds(5) &&
           !tells_of_a_cuda_error(*fatal) && fatal->message.find("memory") == std::string::npos;
}

bool fails_after(const Run& run, ProcessId process, Time time) {
    const auto is_one = [&](const auto& failure) {
        return failure.stack.process == process && failure.time > time;
    };
    return std::ranges::any_of(run.failures, is_one) || std::ranges::any_of(run.failed_calls, is_one);
}

// Something else can explain why its process failed.
bool is_ended_by_another(const Run& run, const Failure& failure) {
    return fails_after(run, failure.stack.process, failure.time) || has_failed_otherwise(run, failure);
}

// The allocator emptied its cache and got what it wanted, or the program made do with less and went on.
bool has_recovered(const Run& run, const Failure& failure) {
    return failure.later_successes != 0 &&
           (failure.largest_later >= std::max<uint64_t>(failure.requested, 1) ||
            !has_died(run[failure.stack.process].ending) || failure.later_successes >= kWentOn ||
            has_failed_otherwise(run, failure));
}

bool is_steady(const Ledger& ledger) { return std::ranges::none_of(ledger.holders, &Holder::was_growing); }

// Whichever threads did the work: a server has one for each request. It is more than the rest of a step.
bool has_long_gone_on(const Run& run, const Failure& failure, Time until = Time::max()) {
    return launches_done_since(run, failure, until) >= format::kLaunchesKept / 2;
}

// As those do that use the memory which it did not get.
bool have_later_calls_failed(const Run& run, const Failure& failure) {
    const ProcessId process = failure.stack.process;
    const Failure* fault = next_sticky_error(run, failure);
    return (fault != nullptr && !has_long_gone_on(run, failure, fault->time)) ||
           std::ranges::any_of(run.failed_calls, [&](const FailedCall& failed) {
               return failed.stack.process == process && failed.time > failure.time &&
                      failed.result == cuda_errors::kInvalidArgument && !failed.has(format::kReleasing);
           });
}

bool has_asked_again(const Run& run, const Failure& failure) {
    return std::ranges::any_of(run.sites, [&](const Site& site) {
        return site.last_step > failure.step && is_where_it_failed(run, site, failure);
    });
}

// However many earlier ones were survived.
bool has_ended_its_thread(const Run& run, const Failure& failure) {
    const ProcessId process = failure.stack.process;
    const std::optional<ThreadId> thread = run.thread_with(process, failure.tid, failure.time);
    return thread && run[*thread].ended && !run[process].ending.is_clean() &&
           !has_launched_since(run, *thread, failure.time);
}

bool has_raised_out_of_its_thread(const Run& run, const Failure& failure) {
    return std::ranges::any_of(run.exceptions, [&](const Exception& exception) {
        return exception.stack.process == failure.stack.process && exception.tid == failure.tid &&
               exception.time >= failure.time;
    });
}

// The work may also be a last checkpoint, the rest of a queue, or a health check's.
bool have_others_gone_on(const Run& run, const Failure& failure) {
    const Ending& ending = run[failure.stack.process].ending;
    if (has_raised_out_of_its_thread(run, failure)) return false;
    if (has_died(ending)) return has_long_gone_on(run, failure) && is_ended_by_another(run, failure);
    if (run.stall) return has_long_gone_on(run, failure) && has_asked_again(run, failure);
    return has_long_gone_on(run, failure) ||
           (!ending.is_clean() && launches_done_since(run, failure) >= kWentOn &&
            has_asked_again(run, failure));
}

// It took what there was, or does without a workspace, and needs no allocation to show that it works.
bool has_done_without(const Run& run, const Failure& failure, const Ledger& ledger) {
    if (have_later_calls_failed(run, failure)) return false;
    const Ending& ending = run[failure.stack.process].ending;
    const auto counts = [&](const Launch& launch) { return launch.tid == failure.tid || ending.is_clean(); };
    const bool went_on =
        uint64_t(std::ranges::count_if(launches_between(run, failure.stack.process, failure.time), counts)) +
            (ending.is_clean() ? failure.later_memsets : 0) >=
        kWentOn;
    if (!is_steady(ledger))
        return (!has_died(ending) || (has_long_gone_on(run, failure) && is_ended_by_another(run, failure))) &&
               went_on && failure.survived == 0;
    if (have_others_gone_on(run, failure)) return true;
    return has_died(ending) ? went_on && has_asked_again(run, failure)
                            : went_on || (failure.survived >= kWentOn && !has_ended_its_thread(run, failure));
}

// One site asked for more until it was refused: it looked for the limit.
bool was_probing(const Run& run, const Failure& failure, const Ledger& ledger) {
    return run[failure.stack.process].ending.is_clean() && earlier_requests(run, failure) != nullptr &&
           is_steady(ledger);
}

// It has turned one down before and served on; or it filled a pool to the limit, and has used that.
bool awaits_next_request(const Run& run, const Failure& failure, const Ledger& ledger, const Sighting& seen) {
    const auto leaks = [&](const Holder& holder) {
        return holder.was_growing && has_grown_amid_work(run, *holder.site);
    };
    return seen.awaited == Awaited::outside && *run.watch.seen > failure.time &&
           std::ranges::none_of(ledger.holders, leaks) &&
           (failure.survived != 0 || launches_done_since(run, failure) != 0);
}

bool has_computed_since(const Process& process, Time time) {
    const auto first = std::ranges::upper_bound(process.usage, time, {}, &Usage::time);
    if (first == process.usage.end()) return false;
    const Time span = process.usage.back().time - first->time;
    return span > std::chrono::seconds(2) && process.usage.back().cpu - first->cpu > span / 10;
}

}  // namespace

const Failure* next_sticky_error(const Run& run, const Failure& failure) {
    for (const Failure* fault : failures_of_kind(run, FailureKind::sticky_error)) {
        if (fault->stack.process == failure.stack.process && fault->time > failure.time) return fault;
    }
    return nullptr;
}

bool has_got_over(const Run& run, const Failure& failure, const Ledger& ledger) {
    const auto keeps_it_full = [&](const Holder& holder) {
        return has_kept_it_full(run, *holder.site, failure);
    };
    // The allocator's own retries, which succeed, end in the driver's failure.
    if (has_raised(failure) && std::ranges::any_of(ledger.holders, keeps_it_full)) return false;
    return has_recovered(run, failure) || has_done_without(run, failure, ledger) ||
           was_probing(run, failure, ledger);
}

bool was_caught_for_good(const Run& run, const Failure& failure, const Ledger& ledger) {
    // Not a script that only prints it and leaves. One exception takes up to three failures, and Python a
    // while to exit.
    const Time rest = run[failure.stack.process].ending.time - failure.time;
    const bool goes_on = has_raised(failure) ? failure.count > 3 || rest > std::chrono::seconds(3)
                                             : ledger.total == 0 && rest > std::chrono::seconds(2) &&
                                                   !have_later_calls_failed(run, failure);
    return goes_on && !has_raised_out_of_its_thread(run, failure) && run.ending().is_clean() &&
           run[failure.stack.process].ending.is_clean() && is_steady(ledger);
}

bool has_turned_to_other_things(const Run& run, const Failure& failure, const Ledger& ledger) {
    const Process& process = run[failure.stack.process];
    const std::optional<ThreadId> id = run.thread_with(failure.stack.process, failure.tid, failure.time);
    const bool was_stopped = !process.ending.is_over() || was_told_to_stop(process.ending) ||
                             (process.ending.kind == Ending::Kind::killed && process.ending.code == SIGKILL);
    // A notebook catches PyTorch's exception too, and then waits for its user.
    if (!id || run[*id].ended || !was_stopped || (has_raised(failure) && failure.count <= 3) ||
        has_raised_out_of_its_thread(run, failure) || have_later_calls_failed(run, failure))
        return false;
    if (is_seen_stuck(run[*id])) return awaits_next_request(run, failure, ledger, *run[*id].sighting);
    return ledger.total == 0 && !run.stall && has_computed_since(process, failure.time);
}

bool is_long_past(const Run& run, const Failure& failure, const Ledger& ledger) {
    const Time later = failure.time + std::chrono::seconds(10);
    return is_steady(ledger) && has_long_gone_on(run, failure) &&
           !has_raised_out_of_its_thread(run, failure) && !have_later_calls_failed(run, failure) &&
           launches_between(run, failure.stack.process, later).size() >= kWentOn;
}

bool was_reset_for_good(const Run& run, const Failure& failure) {
    return launches_done_since(run, failure) >= kWentOn &&
           (!has_died(run[failure.stack.process].ending) || is_ended_by_another(run, failure));
}

bool was_one_attempt(const Run& run, const Failure& failure, const Ledger& ledger) {
    const Ending& ending = run[failure.stack.process].ending;
    const auto leaks = [&](const Holder& holder) {
        return holder.had_piled_up || (holder.was_growing && has_grown_amid_work(run, *holder.site));
    };
    const auto takes_over = [&](const Site& site) {
        const Process& other = run[site.stack.process];
        const Time later = ending.time + std::chrono::seconds(10);
        // A driver may run all its stages, and then fail because one did.
        const bool is_excused = !has_died(run.ending()) || was_told_to_stop(run.ending()) ||
                                fails_after(run, site.stack.process, later);
        const bool has_worked =
            (other.ending.is_clean() && run.ending().is_clean()) ||
            (is_excused && launches_between(run, site.stack.process, later).size() >= kWentOn);
        return site.resource == Resource::device_memory && site.first > ending.time && has_worked;
    };
    // A script goes on whatever its programs did.
    const std::optional<ProcessId> parent = run[failure.stack.process].parent;
    if (!ending.is_clean() && (!parent || is_shell(run[*parent]))) return false;
    return ending.is_over() && run.ranks.source.empty() && std::ranges::none_of(ledger.holders, leaks) &&
           std::ranges::any_of(run.sites, takes_over);
}

}  // namespace gputrace
