#pragma once

#include <cstdint>
#include <string_view>

namespace gputrace::shim {

// What GPUTRACE_SKIP can leave out.
enum class Part : uint8_t {
    locks,
    semaphores,
    threads,
    processes,
    cuda,
    python,
    signals,
    monitor,
    memory,
    descriptors
};

// By GPUTRACE_HEAP: 0, unset or 1.
enum class HeapSampling : uint8_t { none, coarse, fine };

struct Settings {
    uint32_t skipped = 0;  // a bit per Part
    uint32_t ring_events = 4096;
    bool logs_gil_calls = false;
    HeapSampling heap = HeapSampling::coarse;

    bool skips(Part part) const { return (skipped >> unsigned(part) & 1) != 0; }
};

inline Settings settings;

// The value of NAME in an environment, or null. Not getenv: shells replace that with their own.
const char* find_variable(char* const* environment, std::string_view name);

// For before the settings have been read.
bool is_skipped_in(char* const* environment, Part part);

// A malformed variable keeps its default.
void read_settings(char* const* environment, bool complain_if_malformed);

}  // namespace gputrace::shim
