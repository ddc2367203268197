#include "analyzer/model/build_run.h"

#include <algorithm>
#include <span>

#include "analyzer/model/build_resources.h"
#include "analyzer/model/build_sightings.h"
#include "analyzer/model/call_sites.h"
#include "analyzer/model/dependencies.h"
#include "analyzer/model/endings.h"
#include "analyzer/model/lineage.h"
#include "analyzer/model/lock_source.h"
#include "analyzer/model/relayed_exception.h"
#include "analyzer/read/launcher.h"
#include "analyzer/read/settings.h"

namespace gputrace {
namespace {

template <class Enum>
bool is_within(Enum value, Enum first, Enum last) {
    return value >= first && value <= last;
}

bool is_known(LockKind kind) { return is_within(kind, LockKind::mutex, LockKind::gil); }

// Adds one image's records to the run.
class ImageTranslator {
public:
    ImageTranslator(const read::Image& image, ProcessId id, Directory& directory, Run& run)
        : image_(image),
          file_(image.file),
          id_(id),
          directory_(directory),
          run_(run),
          call_names_(call_names(image)) {}

    // Images must come in order: holds can refer to an ancestor's threads.
    void translate() {
        add_process();
        add_threads();
        add_cuda_start();
        // What it held, waited for and had allocated is as it was when recording stopped, not at the end.
        if (!has_lost(format::Loss::sandboxed)) {
            file_.holds.for_each([&](const format::HoldBlock& block) { add_holds(block); });
            add_resources(image_, id_, call_names_, run_);
        }
        file_.order_facts.for_each([&](const format::OrderFact& fact) { add_fact(fact); });
        file_.lock_notes.for_each([&](const format::LockNote& note) { add_note(note); });
        file_.contention.for_each([&](const format::Contention& totals) { add_contention(totals); });
        add_exceptions();
        file_.kept_exceptions.for_each(
            [&](const format::KeptExceptionRecord& kept) { add_kept_exception(kept); });
        file_.signals.for_each([&](const format::SignalRecord& signal) { add_signal(signal); });
        file_.places.for_each([&](const format::PlaceRecord& places) { add_places(places); });
        file_.call_counts.for_each([&](const format::CallCounts& counts) { add_counts(counts); });
        for (size_t i = 0; i < run_.losses.size(); ++i) run_.losses[i].count += file_.header.losses[i];
        run_.overwritten_events += file_.overwritten_events;
    }

    ProcessId id() const { return id_; }

    // Puts a thread's waits and holds back as a snapshot had them.
    void restore(ThreadId id, const read::SeenThread& seen) {
        Thread& thread = run_.threads[size_t(id)];
        thread.ended.reset();
        thread.wait.reset();
        if (seen.record.empty() || has_lost(format::Loss::sandboxed)) return;
        thread.wait = innermost_wait(seen.record[0]);
        add_gil_state(seen.record[0], id);
        for (format::HoldBlock block : seen.holds) {
            block.in_flight = {};
            add_holds(block);
        }
    }

    void restore(const read::FrozenTables& tables) {
        if (has_lost(format::Loss::sandboxed)) return;
        for (const format::HoldBlock& block : tables.ownerless_holds) add_holds(block);
        for (const format::SignalRecord& signal : tables.signals) add_signal(signal);
        for (const format::PlaceRecord& places : tables.places) add_places(places);
        for (const format::KeptExceptionRecord& kept : tables.kept_exceptions) {
            if (kept.future != format::kHandledAtExit) add_kept_exception(kept);
        }
    }

private:
    Time time(format::Ticks ticks) const { return Time(image_.clock.time(ticks)); }
    Time duration(format::Ticks ticks) const { return Time(image_.clock.duration(ticks)); }
    bool has_lost(format::Loss loss) const { return file_.header.losses[size_t(loss)] != 0; }
    Process& process() { return run_.processes[size_t(id_)]; }

