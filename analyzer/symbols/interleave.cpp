#include "analyzer/symbols/interleave.h"

#include <algorithm>
#include <filesystem>

namespace gputrace::symbols {
namespace {

bool is_property_of_a_shared_value(const Frame& frame) {
    constexpr int kLinesOfTemplate = 15;
    return frame.line <= kLinesOfTemplate && (frame.function == "getvalue" || frame.function == "setvalue" ||
                                              frame.function == "getraw" || frame.function == "setraw");
}

// multiprocessing makes some methods from text, so they have no file, and would pass for the program's: those
// of a Manager's proxies, and the properties of a Value.
void place_generated_methods(Stack& stack) {
    for (size_t i = 0; i < stack.frames.size(); ++i) {
        Frame& frame = stack.frames[i];
        if (frame.file != "<string>") continue;
        if (i != 0 && stack.frames[i - 1].function == "_callmethod" &&
            stack.frames[i - 1].is_in("/multiprocessing/managers.py")) {
            frame.file = stack.frames[i - 1].file;
            frame.line = 0;
        } else if (is_property_of_a_shared_value(frame)) {
            frame.file = "<multiprocessing.sharedctypes>";
            frame.line = 0;
        }
    }
}

}  // namespace

Stack flatten(const Path& path) {
    Stack stack{{}, path.is_cut_short};
    for (const Step& step : path.steps)
        stack.frames.insert(stack.frames.end(), step.frames.begin(), step.frames.end());
    return stack;
}

Stack interleave(const Path& native, const Path& python) {
    Stack stack{{}, native.is_cut_short || python.is_cut_short};
    const auto append = [&](const Step& step) {
        stack.frames.insert(stack.frames.end(), step.frames.begin(), step.frames.end());
    };
    auto next = python.steps.begin();
    const auto append_group = [&] {
        while (next != python.steps.end()) {
            append(*next);
            if (next++->is_boundary) break;
        }
    };
    // With whole stacks the counts are equal, unless the innermost evaluator has not linked its frame yet
    // or has unlinked it already. With one cut short, only their inner ends line up.
    auto surplus = std::ranges::count(native.steps, true, &Step::is_boundary) -
                   std::ranges::count(python.steps, true, &Step::is_boundary);
    if (stack.is_cut_short) surplus = 0;
    for (const Step& step : native.steps) {
        if (!step.is_interpreter) append(step);
        for (; step.is_interpreter && surplus < 0; ++surplus) append_group();
        if (!step.is_boundary) continue;
        surplus > 0 ? void(--surplus) : append_group();
        // What follows did not call these frames, but ones that are missing.
        if (python.is_cut_short && next == python.steps.end()) break;
    }
    while (next != python.steps.end()) append_group();
    place_generated_methods(stack);
    return stack;
}

bool is_interpreter_s_own(const Frame& frame) {
    const std::string file = std::filesystem::path(frame.module).filename();
    if (file.starts_with("python") || file.starts_with("libpython") || frame.function.empty()) return true;
    const std::string folder = std::filesystem::path(frame.file).parent_path().filename();
    return frame.function.starts_with("Py") || frame.function.starts_with("_Py") || folder == "Objects" ||
           folder == "Python" || folder == "Modules";
}

}  // namespace gputrace::symbols
