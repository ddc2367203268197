// Counts by function, where a side is a profiler's file. Only what both sides record in full can disagree.
#include <algorithm>

#include "analyzer/compare/differences.h"

namespace gputrace::compare {
namespace {

using profiles::Coverage;
using Result = CountCheck::Result;

bool has_runtime_calls(const Side& side) {
    return std::ranges::any_of(
        side.calls, [](const auto& call) { return profiles::is_cuda_runtime_call(call.first.first); });
}

CountCheck check(const std::string& function, const Both<uint64_t>& counts, const Sides& sides) {
    CountCheck result{function, counts, counts[0] == counts[1] ? Result::equal : Result::different, ""};
    const auto excuse = [&](Result how, std::string why) {
        if (result.result == Result::different || how > result.result)
            result = {function, counts, how, std::move(why)};
    };
    if (result.result == Result::equal) return result;
    const bool is_one_tool = sides[0]->profile != nullptr && sides[1]->profile != nullptr &&
                             sides[0]->profile->tool == sides[1]->profile->tool;
    for (const size_t index : {0, 1}) {
        const profiles::Profile* profile = sides[index]->profile;
        const Side& other = *sides[1 - index];
        if (profile == nullptr) {
            if (counts[index] != 0 || function == "pthread_create" || function == "fork") continue;
            const bool may_be_static =
                profiles::is_cuda_runtime_call(function) && !has_runtime_calls(*sides[index]);
            excuse(Result::not_recorded, may_be_static ? "gputrace saw no runtime, which may be static"
                                                       : "gputrace may not hook it");
            continue;
        }
        const Coverage coverage = profile->coverage_of(function);
        if (coverage == Coverage::none)
            excuse(Result::not_recorded, profile->tool + " recorded nothing of this kind");
        // One tool leaves out the same calls of the driver each time, but which system calls are slow varies.
        if (coverage == Coverage::some && !(is_one_tool && profiles::is_cuda_driver_call(function)))
            excuse(Result::partly_recorded, profile->tool + " records only some");
        if (coverage == Coverage::all && other.profile != nullptr && !is_one_tool && counts[index] == 0)
            excuse(Result::not_recorded, profile->tool + " may skip it");
        if (coverage == Coverage::all && other.ending && other.ending->kind != Ending::Kind::exited &&
            counts[index] < counts[1 - index])
            excuse(Result::partly_recorded,
                   profile->tool + " loses the last calls of a job that does not exit");
    }
    return result;
}

}  // namespace

void check_counts(Differences& differences) {
    std::map<std::string, Both<CallTotals>> functions;
    for (const size_t side : {0, 1}) {
        for (const auto& [key, site] : differences.sides[side]->calls)
            add_to(functions[key.first][side], site.amount);
    }
    for (const auto& [function, totals] : functions) {
        const Result result =
            differences.checks
                .emplace_back(check(function, {totals[0].count, totals[1].count}, differences.sides))
                .result;
        if (result <= Result::different && profiles::Profile::knows_errors_of(function) &&
            totals[0].errors != totals[1].errors)
            differences.errors.push_back(
                {function, nullptr, {totals[0].errors, totals[1].errors}, Change::Unit::count, true});
    }
    std::ranges::stable_sort(differences.checks, {}, [](const CountCheck& one) {
        return std::pair(one.result != Result::different, one.result);
    });
}

}  // namespace gputrace::compare
