#include "analyzer/diagnoses/aftermath.h"

#include <algorithm>
#include <csignal>

#include "analyzer/diagnoses/hangs.h"
#include "analyzer/model/build_sightings.h"
#include "analyzer/model/fork_server.h"
#include "analyzer/model/stack_kinds.h"
#include "analyzer/model/wording.h"

namespace gputrace {
namespace {

using namespace std::chrono_literals;

// From a refusal to the end that it causes: unwinding, a message, perhaps exit handlers.
constexpr Time kSoon = 5s;
constexpr uint64_t kRetries = 3;
constexpr const char* kRefusedEverSince = "has been refused ever since";

bool speaks_of_a_limit(std::string text) {
    std::ranges::transform(text, text.begin(), [](unsigned char c) { return char(std::tolower(c)); });
    return std::ranges::any_of(
        std::initializer_list<const char*>{"memoryerror", "bad_alloc", "allocate", "out of memory",
                                           "not enough memory", "new thread", "temporarily unavailable",
                                           "open files", "ancdata", "space left", "shared memory",
                                           "resourceexhausted"},
        [&](const char* words) { return text.find(words) != std::string::npos; });
}

// Whether it later got some of the same after all. Levels at the failure are those of its last refusal.
bool got_more(const Run& run, const Exhaustion& exhaustion) {
    return exhaustion.limit && std::ranges::any_of(run.sites, [&](const Site& site) {
               return site.stack.process == exhaustion.process &&
                      counts_against(site.resource, *exhaustion.limit) &&
                      site.samples.back().time > exhaustion.time &&
                      (site.live_at_failure == 0 || site.live > site.live_at_failure);
           });
}

// Whether it failed in a function that was waiting for a refused call.
bool is_on_the_way(const Run& run, const Exhaustion& exhaustion, StackRef failure) {
    const Frame* place = run[failure].call_site();
    return place != nullptr && std::ranges::any_of(exhaustion.refusals, [&](const Refusal* refusal) {
               return std::ranges::count(run[refusal->stack].frames, place->name(), &Frame::name) != 0;
           });
}

// A compiler makes one call of several to abort, so its place can be another function's.
bool follows_at_once(const Exhaustion& exhaustion, const Crash& crash) {
    return !crash.last_calls.empty() && crash.exception.empty() && crash.message.empty() &&
           std::ranges::any_of(exhaustion.refusals, [&](const Refusal* refusal) {
               return refusal->tid == crash.tid && refusal->call == crash.last_calls.back() &&
                      crash.time - refusal->time < 500ms;
           });
}

bool has_caused(const Run& run, const Exhaustion& exhaustion, const Crash& crash) {
    if (crash.time < exhaustion.refusals[0]->time || crash.time - exhaustion.time > kSoon) return false;
    if (speaks_of_a_limit(crash.exception + crash.message)) return true;
    // Null or MAP_FAILED, and an offset.
    constexpr uint64_t kNear = 1 << 20;
    const bool has_used_failure = crash.signal == SIGSEGV && crash.address + kNear < 2 * kNear;
    return (has_used_failure || crash.signal == SIGABRT) && !got_more(run, exhaustion) &&
           (run[crash.stack].frames.empty() || is_on_the_way(run, exhaustion, crash.stack) ||
            follows_at_once(exhaustion, crash));
}

// With an exception of its own, and not one that a slip raises. Memory that a fallback then got is not on
// record.
bool gave_up_retrying(const Run& run, const Exhaustion& exhaustion, const Exception& exception) {
    constexpr std::string_view kSlips[] = {"AssertionError",    "AttributeError", "IndexError",
                                           "KeyError",          "NameError",      "TypeError",
                                           "UnboundLocalError", "ValueError",     "ZeroDivisionError"};
    return std::ranges::count(kSlips, exception.type) == 0 && !got_more(run, exhaustion) &&
           std::ranges::any_of(exhaustion.refusals, [&](const Refusal* refusal) {
               return refusal->request != format::Request::memory && refusal->count >= kRetries &&
                      refusal->tid == exception.tid && refusal->time < exception.time &&
                      exception.time - refusal->time < kSoon;
           });
}

// Up to the end, and no descriptor has come or gone for a stall. A job can make do with less of anything
// else.
bool keeps_retrying(const Run& run, const Exhaustion& exhaustion) {
    const Process& process = run[exhaustion.process];
    const Time stall = stall_threshold(process);
    const auto counts = [&](const Site& site) {
        return site.stack.process == exhaustion.process && counts_against(site.resource, *exhaustion.limit);
    };
    const auto has_moved = [&](const Site& site) {
        return counts(site) && site.samples.back().time > exhaustion.time - stall;
    };
    return exhaustion.limit == Limit::open_files && process.ending.kind != Ending::Kind::exited &&
           exhaustion.refusals.back()->count >= kRetries && process.ending.time - exhaustion.time < stall &&
           std::ranges::any_of(run.sites, counts) && std::ranges::none_of(run.sites, has_moved);
}

// One site has filled the table and given nothing back, so a server's requests fail one after another.
bool is_starved_by_one_site(const Run& run, const Exhaustion& exhaustion) {
    constexpr uint64_t kManyRefusals = 20;
    const auto has_filled_it = [&](const Site& site) {
        return site.stack.process == exhaustion.process && site.resource == Resource::descriptor &&
               fills_the_table(site, exhaustion) && site.acquired_count <= site.count_at_peak + kRetries &&
               exhaustion.time - site.last_rise > stall_threshold(run[exhaustion.process]);
    };
    return std::ranges::any_of(exhaustion.refusals,
                               [](const Refusal* one) { return one->count >= kManyRefusals; }) &&
           std::ranges::any_of(run.sites, has_filled_it);
}

// It has done without, and now sleeps or serves.
bool has_gone_on_to_idle(const Run& run, const Exhaustion& exhaustion) {
    const Refusal& refusal = *exhaustion.refusals.back();
    const std::optional<ThreadId> thread = run.thread_with(exhaustion.process, refusal.tid, refusal.time);
    return refusal.count < kRetries && thread && has_own_frames(run[stack_now(run[*thread])]) &&
           (awaits(run, *thread, Awaited::outside) ||
            (awaits(run, *thread, Awaited::time) && run[*thread].sighting->activity == Activity::blocked));
}

bool has_caused(const Run& run, const Exhaustion& exhaustion, const Exception& exception) {
    // The call that raised it can be one that no hook sees. Printing the traceback then meets the limit
    // again.
    const bool is_of_a_limit = speaks_of_a_limit(exception.words());
    if (exception.time + (is_of_a_limit ? 1s : 0s) < exhaustion.refusals[0]->time ||
        exception.time - exhaustion.time > 6 * kSoon)
        return false;
    if (exception.words().find("open files") != std::string::npos &&
        std::ranges::count(exhaustion.refusals, format::Request::descriptor, &Refusal::request) == 0)
        return false;
    // A worker hands its exception to its parent.
    const ProcessId raiser = exception.stack.process;
    if (raiser != exhaustion.process && raiser != employer_of(run, run[exhaustion.process])) return false;
    if (is_of_a_limit || (raiser == exhaustion.process && gave_up_retrying(run, exhaustion, exception)))
        return true;
    const Frame* place = run[exception.stack].call_site();
    const Frame* refused = run[exhaustion.refusals[0]->stack].call_site();
    return raiser == exhaustion.process && place != nullptr && refused != nullptr &&
           place->name() == refused->name() && exception.time - exhaustion.time < kSoon &&
           !got_more(run, exhaustion);
}

// The process can go on being refused for long after.
bool has_ended_a_thread(const Exhaustion& exhaustion, const Exception& exception) {
    return std::ranges::any_of(exhaustion.refusals, [&](const Refusal* refusal) {
        return refusal->tid == exception.tid && std::chrono::abs(exception.time - refusal->time) < kSoon;
    });
}

}  // namespace

Aftermath aftermath_of(const Run& run, const Exhaustion& exhaustion) {
    if (exhaustion.bus_error != nullptr) return {"crashed with SIGBUS", exhaustion.bus_error};
    if (exhaustion.kill != Exhaustion::Kill::none) return {"was killed"};
    const Process& process = run[exhaustion.process];
    bool has_other_cause = false;
    for (const Crash& crash : run.faults.crashes) {
        if (crash.stack.process != exhaustion.process) continue;
        if (has_caused(run, exhaustion, crash))
            return {"crashed with " + wording::signal(crash.signal), &crash};
        has_other_cause = true;
    }
    for (const Exception& exception : run.exceptions) {
        if (has_caused(run, exhaustion, exception) && !run[exception.stack.process].ending.is_clean())
            return {"raised " + exception.type, nullptr, &exception};
        if (exception.stack.process == exhaustion.process && exception.tid != process.pid &&
            speaks_of_a_limit(exception.words()) && has_ended_a_thread(exhaustion, exception))
            return {"lost a thread to " + exception.type, nullptr, &exception};
        has_other_cause = has_other_cause ||
                          (exception.stack.process == exhaustion.process && exception.tid == process.pid);
    }
    if (!has_other_cause && is_starved_by_one_site(run, exhaustion)) return {kRefusedEverSince};
    if (has_other_cause || got_more(run, exhaustion)) return {};
    const Ending& ending = process.ending;
    const bool has_failed =
        ending.kind == Ending::Kind::exited
            ? ending.code != 0
            : ending.kind == Ending::Kind::killed && (ending.code == SIGABRT || ending.code == SIGSEGV);
    if (has_failed && ending.time - exhaustion.time < kSoon) return {wording::ending(ending)};
    if (keeps_retrying(run, exhaustion)) return {kRefusedEverSince};
    if (run.stall && exhaustion.time > run.stall->since - kSoon && !has_gone_on_to_idle(run, exhaustion))
        return {"made no more progress"};
    return {};
}

void begin_at_fatal_refusal(const Run& run, const Aftermath& aftermath, Exhaustion& exhaustion) {
    const auto begin_at = [&](const auto& failure) {
        std::vector<const Refusal*>& refusals = exhaustion.refusals;
        const Frame* place = run[failure.stack].call_site();
        const auto first_there = [&](bool by_line) {
            return std::ranges::find_if(refusals, [&](const Refusal* refusal) {
                const Frame* refused = run[refusal->stack].call_site();
                return refusal->tid == failure.tid && refusal->time <= failure.time && place != nullptr &&
                       refused != nullptr && refused->name() == place->name() &&
                       (!by_line || refused->line == place->line);
            });
        };
        const auto found = first_there(true) != refusals.end() ? first_there(true) : first_there(false);
        if (found == refusals.end()) return;
        const Refusal* fatal = *found;
        std::rotate(refusals.begin(), found, found + 1);
        std::erase_if(refusals, [&](const Refusal* other) {
            return other->tid == fatal->tid && other->time < fatal->time;
        });
    };
    if (aftermath.exception != nullptr) begin_at(*aftermath.exception);
    if (aftermath.crash != nullptr) begin_at(*aftermath.crash);
}

}  // namespace gputrace
