#include "analyzer/symbols/known_names.h"

#include "analyzer/read/json_file.h"

namespace gputrace::symbols {

using Json = nlohmann::json;

std::string to_json(const KnownNames& names) {
    Json modules = Json::array();
    for (const auto& [key, module] : names) {
        Json addresses = Json::array();
        for (const auto& [address, frames] : module.frames) {
            Json chain = Json::array();
            for (const Frame& frame : frames)
                chain.push_back(Json::array({frame.function, frame.file, frame.line}));
            addresses.push_back(Json::array({address, chain}));
        }
        // A path need not be UTF-8, and must still match.
        modules.push_back({{"path", std::vector<uint8_t>(key.path.begin(), key.path.end())},
                           {"build_id", key.build_id},
                           {"problem", module.problem},
                           {"frames", addresses},
                           {"variables", module.variables}});
    }
    return modules.dump(-1, ' ', false, Json::error_handler_t::replace);
}

bool load_names(const std::filesystem::path& file, KnownNames& names) {
    std::error_code ignored;
    if (!std::filesystem::is_regular_file(file, ignored)) return true;
    const std::optional<Json> modules = read::load_json(file);
    if (!modules) return false;
    try {
        for (const Json& entry : *modules) {
            const auto bytes = entry.at("path").get<std::vector<uint8_t>>();
            const std::string path(bytes.begin(), bytes.end());
            ModuleNames& module = names[{path, entry.at("build_id").get<std::vector<uint8_t>>()}];
            module.is_packed = true;
            if (module.problem.empty()) module.problem = entry.at("problem").get<std::string>();
            module.variables.merge(entry.at("variables").get<std::map<uint64_t, std::string>>());
            for (const Json& pair : entry.at("frames")) {
                const auto address = pair.at(0).get<uint64_t>();
                std::vector<Frame> frames;
                for (const Json& frame : pair.at(1)) {
                    frames.push_back({frame.at(0).get<std::string>(), frame.at(1).get<std::string>(),
                                      frame.at(2).get<int>(), path, address, true});
                }
                if (frames.empty()) return false;
                frames.back().is_inlined = false;
                module.frames.emplace(address, std::move(frames));
            }
        }
    } catch (const Json::exception&) {
        return false;
    }
    return true;
}

}  // namespace gputrace::symbols