    LockId lock_id(format::LockId id, uint64_t address) const {
        if (is_shared(id)) return {LockId::Basis::shared, {}, on_host(file_.header, id)};
        if (id != format::LockId::none) return {LockId::Basis::lifetime, id_, uint64_t(id)};
        return {LockId::Basis::address, id_, address};
    }

    LockUse lock_use(const format::LockUse& use) const {
        const LockMode mode = use.mode == LockMode::read ? LockMode::read : LockMode::exclusive;
        return {lock_id(use.id, use.address), use.address, {id_, use.stack}, use.kind, mode, use.flags};
    }

    void add_process() {
        directory_.processes.emplace(file_.header.image, id_);
        Process& added = run_.processes.emplace_back();
        added.pid = file_.header.pid;
        added.host = read::text_of(file_.header.host);
        added.command = image_.text(file_.header.command);
        added.environment = read::parse_variables(image_.text(file_.header.environment));
        added.samples_heap_finely = read::variable(added.environment, "GPUTRACE_HEAP") == "1";
        added.python_version = image_.interpreter().python_version;
        added.started = time(file_.header.start.ticks);
        added.knows_all_lock_ends = file_.header.frees_unseen == 0;
        added.knows_all_semaphores = !has_lost(format::Loss::lock_notes) && !file_.is_cut_off;
    }

    std::optional<Wait> innermost_wait(const format::ThreadRecord& record) {
        if (record.wait_count == 0 || record.wait_count > format::ThreadRecord::kWaits || record.ended != 0)
            return std::nullopt;
        // A Python lock or join waits on a semaphore of its own, which says nothing.
        const format::Wait* innermost = &record.waits[record.wait_count - 1];
        const bool is_wrapped = record.wait_count > 1 && innermost[-1].lock.kind == LockKind::python_lock &&
                                innermost->lock.kind == LockKind::semaphore &&
                                (innermost->lock.flags & format::kNotALock) != 0;
        const format::Wait& wait = is_wrapped ? innermost[-1] : *innermost;
        const bool has_lock = wait.kind == WaitKind::lock || wait.kind == WaitKind::condition;
        if (!is_within(wait.kind, WaitKind::call, WaitKind::device) ||
            (has_lock && !is_known(wait.lock.kind)))
            return std::nullopt;
        return Wait{
            wait.kind,
            call_names_[wait.call],
            wait.object,
            lock_use(wait.lock),
            time(wait.since),
            (wait.flags & format::kTimed) != 0,
            (wait.flags & format::kSeenBusy) != 0,
            has_lock ? wait.owner : 0,
            wait.kind == WaitKind::device && wait.owner >= 0 ? std::optional(wait.owner) : std::nullopt};
    }

    // Records are reused in the order of their threads' ends. One that is detached late is out of that order,
    // hence the median.
    Time threads_known_since(const std::vector<const format::ThreadRecord*>& by_serial) const {
        if (has_lost(format::Loss::threads) || file_.is_cut_off) return Time::max();
        if (by_serial.empty() || size_t(by_serial.back()->serial) == by_serial.size()) return Time::min();
        std::vector<Time> ends;
        for (const format::ThreadRecord* record : by_serial) {
            if (record->ended != 0 && (record->joined != 0 || record->detached != 0))
                ends.push_back(time(std::max(record->ended, record->joined)));
        }
        std::ranges::sort(ends);
        return ends.empty() ? Time::max() : ends[ends.size() / 2];
    }

    void add_threads() {
        std::vector<const format::ThreadRecord*> records;
        file_.threads.for_each([&](const format::ThreadRecord& record) {
            if (record.serial != format::ThreadSerial::none) records.push_back(&record);
        });
        std::ranges::sort(records, {}, &format::ThreadRecord::serial);
        process().knows_threads_since = threads_known_since(records);
        std::erase_if(records, [](const format::ThreadRecord* record) { return record->tid == 0; });
        for (size_t i = 0; i < records.size(); ++i) {
            directory_.threads.emplace(std::pair(id_, records[i]->serial), ThreadId(run_.threads.size() + i));
        }
        for (const format::ThreadRecord* record : records) add_thread(*record);
    }

