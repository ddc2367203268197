// Writing to a terminal. All text goes through line(), so nothing from a traced program can control it.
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

class Text {
public:
    explicit Text(std::ostream& stream, bool is_full = false) : stream_(stream), is_full_(is_full) {}

    template <class... Arguments>
    void line(fmt::format_string<Arguments...> format, Arguments&&... arguments) {
        stream_ << printable(fmt::format(format, std::forward<Arguments>(arguments)...)) << '\n';
    }
    void blank() { stream_ << '\n'; }

    // Unless it is full: the user's own frames with the first one's source line, and the rest folded.
    void stack(const Stack& stack, size_t indent);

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

// What the trace does not know, a sentence each.
std::vector<std::string> blind_spots(const Run& run);

}  // namespace gputrace::output
