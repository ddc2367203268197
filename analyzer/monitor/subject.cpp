#include "analyzer/monitor/subject.h"

#include <fmt/format.h>
#include <sys/syscall.h>

#include <algorithm>
#include <span>
#include <utility>

#include "analyzer/monitor/system_calls.h"

namespace gputrace::monitor {
namespace {

constexpr size_t kEnoughRuns = 16;
constexpr size_t kFewestRuns = 13;  // with fewer, a spin can look like progress by chance
constexpr size_t kEnoughSleeps = 7;
constexpr size_t kFewestSleeps = 3;
constexpr size_t kMostSamples = 24;
constexpr size_t kFewPlaces = 8;
constexpr size_t kStackWords = 192;
constexpr size_t kInnermostFrames = 6;
constexpr uint64_t kLargestData = 64 << 10;

bool is_own_frame(const PythonFrame& frame) { return !frame.frame.is_in_library(); }

}  // namespace

Stack Instruments::stack_of(const Walk& walk, const std::vector<PythonFrame>& python_frames) {
    const symbols::Path native = unwinder.name(walk, python.address_in_interpreter());
    Stack stack = python_frames.empty() ? symbols::flatten(native)
                                        : symbols::interleave(native, path_of(python_frames));
    for (Frame& frame : stack.frames) python.own_code().mark(frame);
    return stack;
}

Subject::Subject(Task task, uint64_t handle, Instruments& instruments, bool is_at_work, bool may_stop)
    : task_(task),
      instruments_(&instruments),
      python_state_(instruments.python.find_state(handle)),
      is_at_work_(is_at_work),
      may_stop_(may_stop && !is_at_work),
      began_(monotonic_now()),
      first_(counters_of(task).value_or(Counters{})),
      last_runtime_(first_.runtime),
      asleep_(instruments.memory, instruments.python.header_size(),
              python_state_ != 0 ? &instruments.objects : nullptr),
      awake_(instruments.memory, instruments.python.header_size()),
      objects_awake_(instruments.memory, instruments.python.header_size(), &instruments.objects),
      inside_call_(instruments.memory),
      yields_(instruments.memory, python_state_ != 0 ? instruments.python.address_in_interpreter() : 0),
      mpi_wait_(instruments.memory, instruments.unwinder) {
    const SystemCall first = system_call_of(task);
    if (first.is_blocked() && has_timeout(first) && !is_at_work) observe_sleeping(first);
}

bool Subject::is_own(uint64_t address) const {
    const Region* region = instruments_->memory.region_of(address);
    if (region == nullptr || !region->path.starts_with('/') || region->is_ours()) return false;
    Frame frame{"", "", 0, region->path};
    instruments_->python.own_code().mark(frame);
    return !frame.is_in_library();
}

// An extension that paces its steps keeps their count where Python's variables do not lead.
bool Subject::is_extension_of_sleeping_job(uint64_t address) const {
    const Region* region = instruments_->memory.region_of(address);
    if (task_.tid != task_.pid || !call.is_blocked() || call.number == SYS_futex || region == nullptr)
        return false;
    const std::string_view installed = installed_part_of(region->path);
    return !installed.empty() && !installed.starts_with("torch/") && !installed.starts_with("nvidia/") &&
           !installed.starts_with("mpi4py/");
}

void Subject::observe() {
    const std::optional<Counters> counters = counters_of(task_);
    if (!counters || std::exchange(last_runtime_, counters->runtime) == counters->runtime) return;
    ++rounds_;
    if (is_at_work_) return;
    const SystemCall now = system_call_of(task_);
    runs_in_a_row_ = now.state == SystemCall::State::running ? runs_in_a_row_ + 1 : 0;
    // A transfer that is under way would be cut short by a stop. It sleeps often, and our stop counts once.
    const uint64_t switches =
        number_after(read_text(task_.path("status")), "voluntary_ctxt_switches:").value_or(0);
    has_slept_ = switches - std::exchange(switches_, switches) > 1;
    if (now.is_blocked() && has_timeout(now)) {
        ++(now.number == SYS_futex ? futex_waits_ : sleeps_);
        observe_sleeping(now);
    }
    if (now.state == SystemCall::State::running || now.number == SYS_futex) observe_running();
}

// A library's frames hold its timeouts and the time left. Only the program's own variables tell of progress.
void Subject::observe_sleeping(const SystemCall& sleeping) {
    if (asleep_.samples() >= kMostSamples) return;
    const Moment moment = moment_of_blocked(instruments_->memory, sleeping);
    Walk stack = instruments_->unwinder.walk(moment);
    std::vector<PythonFrame> frames = instruments_->python.frames(python_state_);
    if (system_call_of(task_).stack_pointer != sleeping.stack_pointer) return;  // it has woken meanwhile
    call = sleeping;
    walk = std::move(stack);
    python_frames = std::move(frames);
    note_place(walk);
    if (sleeping.number == SYS_futex) instruments_->timed_futexes.insert(sleeping.arguments[0]);
    if (asleep_.samples() == 0) {
        watch_python(asleep_, true, 12);
        watch_native(moment, walk);
    }
    asleep_.sample();
    // It may have gone round since the last reading. Sampling that state twice would look like no change.
    last_runtime_ = counters_of(task_).value_or(first_).runtime;
}

void Subject::observe_running() {
    if (awake_.samples() >= kMostSamples && moments_.size() >= kEnoughRuns) return;
    const bool stops = may_stop_ && !has_slept_ && runs_in_a_row_ >= 2 && moments_.size() < kEnoughRuns;
    std::optional<Moment> moment = stops ? stop_briefly(instruments_->memory, task_) : std::nullopt;
    if (!moment && python_state_ == 0) return;
    std::vector<PythonFrame> sleeping_frames =
        std::exchange(python_frames, instruments_->python.frames(python_state_));
    const Walk stack = moment ? instruments_->unwinder.walk(*moment) : Walk{};
    note_place(stack);
    if (awake_.samples() == 0) {
        watch_python(awake_, false, 3);
        watch_python(objects_awake_, true, 5);
        // A library's function that is one long loop has the only count of how far it has got.
        const size_t innermost = std::min<size_t>(python_frames.size(), kInnermostFrames);
        for (const PythonFrame& frame : std::span(python_frames).first(innermost)) {
            if (!is_own_frame(frame)) objects_awake_.add_frame(frame, 0);
        }
    }
    // The interpreter counts jumps in the bytecode itself, which can lie beside a variable's object.
    for (const PythonFrame& frame : python_frames) awake_.ignore(frame.code, frame.code_end);
    if (moment) {
        const Region* region = instruments_->memory.region_of(moment->program_counter);
        reads_clock_ = reads_clock_ || (region != nullptr && region->path == "[vdso]");
        if (moment->fault) faults.push_back({*moment->fault, stack});
        yields_.add(*moment, stack);
        mpi_wait_.add(*moment, stack);
        instruments_->running_threads.insert(task_.tid);
        stack_pointer_ = moment->stack_pointer;
        if (moments_.empty() && python_state_ == 0) {
            if (!mpi_wait_.is_possible()) awake_.add_pointees(moment->registers, 2);
            watch_native(*moment, stack);
        }
        if (!python_frames.empty()) {
            instructions_.emplace(python_frames.size(), python_frames[0].offset);
            if (inside_call_.samples() == 0) {
                inside_call_.add_range(moment->stack_pointer, 2 * kStackWords, 2);
                inside_call_.add_pointees(moment->registers, 2);
            }
            inside_call_.sample();
        }
        moments_.push_back(std::move(moment->vectors));
        moments_.back().insert(moments_.back().end(), moment->registers.begin(), moment->registers.end() - 1);
    }
    // Frames that are read while they change can lack the outer ones. Whole readings agree on the outermost.
    const size_t agreeing = ++outermost_[python_frames.empty() ? "" : python_frames.back().frame.function];
    if (std::ranges::all_of(outermost_, [&](const auto& other) { return other.second <= agreeing; })) {
        running_frames_ = python_frames;
        if (moment) running_walk_ = stack;
    }
    python_frames = std::move(sleeping_frames);
    if (awake_.samples() >= kMostSamples) return;
    awake_.sample();
    objects_awake_.sample();
}

void Subject::watch_python(Surroundings& watched, bool own_frames_only, int depth) {
    size_t count = 0;
    for (const PythonFrame& frame : python_frames) {
        // The frames that a loop calls come and go, and so do their variables.
        const bool is_passing = !is_own_frame(frame) && std::ranges::any_of(python_frames, is_own_frame);
        if (is_passing || (own_frames_only && !is_own_frame(frame)) || ++count > kInnermostFrames) continue;
        watched.add_frame(frame, depth);
        const auto [entries, words] = instruments_->python.entries_of(frame.globals);
        if (is_own_frame(frame)) watched.add_variables(entries, words, depth - 1);
    }
}

// The stack from the program's innermost frame on, and the global variables of that frame's module.
void Subject::watch_native(const Moment& moment, const Walk& stack) {
    Surroundings& watched = moment.registers.empty() ? asleep_ : awake_;
    const auto own = std::ranges::find_if(stack.addresses, [&](uint64_t address) {
        return is_own(address) || (moment.registers.empty() && is_extension_of_sleeping_job(address));
    });
    if (own == stack.addresses.end()) return;
    const size_t skipped =
        own == stack.addresses.begin() ? 0 : std::ranges::find(moment.stack, *own + 1) - moment.stack.begin();
    // A sleeper's registers have been saved below that, by the functions that it called.
    const size_t first = moment.registers.empty() && call.number != SYS_futex ? 0 : skipped;
    watched.add_range(moment.stack_pointer + 8 * first, skipped - first + kStackWords, 2);
    // A function that calls no other keeps its variables below the stack pointer.
    if (own == stack.addresses.begin()) watched.add_range(moment.stack_pointer - 128, 16, 1);
    const std::string& module = instruments_->memory.region_of(*own)->path;
    bool follows_data = false;
    for (const Region& region : instruments_->memory.regions()) {
        const bool is_data = region.is_writable && region.path == module;
        if (is_data || (follows_data && region.path.empty()))
            watched.add_range(region.begin, std::min(region.end - region.begin, kLargestData) / 8, 1);
        follows_data = is_data;
    }
}

// Lines of the program's own Python, or else roughly where its own native code is.
void Subject::note_place(const Walk& stack) {
    constexpr uint64_t kSomeLines = 64;
    std::string place;
    const bool has_own = std::ranges::any_of(python_frames, is_own_frame);
    for (const PythonFrame& frame : python_frames) {
        if (is_own_frame(frame) || !has_own)
            place += fmt::format("{}:{} ", frame.frame.function, has_own ? frame.frame.line : 0);
    }
    for (const uint64_t address : stack.addresses) {
        if (python_frames.empty() && is_own(address)) place += fmt::format("{:x} ", address / kSomeLines);
    }
    places_.insert(place);
}

bool Subject::is_in_compiler() const {
    return std::ranges::any_of(walk.addresses, [&](uint64_t address) {
        const Region* region = instruments_->memory.region_of(address);
        return region != nullptr && region->path.find("libnvidia-ptxjitcompiler") != std::string::npos;
    });
}

bool Subject::wants_more(bool waits_for_sleepers) const {
    if (is_at_work_) return false;
    if (runs_in_a_row_ != 0 && sleeps_ == 0)
        return (awake_.samples() < kEnoughRuns || (may_stop_ && moments_.size() < kFewestRuns)) &&
               rounds_ < 4 * kEnoughRuns;
    if (has_woken() && monotonic_now() - began_ < kSecond)
        return asleep_.samples() < kEnoughSleeps && rounds_ < 2 * kEnoughSleeps;
    const bool is_main_sleeper = task_.tid == task_.pid && asleep_.samples() != 0;
    return (has_woken() || waits_for_sleepers) && is_main_sleeper && asleep_.samples() < kFewestSleeps;
}

bool Subject::is_getting_somewhere() const {
    if (places_.size() > kFewPlaces) return true;
    // One sample cannot show a change, and a main thread is not to be accused without that.
    if (activity == Activity::polling)
        return asleep_.samples() < (task_.tid == task_.pid ? 2U : 1U) ||
               asleep_.has_advanced(instruments_->timed_futexes);
    // Only the registers show the work of native code that Python has called.
    if (awake_.samples() < kFewestRuns || moments_.size() < kFewestRuns) return true;
    const bool has_advanced = awake_.has_advanced() || objects_awake_.has_a_rising_number();
    if (mpi_wait_.is_possible()) {
        return !mpi_wait_.marks_of_callers() || mpi_wait_.moves_data() ||
               (!is_yielding() && (has_advanced || !mpi_wait_.stays_in_a_waiting_function()));
    }
    if (yields_.is_doing_mathematics() || (yields_.may_be_at_a_barrier() && has_advanced)) return true;
    // Whoever yields the processor is waiting, even if it counts its attempts; unless it keeps getting on.
    if (is_yielding())
        return yields_.have_many_paths() ||
               (yields_.are_the_program_s() && instruments_->running_threads.size() > 1 &&
                awake_.shows_work_of_a_team(stack_pointer_));
    return has_advanced || (instructions_.size() == 1 && inside_call_.has_advanced()) ||
           any_is_ever_new(moments_);
}

bool Subject::conclude() {
    constexpr double kBusy = 0.3;
    const SystemCall now = system_call_of(task_);
    const std::optional<Status> status = status_of(task_);
    if (!status || status->state == 'Z' || status->state == 'X') return false;
    state = status->state;
    const bool is_in_its_loop =
        has_woken() && !is_at_work_ && (!now.is_blocked() || has_timeout(now)) && !places_.empty();
    if (!is_in_its_loop) {
        call = now;
        walk = now.is_blocked() ? instruments_->unwinder.walk(moment_of_blocked(instruments_->memory, now))
                                : Walk{};
        python_frames = instruments_->python.frames(python_state_);
    }
    const Counters last = counters_of(task_).value_or(first_);
    const auto elapsed = double(monotonic_now() - began_);
    runtime = last.runtime;
    cpu_share = double(last.runtime - first_.runtime) / elapsed;
    if (runtime == first_.runtime && state != 'R') {
        activity = state == 'T' || state == 't' ? Activity::stopped : Activity::blocked;
        return true;
    }
    // Threads that share the GIL sleep in a futex between their turns.
    const size_t sleeps = sleeps_ + (cpu_share < kBusy / 6 ? futex_waits_ : 0);
    const bool wants_processor = cpu_share + double(last.queued - first_.queued) / elapsed > kBusy;
    activity = sleeps * 6 < rounds_ && (wants_processor || cpu_share >= kBusy / 6) ? Activity::spinning
                                                                                   : Activity::polling;
    if (activity == Activity::spinning) call = {SystemCall::State::running};
    if (is_in_its_loop && (activity == Activity::spinning || asleep_.samples() == 0)) {
        walk = running_walk_;
        python_frames = running_frames_;
    }
    if (!is_in_its_loop || is_getting_somewhere()) activity = Activity::computing;
    if (activity == Activity::spinning && mpi_wait_.is_possible()) {
        call_marks = mpi_wait_.marks_of_callers().value_or(call_marks);
        call_marks.insert(call_marks.begin(), is_yielding() ? 0 : objects_awake_.sum_of_numbers());
    }
    return true;
}

}  // namespace gputrace::monitor
