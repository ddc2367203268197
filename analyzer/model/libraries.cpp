#include "analyzer/model/libraries.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <span>

#include "analyzer/read/recording.h"

namespace gputrace {
namespace {

// The list has resolved paths and sizes. A module has a build id, and the path that it was opened by.
std::multimap<std::string, Library> own_libraries(const read::Image& image) {
    std::multimap<std::string, Library> libraries;
    image.file.libraries.for_each([&](const format::LibraryRecord& record) {
        if (record.path == format::TextId::none) return;
        Library library{image.text(record.path), record.size, ""};
        libraries.emplace(library.name(), library);
    });
    image.file.modules.for_each([&](const format::ModuleRecord& record) {
        if (record.path == format::TextId::none) return;
        const std::span id(record.build_id, std::min<size_t>(record.build_id_size, sizeof record.build_id));
        Library module{image.text(record.path), 0, fmt::format("{:02x}", fmt::join(id, ""))};
        const size_t namesakes = libraries.count(module.name());
        if (namesakes == 0) libraries.emplace(module.name(), module);
        if (namesakes == 1) libraries.find(module.name())->second.build_id = module.build_id;
    });
    return libraries;
}

}  // namespace

std::string Library::name() const {
    std::string stem = file();
    size_t end = stem.find(".so.");
    if (end == std::string::npos && stem.ends_with(".so")) end = stem.size() - 3;
    if (end == std::string::npos) return stem;
    stem.erase(std::min({end, stem.find(".cpython-"), stem.find(".abi3")}));
    // As in libc-2.28.so and libgomp-a34b3233.so.
    for (size_t dash = stem.rfind('-'); dash != std::string::npos && dash != 0; dash = stem.rfind('-')) {
        const std::string suffix = stem.substr(dash + 1);
        const bool is_hash =
            suffix.size() == 8 && suffix.find_first_not_of("0123456789abcdef") == std::string::npos;
        const bool is_version = suffix.find('.') != std::string::npos &&
                                suffix.find_first_not_of("0123456789.") == std::string::npos;
        if (!is_hash && !is_version) break;
        stem.erase(dash);
    }
    return stem;
}

std::vector<std::pair<ProcessId, Library>> libraries_of(const read::Recording& recording) {
    std::vector<std::pair<ProcessId, Library>> all;
    for (size_t i = 0; i < recording.images.size(); ++i) {
        for (const auto& [name, library] : own_libraries(recording.images[i])) {
            if (name != "libgputrace") all.emplace_back(ProcessId(i), library);
        }
    }
    return all;
}

}  // namespace gputrace
