// Where a running thread gives up the processor. That is how it waits, but a team of threads that works in
// short steps spends most of its time so too.
#pragma once

#include <set>
#include <vector>

#include "analyzer/monitor/processor.h"
#include "analyzer/monitor/unwinder.h"

namespace gputrace::monitor {

class Yields {
public:
    // `interpreter` is an address in it, or 0 for a thread that is not Python's.
    Yields(const Remote& memory, uint64_t interpreter) : memory_(&memory), interpreter_(interpreter) {}

    void add(const Moment& moment, const Walk& stack);

    // In most of the moments.
    bool are_usual() const { return yields_ * 2 > moments_; }

    // Then what the thread's variables say counts. For a thread of Python's that is any library that
    // computes, since only Python's variables are watched. Elsewhere a library's count of its attempts could
    // pass for progress.
    bool may_be_at_a_barrier() const { return is_in_openmp_ || (interpreter_ != 0 && is_in_a_library_); }

    bool are_the_program_s() const { return is_in_the_program_; }

    // A wait that never ends has one.
    bool have_many_paths() const { return paths_.size() >= 3; }

    // Such a loop can keep all that changes in registers, and some of those libraries wait without a yield.
    bool is_doing_mathematics() const { return is_in_mathematics_ && have_many_paths(); }

private:
    Frame module_at(uint64_t address) const;
    bool is_only_a_caller_or_callee(const Frame& frame) const;

    const Remote* memory_;
    uint64_t interpreter_;
    size_t moments_ = 0;
    size_t yields_ = 0;
    bool is_in_openmp_ = false;
    bool is_in_a_library_ = false;
    bool is_in_the_program_ = false;
    bool is_in_mathematics_ = false;
    std::set<std::vector<uint64_t>> paths_;  // through libraries that compute
};

}  // namespace gputrace::monitor