    void add_thread(const format::ThreadRecord& record) {
        if (record.tid == process().pid && !process().main_thread)
            process().main_thread = ThreadId(run_.threads.size());
        Thread& thread = run_.threads.emplace_back();
        thread.process = id_;
        thread.tid = record.tid;
        thread.handle = record.handle;
        thread.name = read::text_of(record.name);
        thread.creator = directory_.thread(id_, record.creator);
        thread.creation_stack = {id_, record.creation_stack};
        thread.created = time(record.created);
        thread.barriers = record.barriers;
        thread.team = record.team;
        if (record.ended != 0) thread.ended = time(record.ended);
        if (record.joined != 0) thread.joiner = directory_.thread(id_, record.joiner);
        if (record.joined != 0) thread.joined = time(record.joined);
        if (has_lost(format::Loss::sandboxed)) return;
        thread.wait = innermost_wait(record);
        add_gil_state(record, ThreadId(run_.threads.size() - 1));
    }

    void add_gil_state(const format::ThreadRecord& record, ThreadId id) {
        Thread& thread = run_.threads[size_t(id)];
        LockUse gil{{LockId::Basis::address, id_, format::kGilAddress},
                    format::kGilAddress,
                    {id_, record.gil_stack},
                    LockKind::gil};
        if (record.gil == format::GilState::waits && !thread.ended)
            thread.wait = Wait{WaitKind::lock, "take_gil", 0, gil, time(record.gil_since)};
        // In one of Python's own waits, it was just about to let go.
        const bool is_letting_go = thread.wait && thread.wait->lock.kind == LockKind::python_lock;
        if (record.gil != format::GilState::holds || is_letting_go) return;
        gil.stack = thread.wait ? thread.wait->lock.stack : StackRef{};
        run_.holds.push_back({gil, Time{}, thread.ended ? HolderState::exited : HolderState::running, id_,
                              id_, id, process().pid, thread.tid, thread.ended.value_or(Time{})});
    }

    // The sequence has only outermost calls, so a runtime's first call can stand for cuInit.
    void add_cuda_start() {
        std::optional<CudaStart>& start = run_.processes[size_t(id_)].cuda_start;
        file_.cuda_sequence.for_each([&](const format::SequenceRecord& record) {
            if (!start && record.thread != format::ThreadSerial::none && record.result == 0)
                start = CudaStart{record.tid, {id_, record.stack}};
        });
    }

    bool is_feeder(int32_t tid) const {
        const std::optional<ThreadId> thread = run_.thread_with(id_, tid);
        return thread && run_[*thread].name == "QueueFeederThread";
    }

    // A repeat takes the place of an earlier one.
    void add_exceptions() {
        std::vector<const format::ExceptionRecord*> records;
        file_.exceptions.for_each([&](const format::ExceptionRecord& record) { records.push_back(&record); });
        std::ranges::stable_sort(records, {}, &format::ExceptionRecord::time);
        std::map<int32_t, std::optional<EarlierException>> causes;
        for (const format::ExceptionRecord* record : records) {
            const std::string type = image_.text(record->type);
            if (type.starts_with(format::kCauseMark) || type.starts_with(format::kContextMark)) {
                causes[record->tid] = {type.substr(1),
                                       image_.text(record->message),
                                       {id_, record->stack},
                                       type.starts_with(format::kContextMark)};
            } else {
                add_exception(*record, std::exchange(causes[record->tid], std::nullopt));
            }
        }
    }

    // By the function that caught the other, and not by a fallback that this has called.
    bool is_raised_in_its_place(const Exception& exception, const EarlierException& handled) const {
        const std::vector<Frame>& raised = run_[exception.stack].frames;
        const std::vector<Frame>& caught = run_[handled.stack].frames;
        return !raised.empty() && !caught.empty() && raised.front().shares_function_with(caught.back());
    }

