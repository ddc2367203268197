// A thread waits for a signal or a result while it holds a lock that the one who could give it is waiting
// for.
#include <fmt/format.h>

#include <algorithm>

#include "analyzer/diagnoses/hangs.h"
#include "analyzer/model/stack_kinds.h"
#include "analyzer/model/wording.h"

namespace gputrace {
namespace {

struct LockOut {
    ThreadId waiter;
    ThreadId signaller;
    const Hold* hold;
};

// Unless that thread has signalled before, nothing says that it was to, so there must be no other who could.
bool is_final(const Run& run, const MainLine& line, const LockOut& out) {
    // Consumers that take turns at waiting are all idle.
    if (have_one_call_site(run[stack_now(run[out.signaller])], run[out.hold->lock.stack])) return false;
    const bool has_signalled =
        std::ranges::count(line.signals_to(out.waiter), out.signaller, &Signal::thread) != 0;
    return has_signalled ? !line.has_helper(out.waiter, {out.signaller}) : line.is_standstill(out.waiter);
}

// The waiter is inside a native library, and one of that library's threads has called back into the program.
// Such a library may keep a thread at a socket, which is not known to have no part in it.
bool may_await_its_callback(const Run& run, const MainLine& line, const LockOut& out) {
    const std::vector<Frame>& waiting = run[stack_now(run[out.waiter])].frames;
    const std::vector<Frame>& calling = run[stack_now(run[out.signaller])].frames;
    const auto library = std::ranges::find_if_not(waiting, is_in_language_runtime);
    const auto routine = std::find_if_not(calling.rbegin(), calling.rend(), is_in_language_runtime);
    return run.stall && line.waits_for_good(out.waiter) && !run[out.signaller].wait->is_timed &&
           library != waiting.end() && routine != calling.rend() && library->is_in_library() &&
           !native_library_of(*library).empty() &&
           native_library_of(*library) == native_library_of(*routine) && !line.has_helper(out.waiter);
}

Finding explain(const Run& run, const MainLine& line, const LockOut& out, Severity severity) {
    const std::string lock = wording::lock_in_mode(run, out.hold->lock);
    Finding finding{
        "deadlock",
        severity,
        fmt::format(
            "Deadlock: {}, holding {} since {}. Nobody is left to signal it but {} in {}, which waits for "
            "that lock.",
            tell_wait(run, out.waiter), lock, wording::place(run[out.hold->lock.stack]),
            wording::thread(run, out.signaller), wording::place(run[stack_now(run[out.signaller])])),
        "Release the lock before waiting for a condition, a queue or a future: the wait releases no lock but "
        "the condition's own.",
        {},
        {}};
    Party waiter = waiting_party(run, out.waiter);
    waiter.role += ", holding " + lock;
    finding.blame(waiter);
    finding.blame(waiting_party(run, out.signaller));
    if (!is_taken_on_the_way(run[out.hold->lock.stack], waiter.stack))
        finding.blame(holding_party(run, *out.hold, fmt::format("took {} here", lock)));
    add_victims(run, line, out.waiter, finding);
    return finding;
}

}  // namespace

Findings find_signaller_locked_out(const Evidence& evidence) {
    const Run& run = evidence.run;
    if (has_nothing_to_explain(evidence)) return {};
    const MainLine& line = evidence.line;
    for (size_t i = 0; i < run.threads.size(); ++i) {
        const Thread& thread = run.threads[i];
        if (!thread.sighting || !thread.sighting->is_lasting || !thread.wait ||
            thread.wait->kind != WaitKind::lock)
            continue;
        for (const WaitGraph::Edge& edge : evidence.waits.edges(ThreadId(i))) {
            const LockOut out{edge.to, ThreadId(i), edge.hold};
            if (edge.hold == nullptr || std::ranges::count(line.threads(), out.waiter) == 0 ||
                !line.waits_without_holder(out.waiter))
                continue;
            const bool is_timed = run[out.waiter].wait->is_timed;
            if ((!is_timed || waits_again_in_vain(run, out.waiter, thread.wait->since)) &&
                is_final(run, line, out))
                return {explain(run, line, out, is_timed ? Severity::warning : Severity::error)};
            if (may_await_its_callback(run, line, out)) return {explain(run, line, out, Severity::warning)};
        }
    }
    return {};
}

}  // namespace gputrace
