#include "analyzer/monitor/snapshot.h"

#include <fmt/format.h>

#include <algorithm>
#include <deque>
#include <thread>
#include <utility>

#include "analyzer/model/build_run.h"
#include "analyzer/monitor/loop_source.h"
#include "analyzer/monitor/subject.h"
#include "analyzer/monitor/system_calls.h"
#include "analyzer/symbols/fatbin.h"
#include "shim/system/arch.h"

namespace gputrace::monitor {
namespace {

using namespace std::chrono_literals;
using read::SeenThread;

constexpr uint64_t kShortest = kSecond * 3 / 10;
constexpr uint64_t kLongestForRunners = kSecond * 3 / 2;

bool contains(std::string_view text, std::initializer_list<std::string_view> parts) {
    return std::ranges::any_of(
        parts, [&](std::string_view part) { return text.find(part) != std::string_view::npos; });
}

// One process of the snapshot.
class Examination {
public:
    Examination(const Member& member, read::Image& image, const Brief& brief, SymbolCache& symbols)
        : member_(member),
          image_(image),
          brief_(brief),
          instruments_(living_task(member), interpreter_of(image), symbols),
          began_(monotonic_now()),
          began_ticks_(member.header.clock == format::ClockSource::cycle_counter ? shim::arch::cycles()
                                                                                 : began_) {
        for (const auto& [tid, pulse] : member.threads) {
            const format::ThreadRecord* record = record_of(tid);
            const bool is_at_work = began_ - pulse.idle_since() < brief.patience / 2 && pulse.has_worked;
            subjects.emplace_back(Task{member.header.pid, tid}, record != nullptr ? record->handle : 0,
                                  instruments_, is_at_work, brief.may_stop);
        }
        // Now that they are being watched: one that does not run again is in the wait that this shows.
        if (std::optional<read::ImageFile> file = read::ImageFile::load(member.file))
            image.file = std::move(*file);
    }

    // While the process is still as it was seen: all that does not take long.
    void conclude(const Roster& roster, Descriptors& descriptors, read::Snapshot& snapshot) {
        std::erase_if(subjects, [](Subject& subject) { return !subject.conclude(); });
        image_.file.keep_lasting_waits();
        const bool has_active = std::ranges::any_of(subjects, &Subject::has_woken);
        if (has_active) read_recent_calls();
        seen.image = member_.header.image;
        for (const Subject& subject : subjects) {
            SeenThread& thread = seen.threads.emplace_back();
            thread.tid = subject.task().tid;
            thread.activity = subject.activity;
            thread.cpu_share = subject.cpu_share;
            thread.runtime = subject.runtime;
            if (subject.call.is_blocked()) add_wait(subject, roster, descriptors, thread);
            freeze(thread);
            if (subject.has_woken()) weigh_calls(subject, thread);
        }
        const auto is_unreadable = [](const Subject& subject) {
            return subject.call.state == SystemCall::State::unreadable;
        };
        if (!subjects.empty() && std::ranges::all_of(subjects, is_unreadable)) {
            snapshot.gaps.push_back(
                fmt::format("the system does not let the monitor read process {}, so its threads have only "
                            "their recorded waits",
                            member_.header.pid));
        }
    }

    void add_names() {
        for (size_t i = 0; i < subjects.size(); ++i) {
            SeenThread& thread = seen.threads[i];
            const symbols::Path native =
                instruments_.unwinder.name(subjects[i].walk, instruments_.python.address_in_interpreter());
            thread.stack = subjects[i].python_frames.empty()
                               ? symbols::flatten(native)
                               : symbols::interleave(native, path_of(subjects[i].python_frames));
            if (thread.awaited == Awaited::futex)
                thread.object = instruments_.unwinder.variable_at(thread.address).value_or("");
            if (thread.activity == Activity::polling || thread.activity == Activity::spinning)
                add_loop(thread);
            if (subjects[i].is_in_compiler()) add_compilation(thread);
            add_since(thread);
        }
    }

    std::vector<Subject> subjects;
    read::SeenProcess seen;

private:
    // The memory of a main thread that has left cannot be read through it.
    static Task living_task(const Member& member) {
        for (const auto& [tid, pulse] : member.threads) {
            if (status_of(Task{member.header.pid, tid}).value_or(Status{'Z'}).state != 'Z')
                return {member.header.pid, tid};
        }
        return {member.header.pid, member.header.pid};
    }

