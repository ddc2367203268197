#include "analyzer/output/text.h"

#include <fmt/chrono.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <set>

#include "analyzer/model/wording.h"

namespace gputrace::output {
namespace {

// The length of the character at the start of `text`, or 0 if it must be escaped.
size_t printable_length(std::string_view text) {
    const auto lead = uint8_t(text[0]);
    if (lead < 0x80) return lead >= 0x20 && lead != 0x7f ? 1 : 0;
    const size_t length = std::countl_one(lead);
    if (length < 2 || length > 4 || length > text.size()) return 0;
    uint32_t point = lead & (0x7fU >> length);
    for (const char byte : text.substr(1, length - 1)) {
        if ((byte & 0xc0) != 0x80) return 0;
        point = point << 6 | (byte & 0x3f);
    }
    constexpr uint32_t kLeast[] = {0, 0, 0xa0, 0x800, 0x10000};
    const bool is_valid = point >= kLeast[length] && point <= 0x10ffff && (point < 0xd800 || point > 0xdfff);
    const bool moves_text = (point >= 0x2028 && point <= 0x202e) || (point >= 0x2066 && point <= 0x2069);
    return is_valid && !moves_text ? length : 0;
}

std::string shortened(const std::string& text, size_t most) {
    return text.size() <= most ? text : text.substr(0, most - 3) + "...";
}

std::string source_line(const Frame& frame) {
    constexpr uintmax_t kLargest = 16 << 20;
    std::error_code error;
    if (frame.line <= 0 || !std::filesystem::is_regular_file(frame.file, error)) return "";
    if (std::filesystem::file_size(frame.file, error) > kLargest) return "";
    std::ifstream file(frame.file);
    std::string line;
    for (int number = 0; number < frame.line; ++number) {
        if (!std::getline(file, line)) return "";
    }
    std::ranges::replace(line, '\t', ' ');
    line.erase(line.find_last_not_of(" \r") + 1);
    return shortened(line.erase(0, line.find_first_not_of(' ')), 120);
}

std::string location_of(const Frame& frame) {
    namespace fs = std::filesystem;
    if (frame.line == 0) return frame.function.empty() ? "" : fs::path(frame.module).filename().string();
    std::error_code error;
    const std::string here = fs::current_path(error).string() + "/";
    return fmt::format("{}:{}",
                       !error && frame.file.starts_with(here) ? frame.file.substr(here.size()) : frame.file,
                       frame.line);
}

}  // namespace

std::string printable(std::string_view text) {
    std::string safe;
    while (!text.empty()) {
        const size_t length = printable_length(text);
        safe +=
            length != 0 ? std::string(text.substr(0, length)) : fmt::format("\\x{:02x}", uint8_t(text[0]));
        text.remove_prefix(std::max<size_t>(length, 1));
    }
    return safe;
}

void Text::stack(const Stack& stack, size_t indent) {
    constexpr size_t kMostFrames = 6;
    const std::string margin(indent, ' ');
    const bool has_own = !std::ranges::all_of(stack.frames, &Frame::is_in_library);
    const bool has_python = std::ranges::any_of(stack.frames, &Frame::is_python);
    size_t count = 0;
    size_t own_left = 0;
    for (const Frame& frame : stack.frames) {
        if (!is_full_ && (has_own ? frame.is_in_library() : has_python && !frame.is_python)) continue;
        if (!is_full_ && count == kMostFrames) {
            ++own_left;
            continue;
        }
        ++count;
        const std::string location = location_of(frame);
        line("{}{}{}{}", margin, is_full_ ? frame.name() : shortened(frame.name(), 100),
             location.empty() ? "" : "  ", location);
        const std::string source = has_own && &frame == stack.call_site() ? source_line(frame) : "";
        if (!source.empty()) line("{}  | {}", margin, source);
    }
    if (own_left != 0) line("{}... {} more (--full)", margin, own_left);
    if (stack.frames.empty()) line("{}(no stack)", margin);
    if (!stack.frames.empty() && stack.is_cut_short && own_left == 0) line("{}... callers unknown", margin);
}

void Text::table(std::string_view alignment, const std::vector<std::vector<std::string>>& rows) {
    std::vector<size_t> widths(alignment.size());
    for (const auto& row : rows) {
        for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], printable(row[i]).size());
    }
    for (const auto& row : rows) {
        std::string text;
        for (size_t i = 0; i < row.size(); ++i) {
            const std::string padding(widths[i] - printable(row[i]).size(), ' ');
            text += "  " + (alignment[i] == '>' ? padding + row[i] : row[i] + padding);
        }
        line("{}", text.erase(text.find_last_not_of(' ') + 1));
    }
}

void Text::omitted(size_t count, std::string_view things) {
    if (count != 0) line("  ... and {} more {} (--full)", count, things);
}

void Text::footer(const Run& run) {
    std::set<std::pair<std::string, int32_t>> pids;
    Time last{};
    for (const Process& process : run.processes) {
        pids.emplace(process.host, process.pid);
        last = std::max(last, process.ending.time);
    }
    const Process& root = run[run.last_image(ProcessId{0})];
    blank();
    line("Job:   {}", shortened(root.command, 200));
    line("       began {:%F %T} UTC on {}, {}, {} after {}{}",
         fmt::gmtime(std::chrono::floor<std::chrono::seconds>(run.began).time_since_epoch().count()),
         root.host, wording::counted(pids.size(), "process"), wording::ending(root.ending),
         root.ending.kind == Ending::Kind::unknown ? "at least " : "", wording::duration(last));
    for (const std::string& folder : run.folders) line("Trace: {}", folder);
    if (!run.other_runs.empty())
        line("       also in this folder, for --run: {}", wording::listed(run.other_runs));
    const std::vector<std::string> gaps = blind_spots(run);
    for (size_t i = 0; i < shown(gaps.size(), 8); ++i) line("Blind spot: {}", gaps[i]);
    omitted(gaps.size() - shown(gaps.size(), 8), "blind spots");
}

std::vector<std::string> blind_spots(const Run& run) {
    std::vector<std::string> sentences = run.damage;
    for (const Loss& loss : run.losses) {
        if (loss.count != 0)
            sentences.push_back(fmt::format("{}: {} ({})", loss.meaning, loss.count, loss.name));
    }
    const auto& environment = run.processes[0].environment;
    if (const auto skipped = environment.find("GPUTRACE_SKIP");
        skipped != environment.end() && !skipped->second.empty()) {
        sentences.push_back("left out by GPUTRACE_SKIP: " + skipped->second);
    }
    std::ranges::move(run.names->problems(), std::back_inserter(sentences));
    return sentences;
}

}  // namespace gputrace::output
