#include "analyzer/monitor/yields.h"

#include <algorithm>
#include <filesystem>

#include "analyzer/model/stack_kinds.h"
#include "analyzer/monitor/mpi_wait.h"
#include "analyzer/monitor/statements.h"

namespace gputrace::monitor {
namespace {

// These go through many functions as they poll for a device or a peer.
bool waits_for_others(const Frame& frame) {
    return frame.is_in_nvidia_library() || is_part_of_mpi(frame.module) ||
           has_any_part(frame.module, {"/libgloo"});
}

bool does_mathematics(const Frame& frame) {
    const std::string file = std::filesystem::path(frame.module).filename();
    return file.starts_with("lib") && has_any_part(file, {"blas", "blis", "lapack", "mkl_", "fftw", "dnnl"});
}

}  // namespace

Frame Yields::module_at(uint64_t address) const {
    const Region* region = memory_->region_of(address);
    return {"", "", 0, region != nullptr ? region->path : ""};
}

bool Yields::is_only_a_caller_or_callee(const Frame& frame) const {
    return is_in_language_runtime(frame) || !frame.module.starts_with('/') ||
           has_any_part(frame.module, {"/libffi", "/_ctypes.", "/libgputrace"}) ||
           (interpreter_ != 0 && frame.module == module_at(interpreter_).module);
}

void Yields::add(const Moment& moment, const Walk& stack) {
    constexpr uint64_t kOneLoop = 1024;
    ++moments_;
    yields_ += moment.is_yielding ? 1 : 0;
    std::vector<Frame> frames;
    frames.reserve(stack.addresses.size());
    for (const uint64_t address : stack.addresses) frames.push_back(module_at(address));
    if (std::ranges::any_of(frames, waits_for_others)) return;

    const auto yielder = std::ranges::find_if_not(frames, is_in_language_runtime);
    if (moment.is_yielding && yielder != frames.end() && !is_only_a_caller_or_callee(*yielder)) {
        is_in_openmp_ = is_in_openmp_ || is_in_openmp(*yielder);
        is_in_a_library_ = true;
        is_in_the_program_ = is_in_the_program_ || !yielder->is_in_library();
    }
    is_in_mathematics_ = is_in_mathematics_ || std::ranges::any_of(frames, does_mathematics);
    std::vector<uint64_t> path;
    for (size_t i = 0; i < frames.size(); ++i) {
        if (frames[i].is_in_library() && !is_only_a_caller_or_callee(frames[i]) && !is_in_openmp(frames[i]))
            path.push_back(path.empty() ? stack.addresses[i] / kOneLoop : stack.addresses[i]);
    }
    if (!path.empty()) paths_.insert(std::move(path));
}

}  // namespace gputrace::monitor
