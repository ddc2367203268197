#include "analyzer/read/json_file.h"

#include <algorithm>
#include <fstream>

namespace gputrace::read {
namespace {

using Json = nlohmann::json;

constexpr int kDeepest = 32;

bool is_tame(const Json& value, int depth) {
    if (value.is_number_float()) return value >= 0 && value <= INT32_MAX;
    return !value.is_structured() ||
           (depth < kDeepest && std::all_of(value.begin(), value.end(),
                                            [&](const Json& member) { return is_tame(member, depth + 1); }));
}

}  // namespace

std::optional<Json> load_json(const std::filesystem::path& path) {
    Json json = Json::parse(std::ifstream(path), nullptr, false);
    if (json.is_discarded() || !is_tame(json, 0)) return std::nullopt;
    return std::make_optional(std::move(json));
}

}  // namespace gputrace::read
