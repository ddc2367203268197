#include "analyzer/monitor/statements.h"

#include <algorithm>

#include "analyzer/symbols/source_code.h"

namespace gputrace::monitor {
namespace {

bool asks_the_gpu(std::string_view call) {
    return has_any_part(call, {"MemGetInfo", "mem_get_info", "nvmlDeviceGet", "utilization"});
}

// "size_t free = 0, total = 0"
bool declares_figures(std::string_view text) {
    return is_among(text.substr(0, text.find(' ')),
                    {"size_t", "std::size_t", "nvmlMemory_t", "nvmlUtilization_t"}) &&
           text.find('(') == std::string_view::npos;
}

bool calls_only_for_figures(std::string_view text) {
    return std::ranges::all_of(calls_in(text), is_a_figure);
}

// Without its namespace or object; nothing if the statement does more.
std::string_view only_call_of(std::string_view text) {
    const std::string_view callee = text.substr(0, text.find('('));
    return callee.find_first_of(" =") == std::string_view::npos ? callee.substr(callee.find_last_of(".:") + 1)
                                                                : "";
}

bool takes_a_lock(std::string_view text) {
    return (text.starts_with("with ") && text.ends_with(':') && text.find('(') == std::string_view::npos) ||
           has_any_part(text, {"std::lock_guard", "std::scoped_lock", "std::unique_lock"}) ||
           calls(text, {"pthread_mutex_lock", "pthread_mutex_unlock", "mtx_lock", "mtx_unlock"});
}

}  // namespace

bool has_any_part(std::string_view text, std::initializer_list<std::string_view> parts) {
    return std::ranges::any_of(parts, [&](std::string_view part) { return text.find(part) != text.npos; });
}

std::string without_strings(std::string_view text) {
    std::string code;
    char quote = 0;
    bool is_formatted = false;
    int braces = 0;
    for (size_t at = 0; at < text.size(); ++at) {
        const char c = text[at];
        if (quote != 0 && is_formatted) braces += int(c == '{') - int(c == '}');
        if (quote == 0 || braces > 0 || c == quote) code += c;
        if (quote == 0 && (c == '"' || c == '\'')) {
            quote = c;
            is_formatted = at != 0 && text[at - 1] == 'f';
        } else if (c == '\\') {
            ++at;
        } else if (c == quote && braces <= 0) {
            quote = 0;
        }
    }
    return code;
}

std::vector<Statement> statements_of(std::span<const std::string> lines) {
    std::vector<Statement> statements;
    for (size_t at = 0; at < lines.size(); ++at) {
        Statement whole{symbols::indentation(lines[at]), at + 1, std::string(symbols::statement(lines[at]))};
        // A string of many lines can hide a parenthesis, so it takes indentation too.
        const auto goes_on = [&](const std::string& next) {
            const std::string code = without_strings(whole.text);
            return std::ranges::count(code, '(') > std::ranges::count(code, ')') &&
                   (symbols::indentation(next) > whole.depth || symbols::statement(next).starts_with(')'));
        };
        while (at + 1 < lines.size() && goes_on(lines[at + 1]))
            whole.text.append(" ").append(symbols::statement(lines[++at]));
        statements.push_back(std::move(whole));
    }
    return statements;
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
    return is_among(only_call_of(text), functions);
}

std::vector<std::string_view> calls_in(std::string_view text) {
    std::vector<std::string_view> names;
    for (size_t open = text.find('('); open != std::string_view::npos; open = text.find('(', open + 1)) {
        size_t first = open;
        while (first != 0 && symbols::is_in_identifier(text[first - 1])) --first;
        names.push_back(text.substr(first, open - first));
    }
    return names;
}

bool is_a_figure(std::string_view call) {
    return is_among(call, {"",       "if",       "time",      "time_ns",    "monotonic",    "perf_counter",
                           "now",    "strftime", "len",       "size",       "qsize",        "load",
                           "dict",   "copy",     "str",       "int",        "float",        "round",
                           "format", "getpid",   "getrusage", "getloadavg", "active_count", "byref"}) ||
           asks_the_gpu(call) || has_any_part(call, {"memory", "cpu_percent"});
}

bool is_a_sleep(std::string_view call) {
    return is_among(call, {"sleep", "usleep", "nanosleep", "sleep_for", "thrd_sleep"});
}

bool is_a_print(std::string_view call, std::string_view text) {
    if (is_among(call, {"write", "flush"}))
        return has_any_part(text, {"stdout", "stderr", "log"}) && !has_any_part(text, {"stdin"});
    return is_among(call, {"print", "printf", "fprintf", "puts", "fputs", "putchar", "fflush", "log", "debug",
                           "info", "warning", "warn"});
}

bool counts(std::string_view text) {
    if (text.ends_with(';')) text.remove_suffix(1);
    const std::string_view before_number = text.substr(0, text.find_last_not_of("0123456789. ") + 1);
    return text.starts_with("++") || text.ends_with("++") ||
           (before_number != text && before_number.ends_with("+="));
}

bool sleeps(std::string_view text) { return is_among(text, {"", "pass"}) || is_a_sleep(only_call_of(text)); }

bool sleeps_counts_or_prints(std::string_view text) {
    if (text.ends_with(';')) text.remove_suffix(1);
    return sleeps(text) || text.starts_with("with open(") || counts(text) || text.starts_with("std::cout ") ||
           text.starts_with("std::cerr ") || is_a_print(only_call_of(text), text);
}

bool sleeps_counts_or_writes(std::string_view text) {
    return sleeps_counts_or_prints(text) || calls(text, {"write", "flush"});
}

bool copies_a_figure(std::string_view text) {
    const size_t sign = text.find(" = ");
    if (sign == std::string_view::npos) return false;
    const std::string_view target = text.substr(0, sign);
    const std::string_view value = text.substr(sign + 3);
    return target.find_first_of(":(") == std::string_view::npos && calls_only_for_figures(value) &&
           (target.find_first_of(".[>*") == std::string_view::npos || reads_clock(value)) &&
           !is_among(value, {"True", "False", "None", "true", "false", "0", "1"}) &&
           !has_any_part(value, {" < ", " > ", "= ", "not ", "!", ";"});
}

bool only_observes(std::string_view text) {
    if (text.ends_with(';')) text.remove_suffix(1);
    const bool is_a_test = text.starts_with("if ") && head_of(text) == text && calls_only_for_figures(text);
    return is_a_test || declares_figures(text) ||
           (asks_the_gpu(only_call_of(text)) && calls_only_for_figures(text)) || text == "}" ||
           takes_a_lock(text) || copies_a_figure(text) ||
           calls(text, {"wait_for", "utime", "write_text", "error"}) || text.ends_with(".touch()");
}

bool calls_a_signaller(std::string_view text, std::span<const std::string> lines) {
    const std::string_view callee = text.substr(0, text.find('('));
    const std::string_view name = callee.substr(callee.find_last_of(".:>") + 1);
    const auto signals = [](const std::string& body) {
        return has_any_part(body, {".put(", ".put_nowait(", ".send(", ".set()", ".set_result(", ".set_value(",
                                   ".notify", "sem_post(", "_signal(", "_broadcast("});
    };
    return callee != text && !name.empty() &&
           std::ranges::any_of(symbols::definitions_of(name, lines), signals);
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
