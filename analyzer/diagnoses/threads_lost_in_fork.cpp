// A forked child waits for threads that only its parent has: a pool, or whoever had a lock that no hook sees.
#include "analyzer/diagnoses/threads_lost_in_fork.h"

#include <fmt/format.h>

#include <algorithm>
#include <functional>

#include "analyzer/diagnoses/hangs.h"
#include "analyzer/model/growth.h"
#include "analyzer/model/hidden_locks.h"
#include "analyzer/model/loop_condition.h"
#include "analyzer/model/stack_kinds.h"
#include "analyzer/model/wording.h"
#include "analyzer/symbols/source_code.h"

namespace gputrace {
namespace {

// The library that a frame belongs to, or nothing for those that everything uses.
std::string home_of(const Frame& frame) {
    if (!frame.is_python) return native_library_of(frame);
    if (frame.is_in("/threading.py") || frame.is_in("/queue.py")) return "";
    return frame.is_in_library() ? frame.file.substr(0, frame.file.rfind('/')) : frame.file;
}

std::string innermost_home(const Stack& stack) {
    for (const Frame& frame : stack.frames) {
        if (std::string home = home_of(frame); !home.empty()) return home;
    }
    return "";
}

// The threads that ran beside the forking one, in the parent and in the processes that it was forked from.
std::vector<ThreadId> left_behind(const Run& run, ProcessId child) {
    std::vector<ThreadId> threads;
    for (const Process* heir = &run[child]; heir->is_forked && heir->parent; heir = &run[*heir->parent]) {
        // The child starts some time after the fork began.
        const Time forking =
            heir->main_thread ? std::min(heir->started, run[*heir->main_thread].created) : heir->started;
        for (size_t i = 0; i < run.threads.size(); ++i) {
            const Thread& thread = run.threads[i];
            const bool is_forker_s = thread.creator && run[*thread.creator].tid == heir->forking_tid;
            if (thread.process == heir->parent && thread.tid != heir->forking_tid &&
                thread.created < (is_forker_s ? forking : heir->started) &&
                thread.ended.value_or(Time::max()) > forking)
                threads.push_back(ThreadId(i));
        }
    }
    return threads;
}

// By the lines before its wait. Nothing records for whom a future or an event is.
bool awaits_an_event_loop(const Stack& stack) {
    constexpr int kLinesBefore = 12;
    const auto caller = std::ranges::find_if(
        stack.frames, [](const Frame& frame) { return frame.is_python && !frame.is_standard(); });
    if (caller == stack.frames.end()) return false;
    const std::vector<std::string> lines = symbols::lines_if_source(caller->file);
    for (int line = std::min(caller->line, int(lines.size()));
         line > 0 && caller->line - line <= kLinesBefore; --line) {
        const std::string_view text = symbols::statement(lines[line - 1]);
        if (symbols::has_any_word(text, {"run_coroutine_threadsafe", "call_soon_threadsafe"})) return true;
        if (text.starts_with("def ")) break;
    }
    return false;
}

// A native one, which can look again after each short timeout, as DuckDB does.
bool waits_inside_a_library(const Stack& stack) {
    const auto waiting = std::ranges::find_if(stack.frames, [](const Frame& frame) {
        return frame.is_python || !native_library_of(frame).empty();
    });
    return waiting != stack.frames.end() && !waiting->is_python &&
           Frame{"", "", 0, waiting->module}.is_in_library();
}

// Nothing outside its process can end such a wait.
bool waits_in_private(const Run& run, const MainLine& line, ThreadId id) {
    const Thread& thread = run[id];
    if (!line.waits_without_holder(id) || awaits_shared_object(thread)) return false;
    if (!thread.sighting->is_timed) return true;
    const Stack& stack = run[stack_now(thread)];
    return has_woken_since(run, id, thread.sighting->since) &&
           (awaits_an_event_loop(stack) ||
            (waits_inside_a_library(stack) && line.crews().of(thread.process).size() == 1));
}

bool waits_for_hidden_lock(const Run& run, const Thread& thread) {
    if (thread.wait->kind != WaitKind::call) return waits_for_import_lock(run, thread);
    // Of a lock that the program has built on a futex, only the variable's name tells.
    return hidden_lock_of(run, *thread.sighting) != HiddenLock::none ||
           thread.sighting->object.find("lock") != std::string::npos;
}

// An import ends by releasing the module's lock.
void blame_import(const Run& run, ThreadId thread, Finding& finding) {
    const auto signal = std::ranges::find_if(run.watch.signals, [&](const Signal& one) {
        return one.thread == thread && is_importing(run[one.stack]) && has_own_frames(run[one.stack]);
    });
    if (signal != run.watch.signals.end())
        finding.blame(party(run, thread, "imported a module here", signal->stack));
}

constexpr const char* kForkAdvice =
    "Start workers with exec, as Python's spawn and forkserver methods do, or fork before those threads are "
    "started.";

// A new thread gets a lost one's stack, and with it its pthread_t. The child means the lost one if it has
// woken that and not the new one; or, probably, if it has woken neither and one library has started both.
std::optional<Finding> explain_join(const Run& run, const WaitGraph& waits, const MainLine& line,
                                    ThreadId joiner) {
    const std::vector<ThreadId> lost = left_behind(run, run[joiner].process);
    const auto meant =
        std::ranges::find(lost, run[joiner].wait->object, [&](ThreadId id) { return run[id].handle; });
    if (meant == lost.end() || waits.edges(joiner).empty()) return std::nullopt;
    const ThreadId heir = waits.edges(joiner)[0].to;
    const auto was_woken = [&](ThreadId id) {
        const std::optional<Wait>& wait = run[id].wait;
        return wait && wait->kind == WaitKind::condition &&
               std::ranges::any_of(run.watch.signals, [&](const Signal& signal) {
                   return signal.thread == joiner && signal.kind == format::SignalKind::signalled &&
                          signal.object == wait->object && signal.time > wait->since;
               });
    };
    // Then it has been started in the other's place.
    const bool has_taken_over =
        run[*meant].wait && std::ranges::any_of(run.watch.signals, [&](const Signal& signal) {
            return signal.thread == heir && signal.object == run[*meant].wait->object;
        });
    const Stack& start = run[run[*meant].creation_stack];
    const bool is_of_one_library = !start.frames.empty() && !has_own_frames(run[stack_now(run[heir])]) &&
                                   innermost_home(start) == innermost_home(run[run[heir].creation_stack]);
    if (!line.waits_without_holder(heir) || run[heir].wait->kind != WaitKind::condition ||
        run[heir].wait->is_timed || was_woken(heir) || has_taken_over || !line.is_standstill(joiner) ||
        !(was_woken(*meant) || is_of_one_library))
        return std::nullopt;
    Finding finding{"threads-lost-in-fork",
                    Severity::error,
                    fmt::format("{}, but {}means one that its parent started before the fork, in {}. A fork "
                                "copies no threads, and a new one has got its handle.",
                                wording::capitalized(tell_wait(run, joiner)),
                                was_woken(*meant) ? "" : "probably ", wording::place(start)),
                    kForkAdvice,
                    {},
                    {}};
    finding.blame(creating_party(run, *meant, "started a thread here that the child does not have"));
    finding.blame(forking_party(run, run[run[joiner].process]));
    add_victims(run, line, joiner, finding);
    return finding;
}

std::optional<Finding> explain(const Run& run, const MainLine& line, ThreadId waiter) {
    const Thread& thread = run[waiter];
    const std::vector<ThreadId>& crew = line.crews().of(thread.process);
    const std::string home = innermost_home(run[stack_now(thread)]);
    const bool is_for_loop = awaits_an_event_loop(run[stack_now(thread)]);
    const auto runs_the_loop = [&](ThreadId id) {
        return is_for_loop && run[run[id].process].main_thread != id &&
               is_in_event_loop(run[stack_now(run[id])]);
    };
    const auto is_of_the_pool = [&](ThreadId id) {
        const uint64_t object = line.object_of(waiter);
        return runs_the_loop(id) ||
               (!home.empty() && innermost_home(run[run[id].creation_stack]) == home &&
                run[run[id].process].main_thread != id) ||
               std::ranges::any_of(run.watch.signals, [&](const Signal& signal) {
                   return signal.thread == id && signal.object == object;
               });
    };
    const std::vector<ThreadId> lost = left_behind(run, thread.process);
    std::vector<ThreadId> pool = lost;
    std::erase_if(pool, std::not_fn(is_of_the_pool));
    const bool has_company = std::ranges::any_of(
        crew, [&](ThreadId id) { return id != waiter && (may_act(run, id) || is_of_the_pool(id)); });
    // With no team to wait for, it is at one of OpenMP's locks. Nothing shows who took that.
    const bool is_a_guess = pool.empty() && waits_in_openmp(run[stack_now(thread)]);
    const bool is_for_lock = is_a_guess || waits_for_hidden_lock(run, thread);
    if (lost.empty() || has_company || (pool.empty() && (crew.size() > 1 || !is_for_lock)))
        return std::nullopt;
    if (pool.empty()) pool = lost;
    std::stable_partition(pool.begin(), pool.end(), runs_the_loop);

    Finding finding{is_for_lock ? "lock-inherited-across-fork" : "threads-lost-in-fork",
                    thread.sighting->is_timed || is_a_guess ? Severity::warning : Severity::error,
                    wording::capitalized(tell_wait(run, waiter)),
                    kForkAdvice,
                    {},
                    {}};
    if (is_exiting(run[stack_now(thread)]) &&
        std::ranges::none_of(run[stack_now(thread)].frames, &Frame::is_python))
        finding.advice =
            "End a forked child with _exit: exit runs the destructors of objects that its parent's threads "
            "were using.";
    finding.summary +=
        is_a_guess ? ", but has none, so that is a lock of OpenMP's. Unless it has taken that itself, "
                     "another thread of its parent held it at the fork."
        : is_for_lock
            ? ", which another thread of its parent held at the fork; the child got the lock but not the "
              "thread."
            : fmt::format(
                  ", but its parent started {} before the fork, in {}, and a fork copies no threads.",
                  runs_the_loop(pool[0]) ? "the thread of that event loop" : "the threads that it waits for",
                  wording::place(run[run[pool[0]].creation_stack]));
    finding.blame(forking_party(run, run[thread.process]));
    for (const ThreadId id : pool) {
        if (is_for_lock && has_own_frames(run[stack_now(run[id])]))
            finding.blame(party(run, id, "was running in the parent, and is now here", stack_now(run[id])));
        if (waits_for_import_lock(run, thread)) blame_import(run, id, finding);
        const auto shows_its_start = [&](const Party& culprit) {
            return culprit.role.starts_with("started") &&
                   have_one_call_site(culprit.stack, run[run[id].creation_stack]);
        };
        if (run[id].creator && std::ranges::none_of(finding.culprits, shows_its_start))
            finding.blame(creating_party(run, id, "started a thread here that the child does not have"));
    }
    std::rotate(finding.culprits.begin(), finding.culprits.begin() + 1, finding.culprits.end());
    add_victims(run, line, waiter, finding);
    return finding;
}

}  // namespace

void add_threads_left_behind(const Evidence& evidence, ThreadId looper, Finding& finding) {
    const Run& run = evidence.run;
    const Thread& thread = run[looper];
    // A file or a child is the same for parent and child. A variable is not.
    const Sighting& seen = *thread.sighting;
    if (seen.activity != Activity::spinning && !awaits_a_plain_flag(seen.loop) && !awaits_a_queue(seen.loop))
        return;
    const std::string home = innermost_home(run[seen.stack]);
    std::vector<ThreadId> lost = left_behind(run, thread.process);
    std::erase_if(lost, [&](ThreadId id) { return innermost_home(run[run[id].creation_stack]) != home; });
    if (lost.empty() || home.empty() || finding.culprits.size() > 1 || !seen.retries.empty() ||
        evidence.line.crews().of(thread.process).size() > 1)
        return;
    finding.add_sentence(fmt::format(
        "It was forked after its parent had started a thread in {}, and a fork copies no threads.",
        wording::place(run[run[lost[0]].creation_stack])));
    finding.advice +=
        fmt::format(" If it was the parent's thread, the child will never see that. {}", kForkAdvice);
    finding.blame(forking_party(run, run[thread.process]));
    for (const ThreadId id : lost)
        finding.blame(creating_party(run, id, "started a thread here that the child does not have"));
}

Findings find_threads_lost_in_fork(const Evidence& evidence) {
    if (has_nothing_to_explain(evidence)) return {};
    const Run& run = evidence.run;
    const MainLine& line = evidence.line;
    for (size_t i = 0; i < run.threads.size(); ++i) {
        const Thread& thread = run.threads[i];
        const Process& process = run[thread.process];
        if (!process.is_forked || process.main_thread != ThreadId(i) || !is_seen_stuck(thread)) continue;
        // Python's exit joins only the child's own threads.
        if (is_in_python_function(run[stack_now(thread)], "_shutdown", "/threading.py")) continue;
        std::optional<Finding> finding;
        if (thread.wait->kind == WaitKind::thread)
            finding = explain_join(run, evidence.waits, line, ThreadId(i));
        if (waits_in_private(run, line, ThreadId(i))) finding = explain(run, line, ThreadId(i));
        if (!finding) continue;
        // The parent waits for a result, by whatever means.
        if (line.behind(ThreadId(i)).empty() && run.stall && !line.threads().empty())
            add_victims(run, line, line.threads()[0], *finding);
        return {*finding};
    }
    return {};
}

}  // namespace gputrace
