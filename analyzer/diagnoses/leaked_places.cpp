// A wait for a counting semaphore whose places were taken and never given back.
#include <fmt/format.h>

#include <algorithm>

#include "analyzer/diagnoses/hangs.h"
#include "analyzer/model/places.h"
#include "analyzer/model/wording.h"

namespace gputrace {
namespace {

Finding explain(const Run& run, ThreadId waiter, const std::vector<const Places*>& leaked) {
    uint64_t count = 0;
    std::vector<std::string> sites;
    Finding finding{"lock-leaked",
                    Severity::error,
                    "",
                    "Give the place back on every path out of that code, with a guard, `with` or `finally`. "
                    "Look for an early return, a `continue`, or an exception that a caller catches.",
                    {},
                    {}};
    for (const Places* places : leaked) {
        count += places->count;
        const std::string site = wording::place(run[places->stack]);
        if (std::ranges::count(sites, site) == 0) sites.push_back(site);
        finding.blame(keeping_party(run, *places));
    }
    finding.summary = fmt::format("{}. The semaphore has run out: {} taken in {} and never given back.",
                                  wording::capitalized(tell_wait(run, waiter)),
                                  wording::counted(count, "place") + (count == 1 ? " was" : " were"),
                                  wording::listed(sites));
    return finding;
}

}  // namespace

Party keeping_party(const Run& run, const Places& places) {
    constexpr const char* kRole = "took from the semaphore here, and has not given back";
    Party keeper = places.thread ? party(run, *places.thread, kRole, places.stack)
                                 : party(run, places.tid, kRole, places.stack);
    keeper.count = places.count;
    return keeper;
}

Findings find_leaked_places(const Evidence& evidence) {
    const Run& run = evidence.run;
    if (has_nothing_to_explain(evidence) || run.watch.places.empty()) return {};
    const MainLine& line = evidence.line;
    std::vector<ThreadId> waiters = line.threads();
    for (size_t i = 0; i < run.threads.size(); ++i) waiters.push_back(ThreadId(i));
    for (const ThreadId waiter : waiters) {
        const std::vector<const Places*> leaked = leaked_places(run, line, waiter);
        if (leaked.empty()) continue;
        Finding finding = explain(run, waiter, leaked);
        add_victims(run, line, waiter, finding);
        return {finding};
    }
    return {};
}

}  // namespace gputrace