    static const format::FileHeader& interpreter_of(const read::Image& image) {
        const read::Image* origin = &image;
        while (origin->file.header.python_code_type == 0 && origin->forked_from != nullptr)
            origin = origin->forked_from;
        return origin->file.header;
    }

    const format::ThreadRecord* record_of(int32_t tid) const {
        const format::ThreadRecord* found = nullptr;
        image_.file.threads.for_each([&](const format::ThreadRecord& record) {
            if (record.tid == tid && record.serial != format::ThreadSerial::none && record.ended == 0)
                found = &record;
        });
        return found;
    }

    void add_wait(const Subject& subject, const Roster& roster, Descriptors& descriptors,
                  SeenThread& thread) const {
        for (const int32_t pid :
             interpret(subject.call, member_.header.pid, instruments_.memory, descriptors, thread)) {
            const auto peer = roster.members().find(pid);
            if (peer == roster.members().end()) {
                thread.awaited = Awaited::outside;
                thread.object += fmt::format(", which process {} has outside the job", pid);
                return thread.peers.clear();
            }
            if (std::ranges::count(thread.peers, peer->second.header.image) == 0)
                thread.peers.push_back(peer->second.header.image);
        }
        if (subject.state == 'D' && thread.awaited != Awaited::futex) thread.awaited = Awaited::disk;
        if (thread.awaited == Awaited::futex) thread.owner_tid = owner_of(thread.address);
    }

    // A contended mutex has its owner's tid behind the futex, and a lock of stdio's its pthread_t.
    int32_t owner_of(uint64_t futex) const {
        constexpr uint32_t kContended = 2;
        if (instruments_.memory.read<uint32_t>(futex) != kContended) return 0;
        const uint64_t owner = instruments_.memory.word(futex + 8);
        for (const auto& [tid, pulse] : member_.threads) {
            const format::ThreadRecord* record = record_of(tid);
            if (int32_t(owner) == tid || (record != nullptr && record->handle == owner)) return tid;
        }
        return 0;
    }

    // The waits that remain have lasted throughout.
    void freeze(SeenThread& thread) const {
        const format::ThreadRecord* record = record_of(thread.tid);
        if (record == nullptr) return;
        thread.record = {*record};
        image_.file.holds.for_each([&](const format::HoldBlock& block) {
            if (block.state == format::HolderState::running && block.thread == record->serial &&
                block.image == seen.image)
                thread.holds.push_back(block);
        });
        // It wakes every 5 ms, and gets nowhere.
        if (record->gil == format::GilState::waits && record->gil_since < began_ticks_)
            thread.activity = Activity::blocked;
    }

    // From the file as it is now: a thread may have moved to a larger ring.
    void read_recent_calls() {
        const std::optional<read::ImageFile> later = read::ImageFile::load(member_.file);
        if (!later) return;
        // A busy ring can be overwritten whole while it is read.
        for (int attempt = 0; attempt < 3; ++attempt)
            std::ranges::copy(later->read_events(), std::back_inserter(events_));
        names_ = call_names(image_);
        gives_work_ = work_in(*later) != work_in(image_.file);
    }

    // How many CUDA calls have done more than ask.
    uint64_t work_in(const read::ImageFile& file) {
        uint64_t calls = 0;
        file.call_counts.for_each([&](const format::CallCounts& counts) {
            const std::string& name = names_[counts.call];
            if ((name.starts_with("cu") || name.starts_with("nccl")) &&
                !contains(name, {"Query", "Get", "Synchronize"}))
                calls += counts.count;
        });
        return calls;
    }

