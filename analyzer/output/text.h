// Writing to a terminal. All text is escaped on its way, so nothing from a traced program can control it.
#pragma once

#include <fmt/format.h>

#include <ostream>
#include <string>
#include <string_view>
#include <vector>

#include "analyzer/model/run.h"

namespace gputrace::output {

// Escapes control characters, text-direction overrides and bytes that are not UTF-8.
std::string printable(std::string_view text);

// Colour only repeats what the words say.
enum class Tone { plain, strong, faint, error, warning, note, good };

struct Piece {
    Tone tone;
    std::string text;
};

class Text {
public:
    explicit Text(std::ostream& stream, bool is_full = false) : stream_(stream), is_full_(is_full) {}

    template <class... Arguments>
    void line(fmt::format_string<Arguments...> format, Arguments&&... arguments) {
        styled({{Tone::plain, fmt::format(format, std::forward<Arguments>(arguments)...)}});
    }
    void blank() { styled({}); }

    // A line, in colour if the stream has that.
    void styled(const std::vector<Piece>& pieces);

    // The same, but on a terminal it breaks between words, and goes on at `indent`.
    void paragraph(const std::vector<Piece>& pieces, size_t indent);

    // Unless it is full: the user's own frames with the first one's source line, and the rest folded.
    void stack(const Stack& stack, size_t indent, size_t most_frames = 6);

    // Columns that are all numbers should be right-aligned: `alignment` has a '<' or '>' for each.
    void table(std::string_view alignment, const std::vector<std::vector<std::string>>& rows);

    // How many of `count` things to show.
    size_t shown(size_t count, size_t most) const { return is_full_ ? count : std::min(count, most); }
    void omitted(size_t count, std::string_view things);

    // Which run this is, and what is missing from it. Last, since naming stacks can add to that.
    void footer(const Run& run);

private:
    std::ostream& stream_;
    bool is_full_;
};

// "began 2026-03-01 10:00:00 UTC on node7, 9 processes, exited with status 0 after 3 h"
std::string life_of(const Run& run);

// What the trace does not know, a sentence each.
std::vector<std::string> blind_spots(const Run& run);
std::string describe(const Loss& loss);

}  // namespace gputrace::output
