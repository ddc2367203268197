#include "analyzer/model/stop_signals.h"

#include <algorithm>
#include <array>
#include <csignal>
#include <map>

#include "analyzer/model/build_run.h"
#include "analyzer/model/fork_server.h"

namespace gputrace {
namespace {

// Python catches SIGINT by itself, and so does asyncio.run. faulthandler.register, which ends no wait, does
// not pass through the signal module.
bool is_set_by_the_program(const Stack& stack) {
    auto frame = std::ranges::find_if(stack.frames, &Frame::is_python);
    if (frame == stack.frames.end() || !frame->is_in_library() || !frame->file.ends_with("/signal.py"))
        return false;
    frame = std::find_if(frame + 1, stack.frames.end(), [](const Frame& caller) {
        return caller.is_python && !caller.function.ends_with("add_signal_handler");
    });
    return frame != stack.frames.end() && !frame->is_in_library();
}

void add_fate(const format::FileHeader& header, const SignalMasks& masks, SurvivedSignal& sent) {
    using Fate = SurvivedSignal::Fate;
    sent.fate = SignalMasks::has(masks.pending_signals, sent.signal)   ? Fate::pending
                : SignalMasks::has(masks.ignored_signals, sent.signal) ? Fate::ignored
                                                                       : Fate::handled;
    sent.handler = {sent.target, header.python_handlers[sent.signal]};
    sent.is_handler_inherited = sent.fate == Fate::handled && sent.handler.id != format::StackId::none &&
                                uint32_t(sent.handler.id) < header.first_stack;
}

// `children` are by pid.
void add_signals_from(const read::Recording& recording, ProcessId parent,
                      const std::map<uint32_t, ProcessId>& children, Run& run) {
    const read::Image& image = recording.images[size_t(parent)];
    std::map<format::CallId, std::string> names = call_names(image);
    std::map<ProcessId, SurvivedSignal> latest;
    for (const auto& [tid, event] : image.file.read_events()) {
        const auto child = children.find(uint32_t(event.object >> 32));
        const auto signal = int32_t(event.object);
        if (child == children.end() || (signal != SIGTERM && signal != SIGINT) ||
            event.phase() != format::Phase::returned || event.result != 0 || names[event.call()] != "kill")
            continue;
        const Time time(image.clock.time(event.time));
        SurvivedSignal& sent = latest[child->second];
        if (time < *run.watch.seen && time > sent.time)
            sent = {child->second, signal, tid, {parent, event.stack}, time, {}, {}, false};
    }
    for (auto& [child, sent] : latest) {
        const SignalMasks& masks = run[child].signals;
        // With the default action, it is on its way out.
        if (sent.signal == 0 ||
            !SignalMasks::has(masks.caught_signals | masks.ignored_signals | masks.pending_signals,
                              sent.signal))
            continue;
        add_fate(recording.images[size_t(child)].file.header, masks, sent);
        run.watch.survived_signals.push_back(sent);
    }
}

}  // namespace

bool handles_a_stop_signal(const Run& run, ProcessId process, const read::Image& image,
                           const read::SeenProcess& seen) {
    const auto is_handled = [&](int signal) {
        return SignalMasks::has(seen.caught_signals, signal) &&
               (image.interpreter().python_version == 0 ||
                is_set_by_the_program(run[StackRef{process, image.file.header.python_handlers[signal]}]));
    };
    return seen.catches_sigterm ||
           std::ranges::any_of(std::array{SIGHUP, SIGINT, SIGQUIT, SIGUSR1, SIGUSR2}, is_handled);
}

bool may_be_woken_by_a_handler(const Process& process) {
    return process.handles_a_stop_signal || SignalMasks::has(process.signals.caught_signals, SIGALRM);
}

void add_survived_signals(const read::Recording& recording, Run& run) {
    if (!run.calls.contains("kill")) return;
    std::map<ProcessId, std::map<uint32_t, ProcessId>> children;
    for (size_t i = 0; i < run.processes.size(); ++i) {
        const Process& process = run.processes[i];
        const std::optional<ProcessId> employer = employer_of(run, process);
        if (employer && process.main_thread && run[*process.main_thread].sighting)
            children[run.last_image(*employer)][uint32_t(process.pid)] = ProcessId(i);
    }
    for (const auto& [parent, by_pid] : children) add_signals_from(recording, parent, by_pid, run);
}

}  // namespace gputrace
