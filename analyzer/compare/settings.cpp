// What the two runs were given: libraries, variables and devices.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <sstream>

#include "analyzer/compare/differences.h"

namespace gputrace::compare {
namespace {

using Values = std::set<std::string>;

std::optional<std::string> joined(const Values& values) {
    return values.empty() ? std::nullopt : std::optional(fmt::format("{}", fmt::join(values, " | ")));
}

// What is known of the libraries of one name, on one side.
struct Copies {
    Values paths;
    Values files;  // of those whose links are resolved
    Values sizes;
    Values build_ids;

    void add(const Library& library) {
        paths.insert(library.path);
        if (library.size != 0) files.insert(library.file());
        if (library.size != 0) sizes.insert(fmt::format("{} bytes", library.size));
        if (!library.build_id.empty()) build_ids.insert("build " + library.build_id.substr(0, 12));
    }
};

// Code that is compiled while the job runs has a new name each time.
bool is_temporary(const std::string& path) {
    return path.ends_with(" (deleted)") || path.starts_with("/memfd:");
}

std::optional<Setting> compare_library(const std::string& name, const Both<Copies>& copies,
                                       const Sides& sides) {
    if (copies[0].paths.empty() || copies[1].paths.empty()) {
        const size_t lacking = copies[0].paths.empty() ? 0 : 1;
        // A run that was cut short may not have got as far as loading it, or listing it.
        const bool is_list_whole = !sides[lacking]->is_of_older_recorder && sides[lacking]->ending &&
                                   sides[lacking]->ending->kind == Ending::Kind::exited;
        return Setting{name,
                       {joined(copies[0].paths), joined(copies[1].paths)},
                       is_list_whole && !std::ranges::all_of(copies[1 - lacking].paths, is_temporary)};
    }
    for (const auto fact : {&Copies::files, &Copies::build_ids, &Copies::sizes}) {
        const Values& a = copies[0].*fact;
        const Values& b = copies[1].*fact;
        // One side may know it of more copies than the other.
        if (std::ranges::includes(a, b) || std::ranges::includes(b, a)) continue;
        // Two files of one name in different places are told apart best by those.
        const bool by_path = fact != &Copies::files && copies[0].paths != copies[1].paths;
        return Setting{
            name, {joined(by_path ? copies[0].paths : a), joined(by_path ? copies[1].paths : b)}, true};
    }
    if (copies[0].files.empty() || copies[1].files.empty() || copies[0].paths == copies[1].paths)
        return std::nullopt;
    return Setting{name, {joined(copies[0].paths), joined(copies[1].paths)}, false};
}

void compare_libraries(Differences& differences) {
    std::map<std::string, Both<Copies>> by_name;
    for (const size_t side : {0, 1}) {
        for (const Library& library : differences.sides[side]->libraries)
            by_name[library.name()][side].add(library);
    }
    for (const auto& [name, copies] : by_name) {
        if (const std::optional<Setting> setting = compare_library(name, copies, differences.sides))
            differences.libraries.push_back(*setting);
    }
}

// Those that say which job or rank this is, and where it runs.
bool is_identity(const std::string& name) {
    const auto begins = [&](std::string_view prefix) { return name.starts_with(prefix); };
    return name.ends_with("RANK") || name.ends_with("ID") || name == "CUDA_VISIBLE_DEVICES" ||
           std::ranges::any_of(std::array{"MASTER_", "PMIX_", "NV_SANITIZER_"}, begins);
}

std::string without_shim(std::string preload) {
    std::ranges::replace(preload, ' ', ':');
    std::istringstream entries(preload);
    std::string rest;
    for (std::string entry; std::getline(entries, entry, ':');) {
        if (!entry.empty() && Library{entry, 0, ""}.name() != "libgputrace")
            rest += (rest.empty() ? "" : ":") + entry;
    }
    return rest;
}

void compare_variables(Differences& differences) {
    std::map<std::string, Both<Values>> by_name;
    for (const size_t side : {0, 1}) {
        for (const auto& [name, values] : differences.sides[side]->variables) {
            for (const std::string& value : values) {
                if (name != "LD_PRELOAD") by_name[name][side].insert(value);
                if (name == "LD_PRELOAD" && !without_shim(value).empty())
                    by_name[name][side].insert(without_shim(value));
            }
        }
    }
    for (const auto& [name, values] : by_name) {
        if (values[0] == values[1]) continue;
        const bool is_in_one = values[0].empty() || values[1].empty();
        differences.variables.push_back(
            {name, {joined(values[0]), joined(values[1])}, is_in_one || !is_identity(name)});
    }
}

}  // namespace

void compare_settings(Differences& differences) {
    compare_libraries(differences);
    compare_variables(differences);
    const Values& a = differences.sides[0]->devices;
    const Values& b = differences.sides[1]->devices;
    // Two ranks, or two runs, are expected to be on different cards of one model.
    if (!a.empty() && !b.empty() && a != b)
        differences.devices.push_back({"device", {joined(a), joined(b)}, true});
    for (std::vector<Setting>* settings : {&differences.libraries, &differences.variables})
        std::ranges::stable_sort(*settings, std::greater(), &Setting::is_significant);
}

}  // namespace gputrace::compare