    void weigh_calls(const Subject& subject, SeenThread& thread) {
        for (const read::ThreadEvent& entry : events_) {
            if (entry.tid != thread.tid || entry.event.time < began_ticks_ ||
                entry.event.phase() != format::Phase::returned)
                continue;
            const std::string& name = names_[entry.event.call()];
            const int32_t result = entry.event.result;
            const bool is_in_vain = name.starts_with("wait") || name.ends_with(".acquire")
                                        ? result == 0
                                        : result != 0 && contains(name, {"try", "Query"});
            // Python tries each of its locks first, and waits by taking one.
            const bool is_inside_python =
                !subject.python_frames.empty() && (name == "sem_trywait" || thread.awaited == Awaited::futex);
            if (is_in_vain && !is_inside_python && std::ranges::count(thread.retries, name) == 0)
                thread.retries.push_back(name);
        }
        const bool waits_out_time = thread.activity == Activity::spinning && subject.reads_clock() &&
                                    !subject.is_yielding() && thread.retries.empty();
        if (gives_work_ || waits_out_time) thread.activity = Activity::computing;
        // However the driver passes the time in one of these, it is waiting.
        if (thread.activity == Activity::computing && is_synchronizing(thread))
            thread.activity = subject.call.is_blocked() ? Activity::polling : Activity::spinning;
    }

    bool is_synchronizing(const SeenThread& thread) {
        if (thread.record.empty()) return false;
        const format::ThreadRecord& record = thread.record[0];
        return std::any_of(record.waits,
                           record.waits + std::min(record.wait_count, format::ThreadRecord::kWaits),
                           [&](const format::Wait& wait) {
                               return wait.kind == format::WaitKind::device &&
                                      contains(names_[wait.call], {"Synchronize", "Memcpy", "Free"});
                           });
    }

    static void add_loop(SeenThread& thread) {
        for (const Frame& frame : thread.stack.frames) {
            // The standard library's own loops only retry after a signal, or work out the time left.
            const bool is_standard =
                frame.is_in_library() && (!frame.is_python || !contains(frame.file, {"-packages/"}));
            const std::optional<Loop> loop = is_standard ? std::nullopt : loop_around(frame.file, frame.line);
            if (!loop) continue;
            thread.loop = loop->head;
            thread.loop_is_bare = loop->is_bare;
            if (loop->is_timed) thread.activity = Activity::computing;
            return;
        }
    }

    static void add_compilation(SeenThread& thread) {
        thread.is_compiling = true;
        thread.activity = Activity::computing;
        std::string previous;
        for (const Frame& frame : thread.stack.frames) {
            if (std::exchange(previous, frame.module) == frame.module ||
                contains(frame.module, {"/libcuda.", "/libcudart", "/libnvidia-"}))
                continue;
            const symbols::DeviceCode code = symbols::device_code_of(frame.module);
            if (code.is_empty()) continue;
            thread.library = frame.module;
            thread.machine_code.assign(code.machine_code.begin(), code.machine_code.end());
            return;
        }
    }

    // A moment does not show that a spin or a poll has lasted. It takes two snapshots that agree.
    void add_since(SeenThread& thread) const {
        const Pulse& pulse = member_.threads.at(thread.tid);
        const bool is_still =
            (thread.activity == Activity::blocked || thread.activity == Activity::stopped) &&
            thread.runtime == pulse.counters.runtime;
        const bool is_confirmed =
            thread.activity == Activity::blocked || thread.is_compiling || was_there_before(thread);
        thread.since = is_still              ? pulse.ran
                       : !is_confirmed       ? began_
                       : thread.is_compiling ? pulse.idle_since()
                                             : std::max(pulse.idle_since(), pulse.computed);
        if (is_still && thread.is_timed && was_there_before(thread))
            thread.since = std::max(pulse.idle_since(), pulse.computed);
        // What may be only slow is given its full time, however soon the user asks.
        if ((!is_still || thread.is_timed || pulse.device_call != 0) &&
            began_ - std::min(began_, thread.since) < brief_.stall && brief_.patience < brief_.stall)
            thread.since = began_;
    }

    bool was_there_before(const SeenThread& thread) const {
        if (brief_.previous == nullptr) return false;
        const auto outline = [](const SeenThread& of) {
            const Frame* site = of.stack.call_site();
            return !of.loop.empty() ? of.loop : site != nullptr ? site->function : "";
        };
        for (const read::SeenProcess& process : brief_.previous->processes) {
            const auto before = std::ranges::find(process.threads, thread.tid, &SeenThread::tid);
            if (before == process.threads.end() || before->activity == Activity::computing) continue;
            return outline(*before) == outline(thread) ||
                   before->stack.signature() == thread.stack.signature();
        }
        return false;
    }

