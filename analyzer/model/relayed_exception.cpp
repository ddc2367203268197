#include "analyzer/model/relayed_exception.h"

#include <algorithm>
#include <charconv>

namespace gputrace {
namespace {

constexpr auto kNowhere = std::string_view::npos;

// What comes before `separator`, which is removed along with it. All of the text if there is none.
std::string_view take_until(std::string_view& text, std::string_view separator) {
    const std::string_view taken = text.substr(0, text.find(separator));
    text.remove_prefix(std::min(taken.size() + separator.size(), text.size()));
    return taken;
}

// `  File "data.py", line 12, in load`
std::optional<Frame> frame_in(std::string_view line) {
    if (take_until(line, "\"") != "  File ") return std::nullopt;
    Frame frame;
    frame.is_python = true;
    frame.file = take_until(line, "\", line ");
    const std::string_view number = take_until(line, ", in ");
    frame.function = line;
    const bool is_number =
        std::from_chars(number.data(), number.data() + number.size(), frame.line).ec == std::errc();
    return is_number && !line.empty() ? std::optional(frame) : std::nullopt;
}

}  // namespace

std::optional<RelayedException> relayed_exception(std::string_view message) {
    const size_t heading = message.rfind("Traceback (most recent call last):\n");
    const size_t omission = message.rfind(format::kOmission);
    RelayedException relayed;
    relayed.stack.is_cut_short = omission != kNowhere && (heading == kNowhere || omission > heading);
    if (relayed.stack.is_cut_short) {
        // With the rest of the line that was cut.
        message.remove_prefix(omission + std::string_view(format::kOmission).size());
    } else if (heading != kNowhere) {
        message.remove_prefix(heading);
    } else {
        return std::nullopt;
    }
    for (take_until(message, "\n"); message.starts_with(' ');) {
        if (const auto frame = frame_in(take_until(message, "\n"))) relayed.stack.frames.push_back(*frame);
    }
    std::ranges::reverse(relayed.stack.frames);
    std::string_view last = take_until(message, "\n");
    relayed.type = take_until(last, ": ");
    relayed.message = last;
    const bool is_name = !relayed.type.empty() && relayed.type.find(' ') == kNowhere;
    return is_name && !relayed.stack.frames.empty() ? std::optional(relayed) : std::nullopt;
}

}  // namespace gputrace
