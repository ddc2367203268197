#include "analyzer/monitor/patience.h"

#include <algorithm>
#include <vector>

#include "analyzer/model/loop_condition.h"
#include "analyzer/monitor/statements.h"
#include "analyzer/symbols/source_code.h"

namespace gputrace::monitor {
namespace {

using symbols::has_any_word;
using symbols::statement;

// Of a thread, a child, a task or a lock.
bool asks_about_work(std::string_view call) {
    return is_among(call,
                    {"is_alive", "poll", "ready", "done", "acquire", "waitpid", "wait_for", "try_lock_for"});
}

bool asks_about_a_flag(std::string_view call) { return is_among(call, {"is_set", "wait", "load"}); }

bool only_asks(std::string_view call) {
    return asks_about_work(call) || asks_about_a_flag(call) ||
           is_among(call, {"any", "all", "while", "not"}) || is_among(call, {"", "seconds", "milliseconds"});
}

bool prints(std::string_view call, std::string_view text) {
    return is_among(call, {"print", "printf", "fprintf", "puts", "fputs", "putchar", "fflush", "debug",
                           "info", "warning", "warn", "error"}) ||
           (is_among(call, {"write", "flush", "log"}) && has_any_part(text, {"stdout", "stderr", "logg"}) &&
            !has_any_part(text, {"stdin"}));
}

bool only_passes_time(std::string_view text) {
    const auto is_idle = [&](std::string_view call) {
        return prints(call, text) || is_a_figure(call) || is_a_sleep(call) ||
               is_among(call, {"join", "wait", "is_alive", "ready", "done", "sum", "count", "seconds",
                               "milliseconds"});
    };
    // A constant may be a flag that another awaits, and an attribute or an item is anyone's to read.
    const bool assigns = counts(text) || text.substr(0, text.find('(')).find('=') != std::string_view::npos;
    const bool counts_for_itself = counts(text) && text.find_first_of(".[>*(") == std::string_view::npos;
    return std::ranges::all_of(calls_in(text), is_idle) &&
           (!assigns || counts_for_itself || copies_a_figure(text)) &&
           !has_any_word(text.substr(0, text.find_first_of("\"'")),
                         {"break", "return", "raise", "throw", "goto", "yield", "assert", "with", "del"});
}

// "rounds", of `rounds += 1` or `++rounds;`
std::string_view variable_set_by(std::string_view text) {
    if (!counts(text) && !copies_a_figure(text)) return {};
    text = text.substr(0, text.find('='));
    text = text.substr(0, text.find_last_not_of(" +;") + 1);
    return text.substr(text.find_last_of(" +.>") + 1);
}

// "self.worker", of `self.worker.join(5)`
std::string_view receiver_of(std::string_view text, std::string_view method) {
    const size_t end = text.find("." + std::string(method) + "(");
    if (end == std::string_view::npos) return {};
    const size_t begin = text.find_last_of(" (!", end) + 1;
    return text.substr(begin, end - begin);
}

// A condition variable's predicate is tested anew after a timeout, which its wait alone would not do.
bool is_one_wait(std::string_view head, std::string_view waiting) {
    if (has_any_word(head, {"and", "or", "for"}) || has_any_part(head, {"&&", "||"})) return false;
    const bool is_negated = head.starts_with("while not ") || head.starts_with("while (!");
    if (waiting.starts_with(head))
        return (is_negated && has_any_part(head, {".wait(", ".acquire(", ".try_lock_for("})) ||
               has_any_part(head, {"!= std::future_status::ready", "== std::future_status::timeout"});
    const auto has_one_receiver = [&](std::string_view question, std::string_view wait) {
        return !receiver_of(head, question).empty() &&
               receiver_of(head, question) == receiver_of(waiting, wait);
    };
    return is_negated ? has_one_receiver("ready", "wait") || has_one_receiver("is_set", "wait")
                      : has_one_receiver("is_alive", "join");
}

}  // namespace

bool only_passes_time(std::span<const std::string> body) {
    return std::ranges::all_of(body,
                               [](const std::string& line) { return only_passes_time(statement(line)); });
}

Patience patience_of(std::string_view head, std::span<const std::string> body, std::string_view waiting) {
    const std::vector<std::string_view> questions = calls_in(head);
    const bool is_for_work = std::ranges::any_of(questions, asks_about_work);
    // A service reports until it is stopped, and that is its work.
    const bool is_for_flag = !tests_a_stop_flag(head) &&
                             (tests_only_flags(head) || std::ranges::any_of(questions, asks_about_a_flag));
    const auto changes_the_condition = [&](const std::string& line) {
        const std::string_view variable = variable_set_by(statement(line));
        return !variable.empty() && has_any_word(head, {variable});
    };
    if (!head.starts_with("while") || (!is_for_work && !is_for_flag) ||
        !std::ranges::all_of(questions, only_asks) ||
        has_any_part(head, {" < ", " > ", "<=", ">=", "++", "--"}) || !only_passes_time(body) ||
        std::ranges::any_of(body, changes_the_condition))
        return {};
    const auto is_silent = [](const std::string& line) {
        return sleeps(statement(line)) || statement(line) == "}" || calls(statement(line), {"join", "wait"});
    };
    return {!std::ranges::all_of(body, is_silent), is_one_wait(head, waiting)};
}

}  // namespace gputrace::monitor
