#include "analyzer/monitor/statements.h"

#include <algorithm>

namespace gputrace::monitor {

bool has_any_part(std::string_view text, std::initializer_list<std::string_view> parts) {
    return std::ranges::any_of(parts, [&](std::string_view part) { return text.find(part) != text.npos; });
}

bool begins_loop(std::string_view text) {
    for (const std::string_view start : {"while ", "while(", "for ", "for(", "async for "}) {
        if (text.starts_with(start)) return true;
    }
    return text == "do";
}

bool reads_clock(std::string_view text) {
    return has_any_part(text, {"time(", "time_ns(", "monotonic", "perf_counter", "now(", "clock("});
}

bool needs_several_things(std::string_view head) { return has_any_part(head, {" and ", "&&"}); }

bool is_among(std::string_view text, std::initializer_list<std::string_view> texts) {
    return std::ranges::count(texts, text) != 0;
}

bool calls(std::string_view text, std::initializer_list<std::string_view> functions) {
    const std::string_view callee = text.substr(0, text.find('('));
    return callee.find_first_of(" =") == std::string_view::npos &&
           is_among(callee.substr(callee.find_last_of(".:") + 1), functions);
}

bool sleeps(std::string_view text) {
    return is_among(text, {"", "pass"}) || calls(text, {"sleep", "usleep", "nanosleep", "sleep_for"});
}

bool sleeps_counts_or_prints(std::string_view text) {
    if (text.ends_with(';')) text.remove_suffix(1);
    return sleeps(text) || text.starts_with("with open(") || text.starts_with("++") || text.ends_with("++") ||
           text.ends_with("+= 1") || text.ends_with("+=1") || text.starts_with("std::cout ") ||
           text.starts_with("std::cerr ") ||
           calls(text, {"print", "printf", "fprintf", "puts", "fputs", "write", "flush", "fflush", "log",
                        "debug", "info", "warning"});
}

std::string_view head_of(std::string_view text) {
    const bool is_c = text.ends_with(';') || text.ends_with('}');
    int depth = 0;
    for (size_t i = 0; i < text.size(); ++i) {
        depth += int(text[i] == '(' || text[i] == '[') - int(text[i] == ')' || text[i] == ']');
        const bool is_end = text[i] == ')' && (is_c || i + 1 == text.size());
        if (depth == 0 && (is_end || (!is_c && text[i] == ':'))) return text.substr(0, i + 1);
    }
    return {};
}

}  // namespace gputrace::monitor
