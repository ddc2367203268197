#include <algorithm>

#include "analyzer/model/wording.h"
#include "analyzer/output/json.h"
#include "analyzer/output/text.h"
#include "analyzer/output/views.h"

namespace gputrace::output {
namespace {

std::set<int32_t> profiler_s_pids(const Run& run) {
    std::set<int32_t> pids;
    for (const ProcessId process : run.profiling.processes) {
        if (!run[process].replaced_by) pids.insert(run[process].pid);
    }
    return pids;
}

Json profiler_of(const Run& run) {
    if (!run.profiling.is_present()) return {};
    std::vector<int32_t> tids;
    tids.reserve(run.profiling.threads.size());
    for (const ThreadId thread : run.profiling.threads) tids.push_back(run[thread].tid);
    return {{"name", run.profiling.name},
            {"calls", run.profiling.calls},
            {"pids", profiler_s_pids(run)},
            {"tids", tids}};
}

}  // namespace

void show_stats(std::ostream& stream, const Style& style, const Run& run) {
    if (style.json) {
        Json calls = Json::object();
        for (const auto& [name, totals] : run.calls) {
            calls[name] = {
                {"count", totals.count}, {"errors", totals.errors}, {"time_ns", totals.elapsed.count()}};
        }
        return write_document(stream, run,
                              {{"calls", calls},
                               {"overwritten_events", run.overwritten_events},
                               {"profiler", profiler_of(run)}});
    }
    std::vector<std::pair<std::string, CallTotals>> calls(run.calls.begin(), run.calls.end());
    std::ranges::stable_sort(calls, std::greater(), [](const auto& call) { return call.second.count; });
    std::vector<std::vector<std::string>> rows = {{"function", "calls", "errors", "time waited"}};
    for (const auto& [name, totals] : calls) {
        rows.push_back({name, std::to_string(totals.count), std::to_string(totals.errors),
                        totals.elapsed == Time{} ? "-" : wording::duration(totals.elapsed)});
    }
    Text text(stream, style.full);
    text.table("<>>>", rows);
    text.blank();
    text.line("Counts are for the whole run. Ring records overwritten: {}.{}", run.overwritten_events,
              blind_spots(run).empty() && std::ranges::none_of(run.losses, &Loss::count)
                  ? " Nothing else was lost."
                  : "");
    for (const Loss& loss : run.losses) {
        if (loss.count != 0 && loss.is_everyday) text.line("Forgotten: {}", describe(loss));
    }
    if (run.profiling.is_present()) {
        text.line("Left out as {}'s own: {}, {} and {}.", run.profiling.name,
                  wording::counted(run.profiling.calls, "call"),
                  wording::counted(run.profiling.threads.size(), "thread"),
                  wording::counted(profiler_s_pids(run).size(), "process"));
    }
    text.footer(run);
}

}  // namespace gputrace::output
