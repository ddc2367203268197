#include "analyzer/model/last_words.h"

#include <array>
#include <csignal>
#include <map>

#include "analyzer/model/build_run.h"
#include "analyzer/model/endings.h"
#include "analyzer/model/fork_server.h"
#include "analyzer/model/pool_stacks.h"

namespace gputrace {
namespace {

using Kind = Ending::Kind;

// While a pool is open, a thread of its own reaps its workers. Unlike the kill, this outlasts the ring.
bool went_with_its_pool(const Run& run, const Process& process) {
    if (!process.main_thread) return false;
    const Thread& worker = run[*process.main_thread];
    return is_in_pool(run[worker.creation_stack], PoolPart::worker_start) && worker.joiner &&
           !is_in_pool(run[run[*worker.joiner].creation_stack], PoolPart::making);
}

// As by killpg, or by a clean-up that runs `kill`.
void note_other_kills(const read::Recording& recording, Run& run) {
    constexpr Time kToDie = std::chrono::seconds(5);
    std::vector<LastWords*> unexplained;
    for (LastWords& words : run.watch.last_words) {
        if (run[words.process].ending.kind == Kind::killed && words.killer_tid == 0)
            unexplained.push_back(&words);
    }
    for (size_t i = 0; i < run.processes.size() && !unexplained.empty(); ++i) {
        const read::Image& image = recording.images[i];
        std::map<format::CallId, std::string> names = call_names(image);
        for (const read::ThreadEvent& entry : image.file.read_events()) {
            if (!names[entry.event.call()].starts_with("kill")) continue;
            const auto target = int32_t(entry.event.object >> 32);
            const Time sent(image.clock.time(entry.event.time));
            for (LastWords* words : unexplained) {
                const Process& dead = run[words->process];
                if (int32_t(entry.event.object) == dead.ending.code && (target <= 0 || target == dead.pid) &&
                    std::chrono::abs(dead.ending.time - sent) < kToDie)
                    words->follows_a_kill = true;
            }
        }
    }
}

void add_python_exits(const read::Recording& recording, Run& run) {
    for (size_t i = 0; i < run.processes.size(); ++i) {
        const format::FileHeader& header = recording.images[i].file.header;
        const Ending& ending = run.processes[i].ending;
        if (header.python_exit != format::StackId::none && ending.kind == Kind::exited &&
            header.python_exit_status == ending.code)
            run.processes[i].python_exit = StackRef{ProcessId(i), header.python_exit};
    }
}

// In a Pool, only while that was open. A task can also catch its own SystemExit.
void add_exits_in_tasks(Run& run) {
    for (size_t i = 0; i < run.processes.size(); ++i) {
        const Process& process = run.processes[i];
        if (!process.parent || !process.ending.is_clean() || !process.python_exit) continue;
        const Stack& stack = run[*process.python_exit];
        if ((is_in_pool_task(stack) && !went_with_its_pool(run, process)) ||
            is_in_process_executor_task(stack) || is_in_data_loader_task(stack))
            run.watch.exits_in_tasks.push_back({ProcessId(i), process.pid, *process.python_exit, 0, {}});
    }
}

}  // namespace

void add_last_words(const read::Recording& recording, Run& run) {
    constexpr size_t kMost = 16;
    add_python_exits(recording, run);
    // So that everyday ends do not crowd out a worker's, nor those that the program has seen one that it has
    // not.
    std::map<std::array<bool, 3>, size_t> counts;
    for (size_t i = run.processes.size(); i-- > 0;) {
        const Process& process = run.processes[i];
        const bool has_died = process.ending.kind == Kind::killed || has_failed(process.ending);
        const bool is_later = process.ending.time > run.watch.seen.value_or(Time::max());
        // A later death explains no hang, but it may explain an exception or a status.
        if (!process.parent || !has_died || (is_later && run.exceptions.empty() && !has_failed(run.ending())))
            continue;
        const bool is_everyday = !may_be_worker(process, run[run.last_image(*process.parent)]) ||
                                 (process.ending.code == SIGTERM && went_with_its_pool(run, process));
        const bool is_joined =
            process.main_thread && was_joined_by_a_main_thread(run, run[*process.main_thread]);
        if (++counts[{is_later, is_everyday, is_joined}] > kMost) continue;
        LastWords& words =
            run.watch.last_words.emplace_back(LastWords{ProcessId(i), process.pid, {ProcessId(i)}, 0, {}});
        // The monitor may have seen it dead before a clean-up signalled it.
        if (process.ending.kind == Kind::killed && process.dismissal.signal == process.ending.code &&
            process.dismissal.time <= process.ending.time) {
            words.killer_tid = process.dismissal.tid;
            words.killer_stack = process.dismissal.stack;
        }
        for (const ProcessId id : {employer_of(run, process).value_or(*process.parent), ProcessId(i)}) {
            const read::Image& image = recording.images[size_t(id)];
            std::map<format::CallId, std::string> names = call_names(image);
            for (const read::ThreadEvent& entry : image.file.read_events()) {
                const std::string& name = names[entry.event.call()];
                if (id == words.process && entry.tid == process.pid) words.stack = {id, entry.event.stack};
                if ((name != "kill" && name != "raise") ||
                    entry.event.object != (uint64_t(process.pid) << 32 | uint32_t(process.ending.code)))
                    continue;
                words.killer_tid = entry.tid;
                words.killer_stack = {id, entry.event.stack};
            }
        }
        words.stack = process.python_exit.value_or(words.stack);
    }
    add_exits_in_tasks(run);
    if (has_failed(run.ending())) note_other_kills(recording, run);
}

bool was_joined_by_a_main_thread(const Run& run, const Thread& thread) {
    return thread.joiner && run[run[*thread.joiner].process].main_thread == thread.joiner;
}

bool was_started_as_worker(const Process& child) {
    return child.is_forked || child.command.find("multiprocess") != std::string::npos;
}

bool may_be_worker(const Process& child, const Process& relative) {
    return was_started_as_worker(child) || child.program() == relative.program();
}

bool was_dismissed(const Run& run, const LastWords& words) {
    const Ending& ending = run[words.process].ending;
    // A handler raises its signal again. In a pool's task, it is a library that gives up.
    const bool was_sent =
        was_killed_by_parent(words) || (words.killer_tid != 0 && !is_in_pool_task(run[words.killer_stack]));
    return ending.kind == Kind::killed &&
           (ending.code == SIGPIPE ||
            (ending.code == SIGTERM && (was_sent || went_with_its_pool(run, run[words.process]))));
}

}  // namespace gputrace
