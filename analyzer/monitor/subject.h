// One thread, watched for a moment to tell what it is doing.
#pragma once

#include <map>
#include <set>

#include "analyzer/model/sightings.h"
#include "analyzer/monitor/changes.h"
#include "analyzer/monitor/mpi_wait.h"
#include "analyzer/monitor/python_reader.h"
#include "analyzer/monitor/unwinder.h"
#include "analyzer/monitor/yields.h"

namespace gputrace::monitor {

// The means to look into one process.
struct Instruments {
    Instruments(Task task, const format::FileHeader& interpreter, const symbols::OwnCode& own_code,
                SymbolCache& symbols)
        : memory(task.tid),
          unwinder(memory, task.pid, symbols),
          python(memory, interpreter, own_code),
          objects(memory, python) {}

    Stack stack_of(const Walk& walk, const std::vector<PythonFrame>& python_frames);

    Remote memory;
    Unwinder unwinder;
    PythonReader python;
    PythonObjects objects;
    std::set<uint64_t> timed_futexes;  // that any of its threads has been seen to wait on
    std::set<int32_t> running_threads;
};

class Subject {
public:
    struct Fault {
        siginfo_t details;
        Walk walk;
    };

    // One that is known to be at work is only asked where it is, and never stopped.
    Subject(Task task, uint64_t handle, Instruments& instruments, bool is_at_work, bool may_stop);

    void observe();

    // Whether more time would tell more: it has not yet gone round its loop often enough.
    bool wants_more(bool waits_for_sleepers) const;

    // After the last observe(). False if the thread has ended.
    bool conclude();

    // Where it is, for a stack; and what it is doing, as far as can be told from outside.
    SystemCall call;
    Walk walk;
    std::vector<PythonFrame> python_frames;
    Activity activity = Activity::computing;
    double cpu_share = 0;
    uint64_t runtime = 0;
    char state = 0;
    std::vector<Fault> faults;         // that it had just met when it was stopped
    std::vector<uint64_t> call_marks;  // of a wait in MPI

    Task task() const { return task_; }
    uint64_t python_state() const { return python_state_; }
    bool has_woken() const { return rounds_ != 0; }
    bool is_in_compiler() const;
    bool reads_clock() const { return reads_clock_; }
    bool is_yielding() const { return yields_.are_usual(); }

private:
    void observe_running();
    void observe_sleeping(const SystemCall& sleeping);
    void watch_python(Surroundings& watched, bool own_frames_only, int depth);
    void watch_native(const Moment& moment, const Walk& stack);
    void note_place(const Walk& stack);
    bool is_own(uint64_t address) const;
    bool is_extension_of_sleeping_job(uint64_t address) const;
    bool is_getting_somewhere() const;

    Task task_;
    Instruments* instruments_;
    uint64_t python_state_;
    bool is_at_work_;
    bool may_stop_;
    uint64_t began_;
    Counters first_;
    uint64_t last_runtime_;
    size_t rounds_ = 0;  // in which it had run since the one before
    size_t sleeps_ = 0;
    size_t futex_waits_ = 0;
    size_t runs_in_a_row_ = 0;
    uint64_t stack_pointer_ = 0;
    uint64_t switches_ = 0;
    bool has_slept_ = true;
    bool reads_clock_ = false;
    std::vector<std::vector<uint64_t>> moments_;  // registers
    Walk running_walk_;
    std::vector<PythonFrame> running_frames_;
    std::map<std::string, size_t> outermost_;  // how often each function was that, while it ran
    std::set<std::string> places_;
    Surroundings asleep_;
    Surroundings awake_;
    Surroundings objects_awake_;  // farther, but only what the program's Python variables lead to
    // For a Python thread that never leaves one instruction: it is inside a call, which may be at work.
    std::set<std::pair<size_t, int64_t>> instructions_;
    Surroundings inside_call_;
    Yields yields_;
    MpiWait mpi_wait_;
};

}  // namespace gputrace::monitor