    void add_exception(const format::ExceptionRecord& record, std::optional<EarlierException> cause) {
        if (record.type == format::TextId::none) return;
        Exception exception{image_.text(record.type),
                            image_.text(record.message),
                            record.tid,
                            {id_, record.stack},
                            time(record.time)};
        exception.relayed = relayed_exception(exception.message);
        if (cause && (!cause->is_only_context || is_raised_in_its_place(exception, *cause)))
            exception.cause = std::move(cause);
        // A traceback begins where the exception was caught.
        const std::vector<Frame>& frames = run_[exception.stack].frames;
        // Only the innermost frames of a runaway recursion are kept.
        const bool recursed_in_feeder = exception.type == "RecursionError" && is_feeder(record.tid);
        if (!recursed_in_feeder && (frames.empty() || frames.back().function != "_feed")) {
            run_.exceptions.push_back(std::move(exception));
        } else if (recursed_in_feeder || std::ranges::count(frames, "dumps", &Frame::function) != 0) {
            run_.dropped_items.push_back(std::move(exception));
        }
    }

    void add_kept_exception(const format::KeptExceptionRecord& record) {
        if (record.time == 0) return;
        const std::string message = read::text_of(record.message);
        Exception kept{read::text_of(record.type),
                       message,
                       record.tid,
                       {id_, record.stack},
                       time(record.time),
                       relayed_exception(message),
                       record.future == format::kHandledAtExit};
        if (!kept.was_caught) return run_.kept_exceptions.push_back(std::move(kept));
        if (file_.header.state == format::ImageState::exited && file_.header.exit_code == 1 &&
            is_cause_of_exit(run_, kept, run_[StackRef{id_, file_.header.python_exit}]))
            run_.exceptions.push_back(std::move(kept));
    }

    void add_holds(const format::HoldBlock& block) {
        if (!is_within(block.state, HolderState::running, HolderState::left_behind_by_fork)) return;
        const std::optional<ProcessId> origin = directory_.process(block.image);
        const std::optional<ThreadId> holder =
            origin ? directory_.thread(*origin, block.thread) : std::nullopt;
        const auto add = [&](const format::Hold& hold) {
            if (hold.lock.address == 0 || !is_known(hold.lock.kind)) return;
            run_.holds.push_back({lock_use(hold.lock), time(hold.since), block.state, id_, origin, holder,
                                  block.pid, block.tid, block.ended != 0 ? time(block.ended) : Time{}});
        };
        std::ranges::for_each(block.holds, add);
        // One that was queuing for the lock did not have it.
        const bool was_queuing = holder && run_[*holder].wait && run_[*holder].wait->was_seen_busy;
        format::Hold caught{block.in_flight, file_.last_event};
        caught.lock.flags |= format::kUnconfirmed;
        if (block.state == HolderState::running && !image_.is_running && !was_queuing) add(caught);
    }

    void add_fact(const format::OrderFact& record) {
        if (record.thread == format::ThreadSerial::none || record.held_count > format::OrderFact::kMostHeld)
            return;
        const std::span held(record.held, record.held_count);
        if (!is_known(record.taken.kind) || !std::ranges::all_of(held, is_known, &format::LockUse::kind))
            return;
        OrderFact fact{id_,
                       directory_.thread(id_, record.thread),
                       record.tid,
                       time(record.time),
                       time(record.since),
                       lock_use(record.taken),
                       {}};
        fact.rounds = record.rounds;
        fact.is_under_gil = record.under_gil != 0;
        for (const format::LockUse& use : held) fact.held.push_back(lock_use(use));
        run_.order_facts.push_back(std::move(fact));
    }

    void add_note(const format::LockNote& record) {
        if (record.id == format::LockId::none) return;
        LockNote& note = run_.lock_notes[lock_id(record.id, 0)];
        if (note.order == 0) note.order = run_.lock_notes.size();
        note.flags |= record.flags;
        if (note.origin.id == format::StackId::none) note.origin = {id_, record.origin};
        if (note.name.empty()) note.name = read::text_of(record.name);
    }

    void add_contention(const format::Contention& record) {
        if (!is_known(record.lock.kind)) return;
        run_.contention.push_back(
            {lock_use(record.lock), record.waits, duration(record.waited), duration(record.longest)});
    }

