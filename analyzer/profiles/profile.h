// What nsys or nvprof recorded.
#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "analyzer/model/cuda_sequence.h"
#include "analyzer/model/run.h"

namespace gputrace::profiles {

// How many of the calls of a function a profiler records.
enum class Coverage { none, some, all };

struct Profile {
    std::string path;
    std::string tool;  // "nsys" or "nvprof"
    std::string version;
    std::string command;
    Time duration{};  // from its first call to its last
    std::set<int32_t> pids;
    std::map<std::string, CallTotals> calls;  // by public name
    std::vector<CallSequence> sequences;      // if they were asked for
    bool has_cuda_calls = false;
    bool has_system_calls = false;

    Coverage coverage_of(const std::string& function) const;

    // Profilers do not say whether a call of the operating system failed.
    static bool knows_errors_of(const std::string& function);

    // What it leaves out, a sentence each.
    std::vector<std::string> blind_spots() const;
};

enum class Depth { totals, with_order };

// By its content. Nothing if `path` is not a profiler's file, and so may be a trace. Throws InputError.
std::optional<Profile> open_profile(const std::filesystem::path& path, Depth depth);

// "cudaMemcpy" for "cudaMemcpy_ptds_v7000".
std::string public_name(std::string name);

bool is_cuda_runtime_call(const std::string& function);
bool is_cuda_driver_call(const std::string& function);

}  // namespace gputrace::profiles
