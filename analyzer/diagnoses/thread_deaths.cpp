#include "analyzer/diagnoses/thread_deaths.h"

#include <fmt/format.h>

#include <algorithm>

#include "analyzer/diagnoses/hangs.h"
#include "analyzer/model/stack_kinds.h"
#include "analyzer/model/wording.h"

namespace gputrace {

std::vector<ThreadDeath> thread_deaths(const Run& run, Time until) {
    std::vector<ThreadDeath> deaths;
    for (auto exception = run.exceptions.rbegin(); exception != run.exceptions.rend(); ++exception) {
        const auto raiser = std::ranges::find_if(
            run.threads, [&](const Thread& thread) { return was_raised_by(*exception, thread); });
        if (raiser != run.threads.end() && exception->time <= until)
            deaths.push_back({ThreadId(raiser - run.threads.begin()), &*exception});
    }
    return deaths;
}

Finding explain_thread_death(const Run& run, const ThreadDeath& death, const std::string& wait,
                             std::string_view tie) {
    const auto& [dead, exception] = death;
    Finding finding{
        "signaller-gone",
        Severity::error,
        fmt::format("{}, but {}{} died of {}", wording::capitalized(wait), wording::thread(run, dead), tie,
                    wording::exception(run, *exception)),
        "Fix the cause of the exception. Have the thread signal in a `finally`, and pass the exception "
        "on to whoever waits.",
        {},
        {}};
    finding.blame(party(run, dead, "raised it here", exception->stack));
    // Its target was a library's function.
    if (!has_own_frames(run[exception->stack]) && has_own_frames(run[run[dead].creation_stack]))
        finding.blame(creating_party(run, dead, "started that thread here"));
    return finding;
}

std::optional<Finding> explain_by_dead_thread(
    const Run& run, ThreadId waiter, const std::string& wait,
    const std::function<bool(const Run&, const ThreadDeath&)>& could_have_fed_it) {
    using namespace std::chrono_literals;
    for (const ThreadDeath& death : thread_deaths(run, *run.watch.seen)) {
        if (run[death.thread].process == run[waiter].process &&
            death.exception->time >= run[waiter].sighting->since - 10s && could_have_fed_it(run, death))
            return explain_thread_death(run, death, wait);
    }
    return std::nullopt;
}

}  // namespace gputrace
