// CUDA calls and lock waits that kept the GIL, during which no other Python thread could run.
#include <fmt/format.h>

#include <algorithm>

#include "analyzer/diagnoses/diagnoses.h"
#include "analyzer/model/stack_kinds.h"
#include "analyzer/model/wording.h"

namespace gputrace {

Findings find_blocking_with_gil(const Evidence& evidence) {
    constexpr Time kWorthSaying = std::chrono::milliseconds(50);
    const Run& run = evidence.run;
    std::map<std::string, Contention> by_place;
    for (const Contention& part : run.contention) {
        if (part.lock.kind != LockKind::gil ||
            has_function(run[part.lock.stack], {"Py_Finalize", "ompi_mpi_finalize"}))
            continue;
        Contention& totals =
            by_place.try_emplace(wording::place(run[part.lock.stack]), Contention{part.lock}).first->second;
        totals.waits += part.waits;
        totals.waited = std::min(totals.waited + part.waited, Time::max() / 2);
    }
    std::vector<Contention> sites;
    for (const auto& [place, totals] : by_place) {
        if (totals.waited >= kWorthSaying) sites.push_back(totals);
    }
    if (sites.empty()) return {};
    std::ranges::stable_sort(sites, std::greater(), &Contention::waited);

    Finding finding{
        "blocked-holding-gil",
        Severity::note,
        fmt::format("{} blocked for {} while holding the GIL, which stops every other Python thread.",
                    wording::place(run[sites[0].lock.stack]), wording::duration(sites[0].waited)),
        "If other threads have work to do meanwhile, release the GIL around these calls.",
        {},
        {}};
    for (const Contention& site : sites) {
        const int32_t pid = run[site.lock.stack.process].pid;
        finding.blame({fmt::format("blocked here for {} in {}", wording::duration(site.waited),
                                   wording::counted(site.waits, "call")),
                       fmt::format("process {}", pid),
                       pid,
                       pid,
                       run[site.lock.stack],
                       {},
                       {},
                       {}});
    }
    return {finding};
}

}  // namespace gputrace
