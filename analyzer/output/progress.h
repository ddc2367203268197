// A line on stderr that says what is taking so long. It appears only on a terminal and only after half a
// second, and is erased when the work is done.
#pragma once

#include <atomic>
#include <cstddef>
#include <string>

namespace gputrace::output {

// They nest, and the innermost is the one shown.
class Progress {
public:
    // `total` is 0 if the work cannot be counted.
    explicit Progress(std::string activity, size_t total = 0);
    ~Progress();

    Progress(const Progress&) = delete;
    Progress& operator=(const Progress&) = delete;

    // From any thread.
    void advance(size_t steps = 1) { done_ += steps; }

    // "Reading files: 12 of 80"
    std::string text() const;

    // Erases the line, so that something else can be printed.
    static void give_way();

private:
    std::string activity_;
    size_t total_;
    std::atomic<size_t> done_ = 0;
};

}  // namespace gputrace::output
