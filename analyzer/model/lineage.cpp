#include "analyzer/model/lineage.h"

#include <sys/wait.h>

#include <algorithm>
#include <csignal>
#include <ctime>
#include <tuple>

namespace gputrace {
namespace {

using Kind = Ending::Kind;

// A pid means something on one boot of one host, in one namespace.
using Pid = std::tuple<std::string, uint64_t, int32_t>;

Pid pid_beside(const format::FileHeader& header, int32_t pid) {
    return {read::text_of(header.host) + read::text_of(header.boot_id), header.pid_namespace, pid};
}

Ending ending_from(int wait_status, Time time) {
    return WIFSIGNALED(wait_status) ? Ending{Kind::killed, WTERMSIG(wait_status), time}
                                    : Ending{Kind::exited, WEXITSTATUS(wait_status), time};
}

Ending own_ending(const read::Image& image) {
    const format::FileHeader& header = image.file.header;
    const Time ended(image.clock.time(header.ended));
    if (header.state == format::ImageState::exited) return {Kind::exited, header.exit_code, ended};
    const format::CopyNote& copy = image.file.copy;
    const Time last_seen(copy.alive_ns != 0 ? image.clock.from_monotonic(copy.alive_ns) : 0);
    if (copy.is_running != 0) return {Kind::running, 0, last_seen};
    if (image.is_running) {
        timespec now{};
        clock_gettime(CLOCK_MONOTONIC, &now);
        return {Kind::running, 0, Time(image.clock.from_monotonic(now.tv_sec * 1'000'000'000 + now.tv_nsec))};
    }
    if (header.state == format::ImageState::replaced) return {Kind::replaced, 0, ended};
    const Time last_event(image.clock.time(std::max(image.file.last_event, header.start.ticks)));
    return {Kind::unknown, 0, std::max(last_event, last_seen)};
}

class Lineage {
public:
    Lineage(const read::Recording& recording, const Directory& directory, Run& run)
        : recording_(recording), directory_(directory), run_(run) {}

    void trace() {
        for (size_t i = 0; i < recording_.images.size(); ++i) place(ProcessId(i));
        run_.reading_took = std::chrono::steady_clock::now() - recording_.opened;
        for (size_t i = 0; i < recording_.images.size(); ++i) {
            const read::Image& image = recording_.images[i];
            image.file.children.for_each([&](const format::ChildRecord& child) {
                if (child.pid != 0) apply(ProcessId(i), child);
            });
            if (image.outcome && run_.last_image(ProcessId(i)) == ProcessId(i)) {
                end(ProcessId(i), image.outcome->wait_status,
                    Time(image.clock.from_monotonic(image.outcome->monotonic_ns)));
            }
        }
    }

private:
    const read::Image& image_of(ProcessId id) const { return recording_.images[size_t(id)]; }
    Process& process(ProcessId id) { return run_.processes[size_t(id)]; }

    // The last image with this pid that had started by `time`.
    std::optional<ProcessId> image_at(const Pid& pid, Time time) const {
        const auto found = images_by_pid_.find(pid);
        if (found == images_by_pid_.end()) return std::nullopt;
        const auto after =
            std::ranges::upper_bound(found->second, time, {}, [&](ProcessId id) { return run_[id].started; });
        return after == found->second.begin() ? std::nullopt : std::optional(after[-1]);
    }

    void set_creator(ProcessId id, std::optional<ThreadId> creator, StackRef stack, Time time) {
        if (!creator) return;
        for (; !process(id).main_thread; id = *process(id).replaced_by) {
            process(id).starter = {creator, stack};
            if (!process(id).replaced_by) return;
        }
        Thread& thread = run_.threads[size_t(*process(id).main_thread)];
        thread.creator = creator;
        thread.creation_stack = stack;
        thread.created = time;
    }

    // Images come in the order in which they started, so its parent and predecessor are placed already.
    void place(ProcessId id) {
        const read::Image& image = image_of(id);
        const format::FileHeader& header = image.file.header;
        Process& placed = process(id);
        placed.ending = own_ending(image);
        for (const format::SignalBurst& burst : header.python_signals) {
            for (const uint64_t asked : {burst.first_ns, burst.last_ns}) {
                if (asked != 0) placed.asked_to_stop.emplace_back(image.clock.from_monotonic(asked));
            }
        }
        image.file.crashes.for_each([&](const format::CrashRecord& crash) {
            if (crash.time != 0 && crash.signal != SIGABRT)
                placed.last_fault = std::max(placed.last_fault, Time(image.clock.time(crash.time)));
        });
        const std::optional<ProcessId> previous = image_at(pid_beside(header, header.pid), placed.started);
        if (image.forked_from != nullptr) {
            placed.parent = ProcessId(image.forked_from - recording_.images.data());
            placed.is_forked = true;
            placed.forking_tid = header.forking_tid;
            placed.fork_stack = {id, header.fork_stack};
            set_creator(id, directory_.thread(*placed.parent, header.forking_thread), placed.fork_stack,
                        placed.started);
        } else if (previous && image_of(*previous).file.header.kernel_start == header.kernel_start) {
            placed.parent = process(*previous).parent;
            process(*previous).replaced_by = id;
            process(*previous).ending = {Kind::replaced, 0, placed.started};
            set_creator(id, process(*previous).main_thread, {}, placed.started);
        } else {
            placed.parent = image_at(pid_beside(header, header.parent_pid), placed.started);
        }
        images_by_pid_[pid_beside(header, header.pid)].push_back(id);
    }

    // A launcher can exit before its child has asked who its parent is.
    void adopt(ProcessId parent, ProcessId child) {
        for (std::optional id = child; id && parent < *id && !process(*id).parent;
             id = process(*id).replaced_by)
            process(*id).parent = parent;
    }

    void apply(ProcessId parent, const format::ChildRecord& child) {
        const read::Image& image = image_of(parent);
        const Pid pid = pid_beside(image.file.header, child.pid);
        const Time created = child.created != 0 ? Time(image.clock.time(child.created)) : Time::min();
        const Time reaped = child.reaped != 0 ? Time(image.clock.time(child.reaped)) : Time::max();
        const auto images = images_by_pid_.find(pid);
        if (images == images_by_pid_.end()) return;

        // If the child was not traced, these may be images of another process with its pid.
        const auto first = std::ranges::lower_bound(images->second, created, {},
                                                    [&](ProcessId id) { return run_[id].started; });
        if (first == images->second.end() || run_[*first].started > reaped) return;
        if (child.created != 0) {
            set_creator(*first, directory_.thread(parent, child.creator), {parent, child.creation_stack},
                        created);
            if (run_[*first].started - created < std::chrono::seconds(10)) adopt(parent, *first);
        }
        const std::optional<ProcessId> last = image_at(pid, reaped);
        if (last && child.sent_signal != 0)
            process(*last).dismissal = {child.sent_signal,
                                        child.sender_tid,
                                        {parent, child.sender_stack},
                                        Time(image.clock.time(child.sent))};
        if (child.reaped == 0 || !last) return;
        end(*last, child.wait_status, reaped);
        if (const std::optional<ThreadId> main = process(*last).main_thread) {
            run_.threads[size_t(*main)].joiner = directory_.thread(parent, child.reaper);
            run_.threads[size_t(*main)].joined = reaped;
        }
    }

    void end(ProcessId id, int wait_status, Time time) {
        Process& ended = process(id);
        ended.reaped = time;
        // An exit handler that ran after ours can still crash.
        const Ending seen = ending_from(wait_status, time);
        if (ended.ending.kind != Kind::exited || seen.kind == Kind::killed) ended.ending = seen;
    }

    const read::Recording& recording_;
    const Directory& directory_;
    Run& run_;
    std::map<Pid, std::vector<ProcessId>> images_by_pid_;
};

}  // namespace

void trace_lineage(const read::Recording& recording, const Directory& directory, Run& run) {
    Lineage(recording, directory, run).trace();
}

std::optional<ProcessId> child_leading_to(const Run& run, ProcessId ancestor, ProcessId process) {
    while (run[process].parent != ancestor) {
        // A parent comes first.
        if (run[process].parent.value_or(process) >= process) return std::nullopt;
        process = *run[process].parent;
    }
    return process;
}

}  // namespace gputrace
