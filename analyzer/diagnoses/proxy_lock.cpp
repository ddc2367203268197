#include "analyzer/diagnoses/proxy_lock.h"

#include <fmt/format.h>

#include <algorithm>

#include "analyzer/diagnoses/hangs.h"
#include "analyzer/model/stack_kinds.h"
#include "analyzer/model/wording.h"

namespace gputrace {
namespace {

bool is_taking_one(const Frame& frame) { return frame.function.find("FastRLock") != std::string::npos; }

// The others of its process that are inside that library.
std::vector<ThreadId> possible_owners(const Run& run, ProcessId process, const std::string& library) {
    std::vector<ThreadId> owners;
    for (size_t i = 0; i < run.threads.size(); ++i) {
        const Thread& thread = run.threads[i];
        if (thread.process != process || thread.ended || !thread.wait) continue;
        const std::vector<Frame>& frames = run[stack_now(thread)].frames;
        if (std::ranges::count(frames, library, native_library_of) != 0 &&
            std::ranges::none_of(frames, is_taking_one))
            owners.push_back(ThreadId(i));
    }
    return owners;
}

}  // namespace

bool waits_for_proxy_lock(const Run& run, ThreadId waiter) {
    return std::ranges::any_of(run[stack_now(run[waiter])].frames, is_taking_one);
}

std::optional<Finding> explain_proxy_lock(const Run& run, const MainLine& line, ThreadId waiter) {
    const Stack& stack = run[stack_now(run[waiter])];
    const auto taking = std::ranges::find_if(stack.frames, is_taking_one);
    const Process& process = run[run[waiter].process];
    const std::vector<ThreadId> owners =
        possible_owners(run, run[waiter].process, native_library_of(*taking));
    if (line.crews().of(run[waiter].process).size() > 1 && !line.is_standstill(waiter)) return std::nullopt;
    Finding finding{"deadlock",
                    Severity::error,
                    fmt::format("{} in {} waits for a library's FastRLock",
                                wording::capitalized(wording::thread(run, waiter)), wording::place(stack)),
                    "Such a library lets one thread in at a time. Do not wait for another thread inside its "
                    "callbacks, or fork while a thread is inside it.",
                    {},
                    {}};
    if (!owners.empty()) {
        finding.summary += fmt::format(", while inside that library {}.", tell_wait(run, owners[0]));
    } else if (process.is_forked) {
        finding.kind = "lock-inherited-across-fork";
        finding.summary += ", which another thread of its parent probably held at the fork.";
        finding.blame(forking_party(run, process));
    } else {
        finding.summary += ", whose holder is unknown and cannot go on.";
    }
    for (const ThreadId owner : owners) finding.blame(waiting_party(run, owner));
    finding.blame(waiting_party(run, waiter));
    return finding;
}

}  // namespace gputrace
