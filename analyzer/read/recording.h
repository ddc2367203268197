// The files of one run, with the references between them resolved and one clock.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "analyzer/read/image_file.h"
#include "analyzer/read/trace_folder.h"

namespace gputrace::read {

// A straight line from one host's ticks to nanoseconds since the run began. All of a host's images
// share one, so that converting keeps the order of their events.
struct Clock {
    format::ClockAnchor origin{};
    int64_t origin_ns = 0;
    long double ns_per_tick = 1;

    int64_t time(format::Ticks ticks) const;
    int64_t duration(format::Ticks ticks) const;
    int64_t from_monotonic(uint64_t monotonic_ns) const;
};

struct Image {
    ImageFile file;
    const Image* forked_from = nullptr;
    Clock clock;
    bool is_running = false;
    std::optional<Outcome> outcome;

    // These follow references to the images that this one was forked from.
    std::string text(format::TextId id) const;
    const format::StackNode* stack_node(format::StackId id) const;
    const format::ModuleRecord* module(format::ModuleId id) const;
    // The one that loaded its program: this, or the first that it was forked from.
    const Image& origin() const;
    // The header of the one in which Python was started.
    const format::FileHeader& interpreter() const;
};

// Images are in the order in which they started. They point at each other, so it cannot be copied.
struct Recording {
    explicit Recording(std::vector<RunFolder> run_folders, const std::function<void()>& on_each_file = {});
    Recording(const Recording&) = delete;
    Recording& operator=(const Recording&) = delete;

    std::vector<RunFolder> folders;
    std::vector<Image> images;
    std::vector<std::string> damage;  // what could not be read, a sentence each
    uint64_t start_realtime_ns = 0;
    std::chrono::steady_clock::time_point opened = std::chrono::steady_clock::now();
};

}  // namespace gputrace::read
