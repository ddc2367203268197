#include "analyzer/output/source.h"

#include <fmt/format.h>

#include <filesystem>
#include <fstream>

#include "analyzer/symbols/source_code.h"

namespace gputrace::output {
namespace {

namespace fs = std::filesystem;

std::string without_tabs(const std::string& line) {
    std::string text;
    for (const char c : line) text.append(c == '\t' ? 4 : 1, c == '\t' ? ' ' : c);
    return text.erase(text.find_last_not_of(" \r") + 1);
}

}  // namespace

Excerpt excerpt_of(const Frame& frame, int around) {
    if (frame.line <= 0 || !symbols::is_source_code(frame.file)) return {};
    Excerpt excerpt{std::max(1, frame.line - around), {}};
    std::ifstream file(frame.file);
    std::string line;
    int number = 0;
    while (number - around < frame.line && std::getline(file, line)) {
        if (++number >= excerpt.first_line) excerpt.lines.push_back(shortened(without_tabs(line), 200));
    }
    return number < frame.line ? Excerpt{} : excerpt;
}

std::string location_of(const Frame& frame) {
    if (frame.line == 0) return frame.function.empty() ? "" : fs::path(frame.module).filename().string();
    std::error_code error;
    const std::string here = fs::current_path(error).string() + "/";
    return fmt::format("{}:{}",
                       !error && frame.file.starts_with(here) ? frame.file.substr(here.size()) : frame.file,
                       frame.line);
}

std::string shortened(const std::string& text, size_t most) {
    if (text.size() <= most) return text;
    size_t kept = most - 3;
    while (kept > 0 && (text[kept] & 0xc0) == 0x80) --kept;
    return text.substr(0, kept) + "...";
}

}  // namespace gputrace::output
