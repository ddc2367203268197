#include "analyzer/monitor/python_exceptions.h"

#include <algorithm>

#include "analyzer/monitor/statements.h"
#include "analyzer/symbols/source_code.h"

namespace gputrace::monitor {
namespace {

// npos for a line with no code.
size_t indent_of(std::string_view line) {
    const size_t first = line.find_first_not_of(" \t\r");
    return first != std::string_view::npos && line[first] == '#' ? std::string_view::npos : first;
}

bool raises_again(std::span<const std::string> rest, size_t clause_indent) {
    for (const std::string_view line : rest) {
        const size_t indent = indent_of(line);
        if (indent == std::string_view::npos) continue;
        if (indent <= clause_indent) break;
        if (line.substr(indent, line.find_first_of(" #\r", indent) - indent) == "raise") return true;
    }
    return false;
}

}  // namespace

std::string message_of(uint64_t exception, PythonReader& reader, PythonObjects& objects) {
    constexpr size_t kArguments = 24;
    std::string message;
    for (const uint64_t argument : objects.referents_of(reader.member(exception, kArguments))) {
        if (objects.type_name(argument) == "str")
            message += (message.empty() ? "" : ", ") + reader.text_at(argument);
    }
    return message;
}

std::optional<PendingException> pending_exception(PythonReader& reader, PythonObjects& objects,
                                                  uint64_t thread_state,
                                                  const std::vector<PythonFrame>& frames) {
    const uint64_t exception = frames.empty() ? 0 : reader.handled_exception(thread_state);
    const std::string_view type = objects.type_name(exception);
    if (is_among(type, {"", "NoneType", "KeyboardInterrupt", "SystemExit", "GeneratorExit"}))
        return std::nullopt;
    Stack stack = reader.traceback_of(exception);
    // The standard library waits inside some handlers of its own, as a pool's iterator does.
    if (std::ranges::all_of(stack.frames, &Frame::is_standard)) return std::nullopt;
    // A traceback ends where the exception has got to.
    const auto catcher = std::ranges::find_if(frames, [&](const PythonFrame& live) {
        return !stack.frames.empty() && live.frame.shares_function_with(stack.frames.back());
    });
    if (catcher == frames.end()) return std::nullopt;
    const bool is_leaving_block = catcher != frames.begin() && catcher[-1].frame.function == "__exit__";
    if (!is_in_clean_up(symbols::lines_of(catcher->frame.file), catcher->frame.line,
                        is_leaving_block ? std::optional(stack.frames.back().line) : std::nullopt))
        return std::nullopt;
    return PendingException{std::string(type), message_of(exception, reader, objects), std::move(stack)};
}

bool is_in_clean_up(std::span<const std::string> lines, int line, std::optional<int> leaves_block_from) {
    if (line < 1 || size_t(line) > lines.size()) return leaves_block_from.has_value();
    size_t depth = std::string_view::npos;
    for (size_t i = line; i-- > 0 && depth != 0;) {
        const size_t indent = indent_of(lines[i]);
        if (indent >= depth) continue;
        depth = indent;
        const std::string_view text = std::string_view(lines[i]).substr(indent);
        if (text.starts_with("finally:")) return true;
        if (text.starts_with("except:") || text.starts_with("except "))
            return leaves_block_from > int(i) || raises_again(lines.subspan(line), indent);
        if (text.starts_with("def ") || text.starts_with("async def ")) break;
    }
    return leaves_block_from.has_value();
}

}  // namespace gputrace::monitor
