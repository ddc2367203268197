// Slow, not stuck: the driver compiles PTX, or a stall has ended by itself.
#include <fmt/format.h>

#include <algorithm>
#include <filesystem>

#include "analyzer/diagnoses/bygones.h"
#include "analyzer/diagnoses/hangs.h"
#include "analyzer/model/launches.h"
#include "analyzer/model/wording.h"

namespace gputrace {
namespace {

std::string architecture(int number) { return fmt::format("sm_{}", number); }

// Machine code runs on later devices of its own major version only.
std::string why(const Compilation& compilation) {
    const int device = compilation.architecture;
    const std::vector<int>& code = compilation.machine_code;
    const std::string name = compilation.library.empty()
                                 ? "the code that is being loaded"
                                 : std::filesystem::path(compilation.library).filename().string();
    const std::string target = device != 0 ? "this GPU, which is " + architecture(device) : "this GPU";
    if (code.empty()) return fmt::format("{} has no machine code for {}", name, target);
    const std::string has = code.size() == 1 ? architecture(code[0])
                                             : fmt::format("{} to {}", architecture(std::ranges::min(code)),
                                                           architecture(std::ranges::max(code)));
    const bool fits =
        std::ranges::any_of(code, [&](int number) { return number / 10 == device / 10 && number <= device; });
    return fits ? fmt::format("{} has machine code for {}, but not all of it for {}", name, has, target)
                : fmt::format("{} has machine code for {}, and none for {}", name, has, target);
}

// Its thread stirred, as at a timeout, and is back where it was. What it waits for has been stuck throughout.
bool goes_on_still(const Evidence& evidence, const PastStall& stall) {
    const Run& run = evidence.run;
    const std::optional<Sighting>& now = run[stall.thread].sighting;
    const auto was_stuck_then = [&](ThreadId id) {
        return is_seen_stuck(run[id]) &&
               run[id].sighting->since < stall.since + (stall.until - stall.since) / 2 &&
               std::ranges::count(evidence.line.behind(id), stall.thread) != 0;
    };
    return run.stall && now && run[now->stack].signature() == run[stall.stack].signature() &&
           std::ranges::any_of(evidence.line.threads(), was_stuck_then);
}

Finding explain_fatal_stall(const Run& run, const PastStall& stall) {
    const Process& process = run[run[stall.thread].process];
    Finding finding{
        "stall-ended",
        Severity::warning,
        fmt::format("Process {} hung for {} in {}, and the job went on only when that process {}.",
                    process.pid, wording::duration(stall.until - stall.since),
                    wording::place(run[stall.stack]), wording::ending(process.ending)),
        "The monitor had found the cause. Unless another stall has followed, it is in the trace's "
        "verdict-*.txt.",
        {},
        {}};
    finding.blame(party(run, stall.thread, "hung here", stall.stack));
    return finding;
}

}  // namespace

Findings find_compilations(const Evidence& evidence) {
    const Run& run = evidence.run;
    Findings findings;
    std::set<std::string> libraries;
    for (auto compilation = run.watch.compilations.rbegin(); compilation != run.watch.compilations.rend();
         ++compilation) {
        if (!libraries.insert(compilation->library).second) continue;
        const ProcessId process = run[compilation->thread].process;
        const bool is_over = compilation->is_over || run[process].ending.kind == Ending::Kind::exited ||
                             has_launched_since(run, compilation->thread, compilation->seen);
        Finding& finding = findings.emplace_back(Finding{
            "ptx-compilation",
            Severity::warning,
            fmt::format("Slow, not stuck: the driver {} compiling PTX for at least {}, in {}, because {}.",
                        is_over ? "was" : "has been",
                        wording::duration(compilation->seen - compilation->since),
                        wording::place(run[compilation->stack]), why(*compilation)),
            "Use a build of that library for this GPU. Until then, keep what is compiled: set "
            "CUDA_CACHE_MAXSIZE=4294967296, put CUDA_CACHE_PATH on a disk that outlives the job, leave "
            "CUDA_CACHE_DISABLE unset, and set CUDA_MODULE_LOADING=LAZY.",
            {},
            {}});
        finding.blame(party(run, compilation->thread, "waits for the compiler here", compilation->stack));
        if (is_over) hold_back(finding);
    }
    return findings;
}

Findings describe_past_stalls(const Evidence& evidence) {
    const Run& run = evidence.run;
    std::vector<PastStall> stalls = run.watch.past_stalls;
    std::erase_if(stalls, [&](const PastStall& stall) { return goes_on_still(evidence, stall); });
    if (stalls.empty()) return {};
    if (const auto fatal = std::ranges::find_if(stalls, &PastStall::was_fatal);
        fatal != stalls.end() && !is_alarming(evidence.earlier))
        return {explain_fatal_stall(run, *fatal)};
    const PastStall longest =
        std::ranges::max(stalls, {}, [](const PastStall& stall) { return stall.until - stall.since; });
    Finding finding{
        "stall-ended",
        Severity::note,
        fmt::format("The job made no progress for {}, from {} after its start, in {}, and then went on.{}",
                    wording::duration(longest.until - longest.since), wording::duration(longest.since),
                    wording::place(run[longest.stack]),
                    stalls.size() > 1 ? " It stalled at other times too." : ""),
        "If such pauses are expected, raise GPUTRACE_STALL.",
        {},
        {}};
    for (const PastStall& stall : stalls)
        finding.add_victim(party(run, stall.thread, "waited here", stall.stack));
    return {finding};
}

}  // namespace gputrace
