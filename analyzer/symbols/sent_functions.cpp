#include "analyzer/symbols/sent_functions.h"

#include <set>

#include "analyzer/symbols/python_frame.h"
#include "analyzer/symbols/source_code.h"

namespace gputrace::symbols {
namespace {

constexpr std::string_view kNoFile = "<dynamic-code>";
constexpr size_t kMostFiles = 256;

// The name that this statement defines, or nothing.
std::string_view defined_by(std::string_view text) {
    if (text.starts_with("async ")) text.remove_prefix(6);
    return text.starts_with("def ") ? text.substr(4, text.find_first_of("([") - 4) : "";
}

}  // namespace

bool is_line_of(std::string_view function, const std::vector<std::string>& lines, int line) {
    if (function.empty() || line < 1 || size_t(line) > lines.size() ||
        statement(lines[size_t(line) - 1]).empty())
        return false;
    if (function.starts_with('<'))
        return has_any_word(statement(lines[size_t(line) - 1]), {function == "<lambda>" ? "lambda" : "for"});
    size_t depth = std::string::npos;
    for (auto at = size_t(line); at-- > 0 && depth != 0;) {
        const std::string_view text = statement(lines[at]);
        // A long list of parameters ends at the indentation of its `def`.
        if (text.empty() || text.starts_with(')') || indentation(lines[at]) >= depth) continue;
        if (defined_by(text) == function) return true;
        depth = indentation(lines[at]);
    }
    return false;
}

const SentFunctions::Sources& SentFunctions::sources() {
    if (sources_) return *sources_;
    Sources& sources = sources_.emplace();
    for (const read::Image& image : recording_.images) {
        std::set<format::TextId> seen;
        image.file.stacks.for_each([&](const format::StackNode& node) {
            if (node.module != format::kPythonFrame || sources.size() == kMostFiles ||
                !seen.insert(format::TextId(node.offset)).second)
                return;
            const Frame frame = python_frame(image, node.offset);
            if (!frame.is_in_library() && !sources.contains(frame.file))
                sources.emplace(frame.file, lines_if_source(frame.file));
        });
    }
    return sources;
}

void SentFunctions::restore_file(Frame& frame) {
    if (!frame.is_python || frame.file != kNoFile) return;
    std::vector<const std::string*> fitting;
    for (const auto& [file, lines] : sources()) {
        if (is_line_of(frame.function, lines, frame.line)) fitting.push_back(&file);
    }
    if (fitting.size() == 1) frame.file = *fitting[0];
}

}  // namespace gputrace::symbols
