#include "analyzer/model/loop_condition.h"

#include <algorithm>
#include <array>
#include <string>

#include "analyzer/symbols/source_code.h"

namespace gputrace {
namespace {

constexpr std::array<std::string_view, 13> kFlagTests = {"",       "is_set", "load",    "test",   "exists",
                                                         "isfile", "isdir",  "is_file", "is_dir", "access",
                                                         "stat",   "join",   "Path"};

// From `while` up to Python's colon or C's closing parenthesis, without the text of strings. Nothing if it
// goes on in the next line.
std::string condition_of(std::string_view head) {
    const size_t keyword = head.find("while");
    if (keyword > 2) return "";  // "} while"
    const std::string_view rest = head.substr(keyword + 5);
    std::string condition;
    int depth = 0;
    char quote = 0;
    for (size_t at = 0; at < rest.size(); ++at) {
        const char c = rest[at];
        if (quote != 0 || c == '"' || c == '\'') {
            quote = quote == 0 ? c : quote == c ? '\0' : quote;
            continue;
        }
        if (depth == 0 && c == ':') return condition;
        depth += int(c == '(' || c == '[') - int(c == ')' || c == ']');
        condition += c;
        if (depth == 0 && c == ')' && !rest.ends_with(':')) return condition;
    }
    return "";
}

void blank_out(std::string& text, std::initializer_list<std::string_view> parts) {
    for (const std::string_view part : parts) {
        for (size_t at = text.find(part); at != std::string::npos; at = text.find(part))
            std::fill_n(text.begin() + ptrdiff_t(at), part.size(), ' ');
    }
}

}  // namespace

std::vector<std::string> tests_of(std::string_view head) {
    std::string condition = condition_of(head);
    condition.erase(0, condition.find_first_not_of(' '));
    if (condition.starts_with('(') && condition.ends_with(')'))
        condition = condition.substr(1, condition.size() - 2);
    std::vector<std::string> tests;
    for (std::string_view rest = condition; !rest.empty();) {
        const size_t end = std::min({rest.find("&&"), rest.find(" and "), rest.size()});
        tests.push_back("while (" + std::string(rest.substr(0, end)) + ")");
        rest.remove_prefix(end);
        rest.remove_prefix(std::min<size_t>(rest.starts_with('&') ? 2 : 5, rest.size()));
    }
    return tests;
}

bool tests_only_flags(std::string_view head) {
    std::string condition = condition_of(head);
    blank_out(condition, {"->", "!= 0", "== 0", "!= -1", "== -1"});
    std::string name;
    for (const char c : condition) {
        if (c == '<' || c == '>' || c == '=' || (c == '(' && std::ranges::count(kFlagTests, name) == 0))
            return false;
        symbols::is_in_identifier(c) ? name.push_back(c) : name.clear();
    }
    return std::ranges::any_of(condition, symbols::is_in_identifier) &&
           !symbols::has_any_word(condition, {"True", "true", "1"});
}

bool awaits_a_plain_flag(std::string_view head) {
    std::string condition = condition_of(head);
    blank_out(condition, {"self.", ".is_set", ".load", ".test"});
    return tests_only_flags(head) && !symbols::has_any_word(condition, {"exists", "access", "stat"}) &&
           condition.find('.') == std::string::npos &&
           (symbols::has_any_word(condition, {"not"}) || condition.find('!') != std::string::npos);
}

bool awaits_an_item(std::string_view head) {
    return awaits_a_plain_flag(head) && head.find(" not in ") != std::string_view::npos;
}

bool awaits_a_queue(std::string_view head) { return condition_of(head).ends_with(".empty()"); }

bool awaits_threads(std::string_view head) { return symbols::has_any_word(head, {"is_alive"}); }

bool awaits_futures(std::string_view head) { return head.find(".done()") != std::string_view::npos; }

bool tests_a_stop_flag(std::string_view head) {
    const std::string condition = condition_of(head);
    // A key can be any text, so it takes a whole word.
    return names_a_stop_flag(condition) ||
           (condition.find("[]") != std::string::npos &&
            symbols::has_any_word(head, {"running", "stop", "stopping", "should_stop", "shutdown", "quit"}));
}

bool names_a_stop_flag(std::string code) {
    std::ranges::transform(code, code.begin(), [](unsigned char c) { return char(std::tolower(c)); });
    return std::ranges::any_of(std::array{"run", "stop", "quit", "exit", "shut", "kill", "termin",
                                          "interrupt", "abort", "cancel", "sig", "going", "alive", "active"},
                               [&](const char* part) { return code.find(part) != std::string::npos; });
}

}  // namespace gputrace
