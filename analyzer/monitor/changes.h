// Whether a loop gets anywhere. Work leaves some word of memory with ever new values: a counter, a sum, a
// position. In a spin or a poll every word keeps coming back to the same few, apart from readings of clocks.
#pragma once

#include <map>
#include <set>
#include <span>
#include <vector>

#include "analyzer/monitor/python_objects.h"

namespace gputrace::monitor {

// For the values of one word, sample after sample.
bool advances(std::span<const uint64_t> values);

// Whether a word could be the present time by any of the usual clocks, in any of the usual units.
class Clocks {
public:
    Clocks();
    bool is_reading(uint64_t word) const;
    bool is_seconds(uint64_t word) const;

private:
    std::vector<double> seconds_;
    double cycles_;
};

// `samples` are of the same words. With few, any change counts, since none has had the chance to come back.
bool any_advances(const std::vector<std::vector<uint64_t>>& samples);

// Registers hold all sorts of things in turn, so there it takes a new value in nearly every sample.
bool any_is_ever_new(std::vector<std::vector<uint64_t>> samples);

// The memory around a loop's variables.
class Surroundings {
public:
    // With `objects`, it keeps to what Python's variables really lead to.
    explicit Surroundings(const Remote& memory, size_t object_header = kObjectHeader,
                          PythonObjects* objects = nullptr)
        : memory_(&memory), object_header_(object_header), objects_(objects) {}

    // Watches these words, and what they point to through `depth` pointers.
    void add_range(uint64_t address, size_t count, int depth);
    void add_pointees(std::span<const uint64_t> words, int depth);

    // Also the numbers that these words point to at each sample: CPython's are objects, and move as they
    // change.
    void add_variables(uint64_t address, size_t count, int depth);

    // Likewise. Its stack of values has the iterators of its loops, but also pointers to what it has dropped,
    // whose memory any thread may use next.
    void add_frame(const PythonFrame& frame, int depth);

    // Changes from `begin` to before `end` are no progress.
    void ignore(uint64_t begin, uint64_t end) { ignored_[end] = begin; }

    void sample();
    size_t samples() const { return samples_; }

    // A condition variable counts its waits, so what is around these futexes is left out.
    bool has_advanced(const std::set<uint64_t>& futexes = {}) const;

    // Of those that add_variables and `objects` have led to.
    bool has_a_rising_number() const;
    uint64_t sum_of_numbers() const;

    // Outside the stack that has this address: a word advances that is no counter, or two counters do in
    // step.
    bool shows_work_of_a_team(uint64_t stack_pointer) const;

private:
    struct Range {
        size_t count;
        std::vector<std::vector<uint64_t>> samples;
        std::vector<size_t> values;  // the words that point to a number or a text, or may
    };

    std::vector<uint64_t> add_words(uint64_t address, size_t count);
    std::set<uint64_t> fractions_of_seconds() const;

    const Remote* memory_;
    size_t object_header_;
    PythonObjects* objects_;
    std::map<uint64_t, Range> ranges_;
    std::map<uint64_t, uint64_t> ignored_;  // beginnings, by their ends
    size_t samples_ = 0;
};

}  // namespace gputrace::monitor
