// What `gputrace doctor` tries.
#pragma once

#include <string>

namespace gputrace::cli {

struct Check {
    // A note is for what is absent and may not be wanted; after an error, nothing useful is recorded.
    enum class Status { ok, note, warning, error };

    Status status = Status::ok;
    std::string summary;
    std::string advice = {};
};

// Each may throw if it cannot even try. These run something under the recorder:
Check check_preloading();
Check check_monitor();
Check check_python();
Check check_cuda();
Check check_nvml();

// And these do not:
Check check_trace_folder();
Check check_reading_processes();
Check check_graphviz();

}  // namespace gputrace::cli
