#include "analyzer/profiles/profile.h"

#include <cctype>

namespace gputrace::profiles {

std::string public_name(std::string name) {
    for (size_t at = name.rfind('_'); at != std::string::npos && at != 0; at = name.rfind('_')) {
        const std::string suffix = name.substr(at + 1);
        const bool is_version = suffix.size() > 1 && suffix[0] == 'v' &&
                                suffix.find_first_not_of("0123456789", 1) == std::string::npos;
        if (!is_version && suffix != "ptsz" && suffix != "ptds") break;
        name.erase(at);
    }
    return name;
}

bool is_cuda_runtime_call(const std::string& function) {
    return function.starts_with("cuda") || function.starts_with("__cuda");
}

bool is_cuda_driver_call(const std::string& function) {
    return function.size() > 2 && function.starts_with("cu") && std::isupper(uint8_t(function[2])) != 0;
}

Coverage Profile::coverage_of(const std::string& function) const {
    if (is_cuda_runtime_call(function)) return has_cuda_calls ? Coverage::all : Coverage::none;
    if (is_cuda_driver_call(function)) return has_cuda_calls ? Coverage::some : Coverage::none;
    if (!has_system_calls) return Coverage::none;
    // These always take longer than nsys's threshold.
    return function == "pthread_create" || function == "fork" ? Coverage::all : Coverage::some;
}

bool Profile::knows_errors_of(const std::string& function) {
    return is_cuda_runtime_call(function) || is_cuda_driver_call(function);
}

std::vector<std::string> Profile::blind_spots() const {
    std::vector<std::string> sentences;
    sentences.push_back(
        has_cuda_calls ? tool + " records only some calls of the driver, not those that the runtime makes"
                       : "the file holds no CUDA calls");
    if (has_cuda_calls && tool == "nsys")
        sentences.emplace_back("by default nsys skips short CUDA calls such as cudaGetDevice altogether");
    sentences.push_back(
        has_system_calls
            ? tool +
                  " records only some calls of the operating system: none that is quick, such as an "
                  "uncontended lock, an unlock or sem_post, and none that never returned"
            : "the file holds no calls of the operating system");
    return sentences;
}

}  // namespace gputrace::profiles
