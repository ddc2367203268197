#include "analyzer/model/doings.h"

#include <algorithm>

#include "analyzer/model/build_sightings.h"
#include "analyzer/model/fork_server.h"
#include "analyzer/model/pool_stacks.h"
#include "analyzer/model/stack_kinds.h"
#include "analyzer/model/stop_signals.h"
#include "analyzer/model/wording.h"

namespace gputrace {
namespace {

bool awaits_only_time_or_a_thread(const Sighting& seen) {
    return seen.awaited == Awaited::time || seen.awaited == Awaited::futex;
}

// A worker's wait for a task mostly has a timeout only so that it can check on its parent. One that does more
// then, such as sending a short batch, is idle once it has done that in vain.
bool is_idle_consumer(const Run& run, ThreadId id) {
    const Sighting& seen = *run[id].sighting;
    return is_in_queue_get(run[seen.stack]) &&
           (!seen.acts_on_timeout || has_woken_since(run, id, run.stall ? run.stall->since : seen.since));
}

}  // namespace

StackRef stack_now(const Thread& thread) {
    return thread.wait       ? thread.wait->lock.stack
           : thread.sighting ? thread.sighting->stack
                             : StackRef{thread.process};
}

bool is_busy(const Thread& thread) {
    constexpr double kBusy = 0.03;
    return !thread.sighting ||
           (thread.sighting->activity == Activity::computing && thread.sighting->cpu_share > kBusy);
}

bool is_seen_stuck(const Thread& thread) {
    return thread.sighting && thread.sighting->is_lasting && thread.sighting->activity != Activity::computing;
}

bool waits_for_gil(const Thread& thread) { return thread.wait && thread.wait->lock.kind == LockKind::gil; }

bool relays_logs(const Run& run, ThreadId id) {
    const Stack& stack = run[stack_now(run[id])];
    return !is_busy(run[id]) && !has_own_frames(stack) &&
           (stack.has("_monitor", "/logging/handlers.py") ||
            stack.has("_queued_writer", "/loguru/_handler.py"));
}

bool may_act(const Run& run, ThreadId id) {
    const Thread& thread = run[id];
    if (is_busy(thread)) return true;
    if (relays_logs(run, id)) return false;
    const Sighting& seen = *thread.sighting;
    // A main thread also runs the signal handlers.
    if (seen.loop_only_sleeps && awaits_only_time_or_a_thread(seen) && run[thread.process].main_thread != id)
        return false;
    if (seen.activity == Activity::computing || seen.awaited == Awaited::disk) return true;
    if (seen.activity == Activity::spinning || seen.activity == Activity::stopped) return false;
    // It wakes every 5 ms, but only the holder can get it any further.
    if (seen.activity == Activity::blocked && waits_for_gil(thread)) return false;
    const Stack& stack = run[seen.stack];
    if (is_idle_fork_server(stack)) return false;
    // A manager only answers. But a timeout of its client's is kept there, by the thread that serves it.
    if (is_in_manager(stack, "serve_client") && seen.is_timed) return true;
    if (is_in_manager(stack, "serve_forever") && run[thread.process].main_thread == id &&
        run[thread.process].parent)
        return false;
    const bool is_the_job_s = run[thread.process].main_thread == id || has_own_frames(stack);
    if (seen.awaited == Awaited::outside || seen.awaited == Awaited::signal) return is_the_job_s;
    if (seen.awaited == Awaited::file_lock) return false;
    if (seen.awaited == Awaited::unknown && seen.activity == Activity::blocked)
        return is_the_job_s && (!thread.wait || thread.wait->kind == WaitKind::call);
    // A timer's thread has none of the program's frames until it fires.
    const bool is_timer =
        stack.has("run", "/threading.py") && std::ranges::all_of(stack.frames, [](const Frame& frame) {
            return !frame.is_python || frame.file.ends_with("/threading.py");
        });
    const bool is_asleep = seen.activity == Activity::blocked && seen.is_timed && !is_idle_consumer(run, id);
    // With no source, nothing says that its loop has no deadline. Older snapshots do not say so of a cell.
    const bool polls_unseen =
        seen.activity == Activity::polling && has_own_frames(stack) &&
        (seen.lacks_source || stack.call_site()->file.find("/ipykernel_") != std::string::npos);
    return seen.loop_acts_in_time || polls_unseen || (is_asleep && (is_the_job_s || is_timer));
}

bool only_awaits_signals(const Thread& thread) {
    const std::optional<Sighting>& seen = thread.sighting;
    return seen && seen->is_lasting &&
           (seen->loop_only_sleeps || (seen->awaited == Awaited::signal && !seen->is_timed));
}

bool has_woken_since(const Run& run, ThreadId id, Time time) {
    const Thread& thread = run[id];
    // Samples are up to a quarter of a stall apart.
    return thread.sighting && thread.sighting->is_timed &&
           thread.sighting->last_ran - stall_threshold(run[thread.process]) / 2 > time;
}

bool idles_for_ever(const Run& run, ThreadId id, Time since) {
    return has_woken_since(run, id, since) && !is_busy(run[id]) && run[id].sighting->loop_never_ends &&
           awaits_only_time_or_a_thread(*run[id].sighting);
}

bool is_heartbeat(const Run& run, ThreadId id, Time since) {
    return idles_for_ever(run, id, since) && run[id].sighting->loop_only_ticks;
}

bool waits_again_in_vain(const Run& run, ThreadId id, Time time) {
    const Thread& thread = run[id];
    if (!has_woken_since(run, id, time) || !is_seen_stuck(thread)) return false;
    const Sighting& seen = *thread.sighting;
    return seen.activity == Activity::polling && seen.loop_only_waits &&
           !may_be_woken_by_a_handler(run[thread.process]);
}

bool awaits_a_message(const Run& run, const Sighting& seen) {
    return !wording::python_primitive(run[seen.stack]).empty();
}

bool awaits_own_process(const Thread& thread) {
    return thread.sighting->awaited == Awaited::futex && !awaits_shared_object(thread);
}

bool awaits_shared_object(const Thread& thread) {
    return thread.wait->lock.id.is_shared() || thread.sighting->system_call == "shared futex";
}

bool is_reading_an_eventfd(const Sighting& sighting) {
    return sighting.system_call == "read" && sighting.object == "anon_inode:[eventfd]";
}

bool polls_children(const Sighting& sighting) {
    return sighting.activity != Activity::computing &&
           std::ranges::any_of(sighting.retries,
                               [](const std::string& call) { return call.starts_with("wait"); });
}

bool polls_the_device(const Sighting& sighting) {
    return std::ranges::any_of(sighting.retries,
                               [](const std::string& call) { return call.ends_with("Query"); });
}

}  // namespace gputrace
