#include "analyzer/monitor/loop_source.h"

#include <algorithm>
#include <array>
#include <filesystem>
#include <fstream>

namespace gputrace::monitor {
namespace {

size_t indentation(const std::string& line) { return line.find_first_not_of(" \t"); }

std::string_view statement(const std::string& line) {
    std::string_view text = std::string_view(line).substr(std::min(indentation(line), line.size()));
    text = text.substr(0, std::min(text.find(" #"), text.find(" //")));
    if (text.starts_with('#') || text.starts_with("//")) return {};
    return text.substr(0, text.find_last_not_of(" \t\r{") + 1);
}

bool begins_loop(std::string_view text) {
    for (const std::string_view start : {"while ", "while(", "for ", "for(", "async for "}) {
        if (text.starts_with(start)) return true;
    }
    return text == "do";
}

bool is_endless(std::string_view head) {
    std::string bare(head);
    std::erase_if(bare, [](char c) { return c == ' ' || c == '(' || c == ')'; });
    for (const char* start : {"whileTrue:", "while1:", "whiletrue", "for;;"}) {
        if (bare.starts_with(start)) return true;
    }
    return head.starts_with("while (1)") || head.starts_with("while(1)");
}

bool asks_only_the_time(std::string_view head) {
    const auto has = [&](const char* part) { return head.find(part) != std::string_view::npos; };
    return std::ranges::any_of(std::array{"time(", "time_ns(", "monotonic", "perf_counter", "now(", "clock("},
                               has) &&
           std::ranges::none_of(std::array{" and ", "&&"}, has);
}

}  // namespace

std::optional<Loop> loop_around(const std::vector<std::string>& lines, int line) {
    if (line < 1 || size_t(line) > lines.size()) return std::nullopt;
    size_t depth = SIZE_MAX;
    for (auto at = size_t(line); at-- > 0 && depth != 0;) {
        const std::string_view head = statement(lines[at]);
        if (head.empty() || indentation(lines[at]) >= depth) continue;
        if (head.starts_with("def ") || head.starts_with("async def ")) break;
        depth = indentation(lines[at]);
        if (!begins_loop(head)) continue;
        size_t statements = 0;
        size_t end = at + 1;
        for (; end < lines.size() && (statement(lines[end]).empty() || indentation(lines[end]) > depth);
             ++end)
            statements += statement(lines[end]).empty() ? 0 : 1;
        const bool has_condition_last = head == "do" && end < lines.size();
        return Loop{std::string((has_condition_last ? statement(lines[end]) : head).substr(0, 160)),
                    is_endless(head) && statements <= 1, asks_only_the_time(head)};
    }
    return std::nullopt;
}

std::optional<Loop> loop_around(const std::string& file, int line) {
    std::error_code error;
    if (!std::filesystem::is_regular_file(file, error) || std::filesystem::file_size(file, error) > 16 << 20)
        return std::nullopt;
    std::vector<std::string> lines;
    std::ifstream source(file);
    for (std::string text; std::getline(source, text);) lines.push_back(text);
    return loop_around(lines, line);
}

}  // namespace gputrace::monitor
