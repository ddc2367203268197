#include "analyzer/monitor/seen_loops.h"

#include <unistd.h>

#include <algorithm>

#include "analyzer/model/pool_stacks.h"
#include "analyzer/model/stack_kinds.h"
#include "analyzer/model/tasks.h"
#include "analyzer/monitor/loop_source.h"
#include "analyzer/monitor/statements.h"
#include "analyzer/monitor/timeouts.h"
#include "analyzer/symbols/source_code.h"

namespace gputrace::monitor {

using read::SeenThread;

namespace {

// The frame is inside no loop but bounded ones. Adds their number to `loops`.
bool has_only_bounded_loops(const Frame& frame, size_t& loops) {
    std::vector<std::string> lines = symbols::lines_of(frame.file);
    if (lines.empty()) return false;
    while (const std::optional<Loop> loop = loop_around(lines, frame.line)) {
        if (!is_bounded(loop->head)) return false;
        ++loops;
        // So that the next one out is found.
        std::string& head = lines[size_t(loop->line) - 1];
        head = head.substr(0, symbols::indentation(head)) + "pass";
    }
    return true;
}

// Python itself is at work, in bounded loops or a recursion alone. Their state can be out of sight.
bool will_come_to_an_end(const Stack& stack) {
    const auto is_python_s = [](const Frame& frame) {
        return is_in_language_runtime(frame) ||
               (has_any_part(frame.module, {"/lib-dynload/"}) && !has_any_part(frame.module, {"_ctypes"}));
    };
    const auto innermost = std::ranges::find_if_not(stack.frames, is_python_s);
    if (innermost == stack.frames.end() || !innermost->is_python) return false;
    size_t loops = 0;
    for (const Frame& frame : stack.frames) {
        if (frame.is_python && !frame.is_standard() && !has_only_bounded_loops(frame, loops)) return false;
    }
    const Frame* site = stack.call_site();
    const auto is_its_own = [&](const Frame& frame) {
        return frame.is_python && frame.shares_function_with(*site);
    };
    return (loops != 0 && !stack.is_cut_short) || std::ranges::count_if(stack.frames, is_its_own) > 2;
}

}  // namespace

void check_source(SeenThread& thread, uint64_t began) {
    const Frame* site = thread.stack.call_site();
    const auto has_changed = [&](const Frame& frame) {
        return !frame.is_in_library() && symbols::has_changed_since(frame.file, began);
    };
    thread.lacks_source =
        site != nullptr && !site->is_in_library() && site->line != 0 &&
        (access(site->file.c_str(), R_OK) != 0 || std::ranges::any_of(thread.stack.frames, has_changed));
}

void add_loop(SeenThread& thread) {
    if (thread.lacks_source) return;
    if (thread.activity == Activity::spinning && thread.retries.empty() &&
        will_come_to_an_end(thread.stack)) {
        thread.activity = Activity::computing;
        return;
    }
    for (const Frame& frame : thread.stack.frames) {
        // The standard library's own loops only retry after a signal, or work out the time left.
        const std::optional<Loop> loop =
            frame.is_standard() ? std::nullopt : loop_around(symbols::lines_of(frame.file), frame.line);
        if (!loop) continue;
        thread.loop = loop->head;
        thread.loop_is_bare = loop->is_bare;
        thread.loop_follows_a_file = loop->follows_a_file;
        if (loop->accepts && thread.awaited == Awaited::time) {
            thread.awaited = Awaited::outside;
            thread.system_call = "accept";
        }
        if (loop->is_timed) thread.activity = Activity::computing;
        return;
    }
}

void add_ending_of_loop(SeenThread& thread) {
    if (thread.lacks_source) return;
    const auto caller = std::ranges::find_if(thread.stack.frames, [](const Frame& frame) {
        return !frame.is_in_library() || !installed_part_of(frame.file).empty();
    });
    if (caller == thread.stack.frames.end() || caller->is_in_library()) return;
    const std::vector<std::string> lines = symbols::lines_of(caller->file);
    const Loop loop = loop_around(lines, caller->line).value_or(Loop{});
    thread.loop_never_ends = loop.never_ends;
    thread.loop_only_ticks = loop.only_ticks;
    thread.loop_observes = loop.observes;
    thread.loop_only_sleeps = loop.only_sleeps;
    thread.loop_acts_in_time = loop.acts_in_time;
    const OnEmptyQueue on_empty =
        is_in_queue_get(thread.stack) ? on_empty_queue(lines, caller->line) : OnEmptyQueue::nothing;
    thread.acts_on_timeout = on_empty == OnEmptyQueue::an_action;
    thread.loop_only_waits =
        is_in_queue_get(thread.stack) ? loop.waits_first && !thread.acts_on_timeout : loop.only_waits;
    thread.waits_aloud = loop.patience.is_aloud || (loop.waits_first && on_empty == OnEmptyQueue::a_message);
    thread.repeats_its_wait = loop.patience.is_one_wait;
}

void add_first_contact(SeenThread& thread) {
    if (thread.lacks_source || thread.awaited != Awaited::outside ||
        !is_among(thread.system_call, {"accept", "open"}))
        return;
    bool has_source = false;
    for (const Frame& frame : thread.stack.frames) {
        const std::vector<std::string> lines =
            frame.is_standard() ? std::vector<std::string>() : symbols::lines_of(frame.file);
        const std::string head = loop_around(lines, frame.line).value_or(Loop{}).head;
        if (!head.empty() && (!has_any_part(head, {" < ", " in "}) || has_any_part(head, {"count("}))) return;
        has_source = has_source || (!lines.empty() && !frame.is_in_library());
    }
    thread.awaits_a_first_contact = has_source;
}

void add_spin_of_pool(SeenThread& thread) {
    // Also if it was seen to spin: the name is what makes two snapshots agree, wherever each has caught it.
    const bool runs = thread.activity == Activity::computing || thread.activity == Activity::spinning;
    if (!runs || !is_in_pool(thread.stack, PoolPart::supervisor) ||
        is_in_pool(thread.stack, PoolPart::worker_start))
        return;
    thread.activity = Activity::spinning;
    thread.loop = "multiprocessing.Pool's supervisor";
    thread.retries.clear();
}

void add_spin_of_nccl(SeenThread& thread) {
    const Frame* routine = routine_of(thread.stack);
    if (routine == nullptr || !routine->is_in_nccl() || thread.activity == Activity::blocked ||
        thread.activity == Activity::stopped)
        return;
    if (thread.activity == Activity::computing) thread.activity = Activity::spinning;
    thread.loop = "NCCL's own";
}

}  // namespace gputrace::monitor
