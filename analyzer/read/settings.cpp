#include "analyzer/read/settings.h"

#include <algorithm>
#include <cstdint>
#include <cstdlib>

namespace gputrace::read {

std::string variable(const char* name) {
    const char* value = std::getenv(name);
    return value != nullptr ? value : "";
}

std::string variable(const std::map<std::string, std::string>& environment, const char* name) {
    const auto found = environment.find(name);
    return found != environment.end() ? found->second : "";
}

bool skips(std::string_view value, std::string_view part) {
    while (!value.empty()) {
        const std::string_view name = value.substr(0, value.find_first_of(", "));
        if (name == part) return true;
        value.remove_prefix(std::min(name.size() + 1, value.size()));
    }
    return false;
}

std::chrono::nanoseconds stall_time(const std::string& value) {
    char* end = nullptr;
    const double seconds = std::strtod(value.c_str(), &end);
    const bool is_number = value.find_first_not_of("0123456789.") == std::string::npos && *end == '\0';
    if (!is_number || seconds <= 0) return std::chrono::seconds(60);
    return std::chrono::nanoseconds(int64_t(std::clamp(seconds, 0.1, 1e7) * 1e9));
}

}  // namespace gputrace::read
