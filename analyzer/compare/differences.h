// What differs between two sides. A difference is significant if two runs of one healthy job would not have
// it.
#pragma once

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "analyzer/compare/side.h"

namespace gputrace::compare {

template <class T>
using Both = std::array<T, 2>;  // A's, then B's

using Sides = Both<const Side*>;

struct FindingInOne {
    size_t side = 0;
    const Finding* finding = nullptr;
};

// A library, variable or device.
struct Setting {
    std::string name;
    Both<std::optional<std::string>> values;
    bool is_significant = false;
};

struct Change {
    enum class Unit { count, bytes, nanoseconds };

    std::string what;  // a function or a resource
    const Stack* stack = nullptr;
    Both<uint64_t> amounts{};
    Unit unit = Unit::count;
    bool is_significant = false;
};

// One function's calls, where a side is a profiler's file.
struct CountCheck {
    enum class Result { equal, different, partly_recorded, not_recorded };

    std::string function;
    Both<uint64_t> counts{};
    Result result = Result::equal;
    std::string why;  // for the last two
};

struct Divergence {
    struct Point {
        const ThreadCalls* thread = nullptr;      // null if the side has no such thread
        const ThreadCalls::Step* next = nullptr;  // null if it made no more calls
        uint64_t length = 0;
    };

    uint64_t agreed = 0;                      // calls before it
    const ThreadCalls::Step* last = nullptr;  // of those
    Both<Point> points;
    bool is_significant = false;
};

struct OrderOfCalls {
    uint64_t compared = 0;
    bool is_partial = false;  // later calls were not recorded, or too many to go through
    std::optional<Divergence> divergence;
};

// In each list, the largest and the significant come first.
struct Differences {
    Sides sides{};
    bool endings_differ = false;
    std::string explanation;  // may be empty
    std::vector<FindingInOne> findings;
    std::vector<Setting> libraries;
    std::vector<Setting> variables;
    std::vector<Setting> devices;
    std::vector<Change> calls;
    std::vector<Change> errors;
    std::vector<Change> waits;
    std::vector<Change> threads;
    std::vector<Change> peaks;
    std::vector<CountCheck> checks;
    OrderOfCalls order;

    bool has_profile() const { return sides[0]->profile != nullptr || sides[1]->profile != nullptr; }
    bool is_significant() const;
};

// The sides must outlive the result.
Differences differences_between(const Side& a, const Side& b);

// Its steps, a file each.
void compare_settings(Differences& differences);
void compare_sites(Differences& differences);
void check_counts(Differences& differences);
OrderOfCalls compare_order(const Differences& differences);

}  // namespace gputrace::compare