    void add_signal(const format::SignalRecord& record) {
        if (record.time == 0 || record.check != record.checksum()) return;
        const std::optional<ThreadId> thread = directory_.thread(id_, record.thread);
        if (!thread) return;
        run_.watch.signals.push_back({record.kind,
                                      lock_id(format::LockId(record.object), 0).value,
                                      *thread,
                                      {id_, record.stack},
                                      time(record.time),
                                      record.count});
    }

    void add_places(const format::PlaceRecord& record) {
        const bool is_handed_over = record.kept == format::PlaceRecord::kHandedOver;
        if (record.time == 0 || (record.kept < 0 && !is_handed_over)) return;
        run_.watch.places.push_back({lock_id(record.semaphore, 0).value,
                                     directory_.thread(id_, record.thread),
                                     record.tid,
                                     {id_, record.stack},
                                     time(record.time),
                                     uint32_t(std::max(record.kept, 0)),
                                     record.has_given_back != 0,
                                     is_handed_over});
    }

    void add_counts(const format::CallCounts& record) {
        if (record.name == format::TextId::none || call_names_[record.call].empty()) return;
        add_to(run_.calls[call_names_[record.call]], {record.count, record.errors, duration(record.elapsed)});
    }

    const read::Image& image_;
    const read::ImageFile& file_;
    ProcessId id_;
    Directory& directory_;
    Run& run_;
    std::map<format::CallId, std::string> call_names_;
};

}  // namespace

uint64_t on_host(const format::FileHeader& header, format::LockId id) {
    const uint64_t host = std::hash<std::string>()(read::text_of(header.boot_id));
    return uint64_t(id) ^ (host & ~format::kSharedLockBit);
}

std::map<format::CallId, std::string> call_names(const read::Image& image) {
    std::map<format::CallId, std::string> names;
    image.file.call_counts.for_each([&](const format::CallCounts& counts) {
        if (counts.name != format::TextId::none && !names.contains(counts.call))
            names[counts.call] = image.text(counts.name);
    });
    return names;
}

Run build_run(const read::Recording& recording) {
    Run run;
    run.id = recording.folders.front().id;
    run.began = std::chrono::sys_time<Time>(Time(recording.start_realtime_ns & INT64_MAX));
    run.damage = recording.damage;
    run.names = names_for(recording);
    for (const read::RunFolder& folder : recording.folders) {
        run.folders.push_back(folder.path);
        run.other_runs.insert(run.other_runs.end(), folder.other_runs.begin(), folder.other_runs.end());
        if (folder.is_incomplete) {
            run.damage.emplace_back(
                "the recorder could not write all of this run, so processes or records may be missing");
        }
    }
#define GPUTRACE_LOSS(name, meaning) {#name, meaning},
    run.losses = {GPUTRACE_LOSSES(GPUTRACE_LOSS)};
    for (const format::Loss loss :
         {format::Loss::old_signals, format::Loss::closed_holds, format::Loss::fork_nesting})
        run.losses[size_t(loss)].is_everyday = true;
#undef GPUTRACE_LOSS

    Directory directory;
    for (size_t i = 0; i < recording.images.size(); ++i) {
        ImageTranslator(recording.images[i], ProcessId(i), directory, run).translate();
    }
    trace_lineage(recording, directory, run);
    std::optional<ImageTranslator> latest;
    const auto translator = [&](ProcessId process) -> ImageTranslator& {
        if (!latest || latest->id() != process)
            latest.emplace(recording.images[size_t(process)], process, directory, run);
        return *latest;
    };
    add_sightings(
        recording, directory, run,
        {[&](ThreadId id, const read::SeenThread& seen) { translator(run[id].process).restore(id, seen); },
         [&](ProcessId id, const read::FrozenTables& tables) { translator(id).restore(tables); }});
    add_dependencies(run);
    add_meant_releases(run);
    add_faults(recording, run);
    mark_profiler(recording, run);
    add_ranks(recording, run);
    return run;
}

}  // namespace gputrace
