// An MPI library waits for its peers at full speed, and counts its rounds and reads timers as it does. So
// only where it is, and what lies outside its loop, can show that a thread gets on.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "analyzer/monitor/processor.h"
#include "analyzer/monitor/unwinder.h"

namespace gputrace::monitor {

// Or a library that one polls its network with.
bool is_part_of_mpi(const std::string& module);

class MpiWait {
public:
    MpiWait(const Remote& memory, Unwinder& unwinder) : memory_(&memory), unwinder_(&unwinder) {}

    void add(const Moment& moment, const Walk& stack);

    // Whether all moments so far were inside the library, and not in a function that it has called back.
    bool is_possible() const { return !has_left_ && !seen_.empty(); }

    // The program's loop around a call keeps its count in a register, which one of the library's outer
    // functions has saved; or in its own frame. These are digests of the stack from ever deeper of those
    // functions outwards; or nothing, if it has changed.
    std::optional<std::vector<uint64_t>> marks_of_callers() const;

    // Whether all moments were inside one call of a function that is named for waiting. A loop of collectives
    // is found in their other parts too.
    bool stays_in_a_waiting_function() const;

    // A large message is copied from inside such a function.
    bool moves_data() const;

private:
    struct Seen {
        std::vector<uint64_t> words;
        std::vector<uint64_t> addresses;
        size_t entry;  // index of the library's outermost frame
    };

    // How many outer frames all moments have in common.
    size_t shared_frames() const;
    std::vector<Frame> frames_at(std::span<const uint64_t> addresses) const;

    const Remote* memory_;
    Unwinder* unwinder_;
    std::vector<Seen> seen_;
    bool has_left_ = false;
};

// One call can outlast a snapshot, as a large transfer does, and the next one find another in its place.
bool are_marks_of_one_call(std::span<const uint64_t> a, std::span<const uint64_t> b);

}  // namespace gputrace::monitor
