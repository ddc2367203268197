#include "analyzer/page/stack_table.h"

#include <fmt/format.h>

#include "analyzer/output/source.h"

namespace gputrace::page {
namespace {

constexpr size_t kMostBytes = 2 << 20;

}  // namespace

size_t StackTable::index_of(const Frame& frame) {
    const auto [entry, is_new] = frame_index_.emplace(
        fmt::format("{}\n{}\n{}\n{}", frame.name(), frame.file, frame.line, frame.module), frames_.size());
    if (!is_new) return entry->second;
    Json& json = frames_.emplace_back(Json{{"name", output::shortened(frame.name(), 200)},
                                           {"at", output::shortened(output::location_of(frame), 300)}});
    if (frame.is_python) json["python"] = true;
    if (!frame.is_python)
        json["module"] = output::shortened(frame.module.substr(frame.module.rfind('/') + 1), 100);
    if (profiling_.owns(frame)) {
        json["profiler"] = true;
    } else if (!frame.is_in_library()) {
        json["own"] = true;
        const output::Excerpt excerpt = output::excerpt_of(frame, 2);
        if (!excerpt.lines.empty())
            json["source"] = {{"first", excerpt.first_line}, {"line", frame.line}, {"lines", excerpt.lines}};
    }
    bytes_ += json.dump(-1, ' ', true, Json::error_handler_t::replace).size();
    return entry->second;
}

Json StackTable::add(const Stack& stack) {
    if (bytes_ > kMostBytes) return nullptr;
    std::vector<size_t> frames;
    frames.reserve(stack.frames.size());
    for (const Frame& frame : stack.frames) frames.push_back(index_of(frame));
    if (stack.is_cut_short && !frames.empty()) {
        Frame unknown;
        unknown.function = "(callers unknown)";
        frames.push_back(index_of(unknown));
    }
    const auto [entry, is_new] = stack_index_.emplace(frames, stacks_.size());
    if (is_new) {
        stacks_.push_back(frames);
        bytes_ += 5 * frames.size() + 3;
    }
    return entry->second;
}

Json StackTable::exhibit(const std::string& caption, const Stack& stack) {
    return {{"caption", caption}, {"stack", add(stack)}};
}

}  // namespace gputrace::page
