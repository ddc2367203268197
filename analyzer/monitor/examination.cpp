#include "analyzer/monitor/examination.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <utility>

#include "analyzer/model/stack_kinds.h"
#include "analyzer/model/tasks.h"
#include "analyzer/monitor/filelock_wait.h"
#include "analyzer/monitor/fork_server_wait.h"
#include "analyzer/monitor/handled_faults.h"
#include "analyzer/monitor/python_exceptions.h"
#include "analyzer/monitor/python_tasks.h"
#include "analyzer/monitor/recent_calls.h"
#include "analyzer/monitor/seen_loops.h"
#include "analyzer/monitor/system_calls.h"
#include "analyzer/monitor/tickers.h"
#include "analyzer/monitor/tried_file_lock.h"
#include "analyzer/symbols/fatbin.h"
#include "shim/system/arch.h"

namespace gputrace::monitor {
namespace {

using read::SeenThread;

// The memory of a main thread that has left cannot be read through it.
Task living_task(const Member& member) {
    for (const auto& [tid, pulse] : member.threads) {
        if (status_of(Task{member.header.pid, tid}).value_or(Status{'Z'}).state != 'Z')
            return {member.header.pid, tid};
    }
    return {member.header.pid, member.header.pid};
}

void add_signal_masks(int32_t pid, read::SeenProcess& seen) {
    const std::string status = read_text(fmt::format("/proc/{}/status", pid));
    seen.caught_signals = number_after(status, "SigCgt:", 16).value_or(0);
    seen.ignored_signals = number_after(status, "SigIgn:", 16).value_or(0);
    seen.pending_signals = number_after(status, "ShdPnd:", 16).value_or(0);
    seen.catches_sigterm = SignalMasks::has(seen.caught_signals, SIGTERM);
}

// They need no symbols.
SeenThread with_python_frames(SeenThread thread, const Subject& subject) {
    for (const PythonFrame& python : subject.python_frames) thread.stack.frames.push_back(python.frame);
    return thread;
}

bool is_part_of_cuda(const std::string& module) {
    return std::ranges::any_of(std::array{"/libcuda.", "/libcudart", "/libnvidia-"},
                               [&](const char* name) { return module.find(name) != std::string::npos; });
}

void add_compilation(SeenThread& thread) {
    thread.is_compiling = true;
    thread.activity = Activity::computing;
    std::string previous;
    for (const Frame& frame : thread.stack.frames) {
        if (std::exchange(previous, frame.module) == frame.module || is_part_of_cuda(frame.module)) continue;
        const symbols::DeviceCode code = symbols::device_code_of(frame.module);
        if (code.is_empty()) continue;
        thread.library = frame.module;
        thread.machine_code.assign(code.machine_code.begin(), code.machine_code.end());
        return;
    }
}

// False if one is outside the job, which the thread then waits for.
bool add_peers(const std::vector<int32_t>& pids, const Roster& roster, SeenThread& thread) {
    for (const int32_t pid : pids) {
        const auto peer = roster.members().find(pid);
        if (peer == roster.members().end()) {
            thread.awaited = Awaited::outside;
            thread.object += fmt::format(", which process {} has outside the job", pid);
            thread.peers.clear();
            return false;
        }
        if (std::ranges::count(thread.peers, peer->second.header.image) == 0)
            thread.peers.push_back(peer->second.header.image);
    }
    return true;
}

read::FrozenTables frozen_tables(const read::ImageFile& file) {
    const auto in_use = []<class Record>(const read::Table<Record>& table) {
        std::vector<Record> records;
        table.for_each([&](const Record& record) {
            if (record.time != 0) records.push_back(record);
        });
        return records;
    };
    read::FrozenTables tables{{}, in_use(file.signals), in_use(file.places), in_use(file.kept_exceptions)};
    file.holds.for_each([&](const format::HoldBlock& block) {
        if (block.state > format::HolderState::running) tables.ownerless_holds.push_back(block);
    });
    return tables;
}

}  // namespace

Examination::Examination(const Member& member, read::Image& image, const symbols::OwnCode& own_code,
                         const Brief& brief, SymbolCache& symbols)
    : member_(member),
      image_(image),
      brief_(brief),
      instruments_(living_task(member), image.interpreter(), own_code, symbols),
      began_(monotonic_now()),
      began_ticks_(member.header.clock == format::ClockSource::cycle_counter ? shim::arch::cycles()
                                                                             : began_) {
    for (const auto& [tid, pulse] : member.threads) {
        const format::ThreadRecord* record = record_of(tid);
        const bool is_at_work = began_ - pulse.idle_since() < brief.patience / 2 && pulse.has_worked;
        subjects.emplace_back(Task{member.header.pid, tid},
                              record != nullptr ? record->handle : handle_of(tid), instruments_, is_at_work,
                              brief.may_stop && !brief.is_tentative);
    }
    // Now that they are being watched: one that does not run again is in the wait that this shows.
    if (std::optional<read::ImageFile> file = read::ImageFile::load(member.file))
        image.file = std::move(*file);
}

void Examination::conclude(const Roster& roster, Descriptors& descriptors, Outsiders& outsiders,
                           read::Snapshot& snapshot) {
    std::erase_if(subjects, [](Subject& subject) { return !subject.conclude(); });
    for (const Subject& subject : subjects) {
        if (const format::ThreadRecord* record =
                subject.has_woken() ? record_of(subject.task().tid) : nullptr)
            first_records_.emplace(record->tid, *record);
    }
    image_.file.keep_lasting_waits();
    std::optional<RecentCalls> calls;
    if (std::ranges::any_of(subjects, &Subject::has_woken)) calls.emplace(member_.file, image_, began_ticks_);
    gives_work_ = calls && calls->gives_work();
    seen.image = member_.header.image;
    add_signal_masks(member_.header.pid, seen);
    seen.tables = {frozen_tables(image_.file)};
    for (const Subject& subject : subjects) {
        SeenThread& thread = seen.threads.emplace_back();
        thread.tid = subject.task().tid;
        thread.activity = subject.activity;
        thread.cpu_share = subject.cpu_share;
        thread.runtime = subject.runtime;
        thread.call_marks = subject.call_marks;
        if (subject.call.is_blocked()) add_wait(subject, roster, descriptors, thread);
        if (thread.awaited == Awaited::futex && !thread.is_private_futex)
            add_outsider(outsiders, roster, thread);
        freeze(thread);
        if (subject.has_woken()) calls->weigh(subject, thread);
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

// Source files can have relative names. This process lasts for one snapshot.
void Examination::enter_its_directory() const {
    std::error_code ignored;
    std::filesystem::current_path(living_task(member_).path("cwd"), ignored);
}

void Examination::add_names(const Roster& roster, Descriptors& descriptors) {
    enter_its_directory();
    for (size_t i = 0; i < subjects.size(); ++i) {
        SeenThread& thread = seen.threads[i];
        thread.stack = instruments_.stack_of(subjects[i].walk, subjects[i].python_frames);
        check_source(thread, image_.origin().file.header.start_realtime_ns);
        if (auto fault = handled_fault(subjects[i], instruments_)) thread.faults = {std::move(*fault)};
        if (thread.awaited == Awaited::futex)
            thread.object = instruments_.unwinder.variable_at(thread.address).value_or("");
        if (thread.activity == Activity::polling || thread.activity == Activity::spinning) add_loop(thread);
        if (brief_.progress + brief_.patience / 2 < began_) add_spin_of_pool(thread);
        if (!gives_work_) add_spin_of_nccl(thread);
        if (thread.is_timed) add_ending_of_loop(thread);
        add_first_contact(thread);
        if (subjects[i].is_in_compiler()) add_compilation(thread);
        add_tasks(subjects[i], descriptors, thread);
        add_tasks_beside_tickers(subjects[i], thread);
        add_patience(thread);
        add_peers(interpret_tried_file_lock(member_.header.pid, descriptors, thread), roster, thread);
        if (auto pending = pending_exception(instruments_.python, instruments_.objects,
                                             subjects[i].python_state(), subjects[i].python_frames))
            thread.pending = {std::move(*pending)};
        thread.is_handling_ctrl_c = !subjects[i].python_frames.empty() &&
                                    instruments_.objects.type_name(instruments_.python.handled_exception(
                                        subjects[i].python_state())) == "KeyboardInterrupt";
        add_since(thread);
    }
}

bool Examination::may_wait_aloud() {
    const auto main = std::ranges::find(seen.threads, member_.header.pid, &SeenThread::tid);
    if (main == seen.threads.end() || !is_at_leisure(*main)) return false;
    const Subject& subject = subjects[main - seen.threads.begin()];
    SeenThread thread = with_python_frames(*main, subject);
    if (thread.stack.frames.empty()) thread.stack = instruments_.stack_of(subject.walk, {});
    enter_its_directory();
    check_source(thread, image_.origin().file.header.start_realtime_ns);
    add_ending_of_loop(thread);
    add_tasks_beside_tickers(subject, thread);
    return thread.waits_aloud;
}

void Examination::add_glimpse(read::Snapshot& snapshot) const {
    const auto main = std::ranges::find(seen.threads, member_.header.pid, &SeenThread::tid);
    if (main == seen.threads.end() || main->activity != Activity::computing) return;
    const Subject& subject = subjects[main - seen.threads.begin()];
    // An idle server counts the ticks of its loop.
    if (is_idle_event_loop(subject.python_frames)) return;
    SeenThread thread = with_python_frames(*main, subject);
    thread.since = member_.threads.at(thread.tid).worked;
    // What it puts into a multiprocessing.Queue is written by that queue's thread.
    for (const Subject& other : subjects) {
        const auto feeds = [](const PythonFrame& at) {
            return at.frame.function == "_feed" && at.frame.file.ends_with("/queues.py");
        };
        if (std::ranges::any_of(other.python_frames, feeds))
            thread.since = std::max(thread.since, member_.threads.at(other.task().tid).worked);
    }
    if (thread.stack.frames.empty() || gives_work_ || began_ - thread.since < brief_.stall) return;
    read::SeenProcess& process = snapshot.processes.emplace_back();
    process.image = seen.image;
    process.threads = {std::move(thread)};
}

bool Examination::is_at_leisure(const SeenThread& thread) const {
    constexpr double kLittle = 0.05;
    return thread.is_timed && thread.cpu_share < kLittle && !gives_work_ &&
           began_ - member_.threads.at(thread.tid).laboured >= brief_.patience / 2;
}

// Beside a main thread, a loop on a flag is a heartbeat, which has rules of its own.
void Examination::add_patience(SeenThread& thread) const {
    if (!is_at_leisure(thread) || (thread.loop_only_ticks && thread.tid != member_.header.pid))
        thread.waits_aloud = thread.repeats_its_wait = false;
    const Pulse& pulse = member_.threads.at(thread.tid);
    if (!thread.waits_aloud && pulse.found_waiting_aloud != 0 && began_ - pulse.worked < brief_.patience)
        thread.activity = Activity::computing;
    // As when its messages are below the log's level.
    if (thread.activity == Activity::polling && began_ - pulse.worked >= brief_.stall)
        thread.waits_aloud = false;
    // Only its variables tell whether a queue's consumer has had items between its timeouts.
    const bool is_proved_idle =
        thread.repeats_its_wait || (thread.waits_aloud && !is_in_queue_get(thread.stack));
    if (is_proved_idle && thread.activity == Activity::computing) {
        thread.activity = Activity::polling;
        add_loop(thread);
    }
    if (const auto first = first_records_.find(thread.tid);
        thread.repeats_its_wait && first != first_records_.end())
        thread.record = {first->second};
}

// The loop has timers, but each is that of a task which will never do more than print.
void Examination::add_tasks_beside_tickers(const Subject& subject, SeenThread& thread) {
    if (!is_at_leisure(thread) || !is_idle_event_loop(subject.python_frames) ||
        !has_one_descriptor(subject.call, member_.header.pid))
        return;
    std::optional<std::vector<AsyncTask>> tasks = tasks_beside_tickers(subject, instruments_);
    if (!tasks) return;
    thread.tasks = std::move(*tasks);
    thread.awaited = Awaited::tasks;
    thread.waits_aloud = thread.repeats_its_wait = true;
}

void Examination::add_tasks(const Subject& subject, Descriptors& descriptors, SeenThread& thread) {
    if (thread.activity != Activity::blocked || !is_idle_event_loop(subject.python_frames)) return;
    thread.tasks = read_tasks(instruments_.memory, instruments_.python, instruments_.objects,
                              subject.python_state(), subject.python_frames);
    // Its one descriptor is that by which other threads and signal handlers wake it. It has its children's
    // pipes too, and from Python 3.12 one for each child.
    const bool awaits_children = std::ranges::any_of(thread.tasks, may_await_a_subprocess);
    if (!thread.is_timed &&
        has_one_descriptor(subject.call, member_.header.pid, awaits_children ? &descriptors : nullptr))
        thread.awaited = Awaited::tasks;
}

const format::ThreadRecord* Examination::record_of(int32_t tid) const {
    const format::ThreadRecord* found = nullptr;
    image_.file.threads.for_each([&](const format::ThreadRecord& record) {
        if (record.tid == tid && record.serial != format::ThreadSerial::none && record.ended == 0)
            found = &record;
    });
    return found;
}

void Examination::add_wait(const Subject& subject, const Roster& roster, Descriptors& descriptors,
                           SeenThread& thread) {
    std::vector<int32_t> pids =
        interpret(subject.call, member_.header.pid, instruments_.memory, descriptors, thread);
    if (interpret_join_of_worker(subject, instruments_, roster, thread)) return;
    if (pids.empty()) pids = interpret_filelock(subject, instruments_, descriptors, thread);
    if (!add_peers(pids, roster, thread)) return;
    if (subject.state == 'D' && thread.awaited != Awaited::futex) thread.awaited = Awaited::disk;
    if (thread.awaited == Awaited::futex) thread.owner_tid = owner_of(thread.address);
}

void Examination::add_outsider(Outsiders& outsiders, const Roster& roster, SeenThread& thread) const {
    const std::optional<int32_t> sharer = outsiders.sharer_of(instruments_.memory.region_of(thread.address));
    if (!sharer) return;
    thread.object = "shared memory";
    add_peers({*sharer}, roster, thread);
}

// A contended mutex has its owner's tid behind the futex, and a lock of stdio's its pthread_t.
int32_t Examination::owner_of(uint64_t futex) const {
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
void Examination::freeze(SeenThread& thread) const {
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

// A moment does not show that a spin or a poll has lasted. It takes two snapshots that agree.
void Examination::add_since(SeenThread& thread) const {
    const Pulse& pulse = member_.threads.at(thread.tid);
    const bool is_still = (thread.activity == Activity::blocked || thread.activity == Activity::stopped) &&
                          thread.runtime == pulse.counters.runtime;
    thread.last_ran = thread.runtime == pulse.counters.runtime ? pulse.ran : began_;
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

bool Examination::was_there_before(const SeenThread& thread) const {
    if (brief_.previous == nullptr) return false;
    const auto outline = [](const SeenThread& of) {
        const Frame* site = of.stack.call_site();
        return !of.loop.empty() ? of.loop : site != nullptr ? site->function : "";
    };
    for (const read::SeenProcess& process : brief_.previous->processes) {
        const auto before = std::ranges::find(process.threads, thread.tid, &SeenThread::tid);
        if (before == process.threads.end() || before->activity == Activity::computing) continue;
        if (!are_marks_of_one_call(before->call_marks, thread.call_marks)) return false;
        return outline(*before) == outline(thread) || before->stack.signature() == thread.stack.signature();
    }
    return false;
}

}  // namespace gputrace::monitor
