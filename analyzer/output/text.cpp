#include "analyzer/output/text.h"

#include <fmt/chrono.h>

#include <algorithm>
#include <set>

#include "analyzer/model/wording.h"
#include "analyzer/output/history.h"
#include "analyzer/output/progress.h"
#include "analyzer/output/source.h"
#include "analyzer/output/terminal.h"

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

std::string source_line(const Frame& frame) {
    Excerpt excerpt = excerpt_of(frame, 0);
    if (excerpt.lines.empty()) return "";
    std::string& line = excerpt.lines[0];
    return shortened(line.erase(0, line.find_first_not_of(' ')), 120);
}

// Of the terminal's own palette, which suits its background.
const char* sequence_for(Tone tone) {
    switch (tone) {
        case Tone::strong: return "1";
        case Tone::faint: return "2";
        case Tone::error: return "1;31";
        case Tone::warning: return "1;33";
        case Tone::note: return "1;36";
        case Tone::good: return "1;32";
        case Tone::plain: break;
    }
    return "0";
}

size_t columns_of(std::string_view text) {
    const std::string safe = printable(text);
    return size_t(std::ranges::count_if(safe, [](char byte) { return (byte & 0xc0) != 0x80; }));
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

void Text::styled(const std::vector<Piece>& pieces) {
    Progress::give_way();
    std::string line;
    for (const Piece& piece : pieces) {
        const bool is_coloured = piece.tone != Tone::plain && !piece.text.empty() && has_colour(stream_);
        line += is_coloured
                    ? fmt::format("\x1b[{}m{}\x1b[0m", sequence_for(piece.tone), printable(piece.text))
                    : printable(piece.text);
    }
    stream_ << line + '\n';
}

void Text::paragraph(const std::vector<Piece>& pieces, size_t indent) {
    const size_t width = width_of(stream_);
    if (width == 0) return styled(pieces);
    std::vector<Piece> row;
    size_t column = 0;
    for (const Piece& piece : pieces) {
        row.push_back({piece.tone, ""});
        // Each word takes the space before it along.
        for (std::string_view rest = piece.text; !rest.empty();) {
            std::string_view word = rest.substr(0, rest.find(' ', rest.find_first_not_of(' ')));
            rest.remove_prefix(word.size());
            if (word.starts_with(' ') && column > indent && column + columns_of(word) > width) {
                styled(row);
                row = {{Tone::plain, std::string(indent, ' ')}, {piece.tone, ""}};
                column = indent;
                word.remove_prefix(1);
            }
            row.back().text += word;
            column += columns_of(word);
        }
    }
    styled(row);
}

void Text::stack(const Stack& stack, size_t indent, size_t most_frames) {
    const std::string margin(indent, ' ');
    const bool has_own = !std::ranges::all_of(stack.frames, &Frame::is_in_library);
    const bool has_python = std::ranges::any_of(stack.frames, &Frame::is_python);
    size_t count = 0;
    size_t own_left = 0;
    for (const Frame& frame : stack.frames) {
        if (!is_full_ && (has_own ? frame.is_in_library() : has_python && !frame.is_python)) continue;
        if (!is_full_ && count == most_frames) {
            ++own_left;
            continue;
        }
        ++count;
        const std::string location = location_of(frame);
        const bool is_call_site = has_own && &frame == stack.call_site();
        const Tone tone = is_call_site                       ? Tone::strong
                          : has_own && frame.is_in_library() ? Tone::faint
                                                             : Tone::plain;
        styled({{Tone::plain, margin},
                {tone, is_full_ ? frame.name() : shortened(frame.name(), 100)},
                {is_call_site ? Tone::note : Tone::faint, location.empty() ? "" : "  " + location}});
        const std::string source = is_call_site ? source_line(frame) : "";
        if (!source.empty()) styled({{Tone::faint, margin + "  | "}, {Tone::plain, source}});
    }
    if (own_left != 0) styled({{Tone::faint, fmt::format("{}... {} more (--full)", margin, own_left)}});
    if (stack.frames.empty()) line("{}(no stack)", margin);
    if (!stack.frames.empty() && stack.is_cut_short && own_left == 0) line("{}... callers unknown", margin);
}

void Text::table(std::string_view alignment, const std::vector<std::vector<std::string>>& rows) {
    std::vector<size_t> widths(alignment.size());
    for (const auto& row : rows) {
        for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], columns_of(row[i]));
    }
    for (const auto& row : rows) {
        std::string text;
        for (size_t i = 0; i < row.size(); ++i) {
            const std::string padding(widths[i] - columns_of(row[i]), ' ');
            text += "  " + (alignment[i] == '>' ? padding + row[i] : row[i] + padding);
        }
        line("{}", text.erase(text.find_last_not_of(' ') + 1));
    }
}

void Text::omitted(size_t count, std::string_view things) {
    if (count != 0) styled({{Tone::faint, fmt::format("  ... and {} more {} (--full)", count, things)}});
}

void Text::footer(const Run& run) {
    blank();
    line("Job:   {}", shortened(run[run.root()].command, 200));
    paragraph({{Tone::plain, "       " + life_of(run)}}, 7);
    const size_t folders = shown(run.folders.size(), 3);
    for (size_t i = 0; i < folders; ++i) line("Trace: {}", run.folders[i]);
    omitted(run.folders.size() - folders, "folders");
    if (!run.other_runs.empty())
        line("       also in this folder, for --run: {}", wording::listed(run.other_runs));
    const std::vector<std::string> gaps = blind_spots(run);
    for (size_t i = 0; i < shown(gaps.size(), 8); ++i)
        paragraph({{Tone::warning, "Blind spot:"}, {Tone::plain, " " + gaps[i]}}, 2);
    omitted(gaps.size() - shown(gaps.size(), 8), "blind spots");
}

std::string life_of(const Run& run) {
    std::set<std::pair<std::string, int32_t>> pids;
    for (size_t i = 0; i < run.processes.size(); ++i) {
        if (!run.profiling.owns(ProcessId(i))) pids.emplace(run.processes[i].host, run.processes[i].pid);
    }
    const Process& root = run[run.root()];
    return fmt::format(
        "began {:%F %T} UTC on {}{}, {}, {} after {}{}",
        fmt::gmtime(std::chrono::floor<std::chrono::seconds>(run.began).time_since_epoch().count()),
        root.host, run.profiling.is_present() ? ", under " + run.profiling.name : "",
        wording::counted(pids.size(), "process"), wording::ending(run.ending()),
        root.ending.kind == Ending::Kind::unknown ? "at least " : "", wording::duration(end_of(run)));
}

std::string describe(const Loss& loss) {
    return fmt::format("{}: {} ({})", loss.meaning, loss.count, loss.name);
}

std::vector<std::string> blind_spots(const Run& run) {
    std::vector<std::string> sentences = run.damage;
    for (const Loss& loss : run.losses) {
        if (loss.count != 0 && !loss.is_everyday) sentences.push_back(describe(loss));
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
