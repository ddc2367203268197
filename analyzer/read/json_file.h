#pragma once

#include <filesystem>
#include <nlohmann/json.hpp>
#include <optional>

namespace gputrace::read {

// A JSON file of a trace. None if it is malformed, or has what the library is not safe with: deep nesting, or
// a fraction that an integer could not hold.
std::optional<nlohmann::json> load_json(const std::filesystem::path& path);

}  // namespace gputrace::read