    const Member& member_;
    read::Image& image_;
    const Brief& brief_;
    Instruments instruments_;
    Monotonic began_;
    format::Ticks began_ticks_;
    bool gives_work_ = false;
    std::vector<read::ThreadEvent> events_;
    std::map<format::CallId, std::string> names_;
};

void watch(std::deque<Examination>& examinations, const Brief& brief) {
    const Monotonic began = monotonic_now();
    const uint64_t longest = brief.is_requested
                                 ? kLongestForRunners
                                 : std::clamp(brief.patience / 4, kSecond * 5 / 2, 15 * kSecond);
    for (bool wants_more = true; !has_pending_stop();) {
        const uint64_t elapsed = monotonic_now() - began;
        if (elapsed >= longest || (elapsed >= kShortest && !wants_more)) return;
        std::this_thread::sleep_for(elapsed < kLongestForRunners ? 12ms : 100ms);
        wants_more = false;
        for (Examination& examination : examinations) {
            for (Subject& subject : examination.subjects) {
                subject.observe();
                wants_more = wants_more || subject.wants_more(brief.waits_for_sleepers);
            }
        }
    }
}

// Naming the stacks is what costs, so it is not done for a job whose main threads are all at work.
bool is_worth_naming(const Examination& examination, const Member& member) {
    return std::ranges::any_of(
               examination.seen.threads,
               [&](const SeenThread& thread) {
                   return (thread.tid == member.header.pid && thread.activity != Activity::computing) ||
                          member.threads.at(thread.tid).device_call != 0;
               }) ||
           std::ranges::count(examination.seen.threads, member.header.pid, &SeenThread::tid) == 0 ||
           std::ranges::any_of(examination.subjects, &Subject::is_in_compiler);
}

Monotonic quiet_since(const read::Snapshot& snapshot, const Roster& roster, Monotonic progress) {
    for (const read::SeenProcess& process : snapshot.processes) {
        for (const SeenThread& thread : process.threads) {
            if (thread.activity == Activity::computing) return 0;
            const bool is_still = thread.activity == Activity::blocked && !thread.is_timed;
            progress =
                std::max({progress, roster.pulse_of(thread.tid)->computed, is_still ? thread.since : 0});
        }
    }
    return progress;
}

}  // namespace

Taken take_snapshot(const std::filesystem::path& folder, const Roster& roster, const Brief& brief,
                    read::Snapshot& snapshot) {
    read::Recording recording({read::choose_run(folder, "")});
    SymbolCache symbols;
    std::deque<Examination> examinations;
    std::vector<const Member*> members;
    for (read::Image& image : recording.images) {
        const auto member = roster.members().find(image.file.header.pid);
        if (member == roster.members().end() || member->second.header.image != image.file.header.image)
            continue;
        members.push_back(&member->second);
        examinations.emplace_back(member->second, image, brief, symbols);
    }
    watch(examinations, brief);
    if (has_pending_stop()) return Taken::thread_did_not_stop;

    Descriptors descriptors;
    bool is_wanted = brief.is_requested;
    bool has_lost_thread = false;
    for (size_t i = 0; i < members.size(); ++i) {
        examinations[i].conclude(roster, descriptors, snapshot);
        is_wanted = is_wanted || is_worth_naming(examinations[i], *members[i]);
        has_lost_thread = has_lost_thread ||
                          examinations[i].subjects.size() + 1 < members[i]->threads.size() ||
                          examinations[i].subjects.empty();
    }
    snapshot.time = monotonic_now();
    snapshot.patience = brief.patience;
    // It is being killed, or is moving again.
    const auto has_gone = [&](const Member* member) {
        const std::optional<Status> status = status_of(member->header.pid);
        return (!status || status->resident == 0) && snapshot.time - member->admitted > brief.patience &&
               (!status || status->threads <= 1 || status->state != 'Z');
    };
    if (std::ranges::any_of(members, has_gone)) return Taken::job_changed;
    if (!is_wanted) return Taken::nothing_is_stuck;
    for (Examination& examination : examinations) {
        examination.add_names();
        snapshot.processes.push_back(std::move(examination.seen));
    }
    snapshot.quiet_since = has_lost_thread ? 0 : quiet_since(snapshot, roster, brief.progress);
    return Taken::snapshot;
}

}  // namespace gputrace::monitor
