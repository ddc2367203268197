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
using Lines = std::span<const std::string>;

// Of a thread, a child, a task, a queue or a lock.
bool asks_about_work(std::string_view call) {
    return is_among(call, {"is_alive", "poll", "ready", "done", "acquire", "waitpid", "wait_for",
                           "try_lock_for", "empty"});
}

bool asks_about_a_flag(std::string_view call) { return is_among(call, {"is_set", "wait", "load"}); }

bool only_asks(std::string_view call) {
    return asks_about_work(call) || asks_about_a_flag(call) ||
           is_among(call, {"any", "all", "while", "not"}) || is_among(call, {"", "seconds", "milliseconds"});
}

// A `log` may be the program's own, or a logarithm.
bool prints(std::string_view call, std::string_view text) {
    return call == "log" ? has_any_part(text, {"stdout", "stderr", "logg"})
                         : is_a_print(call, text) || call == "error";
}

// Its block is on the lines below.
bool is_a_bare_test(std::string_view text) {
    return (text.starts_with("if ") || text.starts_with("elif ")) && head_of(text) == text &&
           !has_any_part(text, {":=", " = ", "++", "--"});
}

// A wait's predicate compares what others change.
std::string_view before_predicate(std::string_view head) {
    return has_any_part(head, {".wait_for("}) ? head.substr(0, head.find('[')) : head;
}

bool is_idle(std::string_view text, Lines file) {
    const auto passes_time = [&](std::string_view call) {
        return prints(call, text) || is_a_sleep(call) || is_among(call, {"join", "wait", "wait_for"});
    };
    const auto is_harmless = [&](std::string_view call) {
        return (passes_time(call) || is_a_figure(call) ||
                is_among(call, {"is_alive", "ready", "done", "sum", "count", "seconds", "milliseconds"})) &&
               !calls_a_signaller(std::string(call) + "(", file);
    };
    const std::vector<std::string_view> made = calls_in(text);
    if (!std::ranges::all_of(made, is_harmless) ||
        has_any_word(text, {"break", "return", "raise", "throw", "goto", "yield", "assert", "with", "del"}) ||
        (has_any_word(text, {"await"}) && (made.empty() || !is_a_sleep(made[0]))))
        return false;
    if (is_a_bare_test(text)) return true;
    // A constant may be a flag that another awaits, and an attribute or an item is anyone's to read.
    if (counts(text)) return text.substr(0, text.find("+=")).find_first_of(".[>*(") == std::string_view::npos;
    if (has_any_part(text.substr(0, text.find('(')), {"=", "--"})) return copies_a_figure(text);
    // A call whose figure is not used is made for something else.
    return made.empty() || passes_time(made[0]) || has_any_word(text, {"if", "elif", "cout", "cerr"});
}

// "rounds", of `rounds += 1` or `++rounds;`
std::string_view variable_set_by(std::string_view text) {
    if (!counts(text) && !copies_a_figure(text)) return {};
    text = text.substr(0, text.find('='));
    text = text.substr(0, text.find_last_not_of(" +;") + 1);
    return text.substr(text.find_last_of(" +.>") + 1);
}

bool changes_a_variable_of(std::string_view text, Lines body) {
    return std::ranges::any_of(body, [&](const std::string& line) {
        const std::string_view variable = variable_set_by(statement(line));
        return !variable.empty() && has_any_word(text, {variable});
    });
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
    std::string packed(head);
    std::erase(packed, ' ');
    const bool is_negated = head.starts_with("while not ") || packed.starts_with("while(!");
    if (waiting.starts_with(head))
        return (is_negated && has_any_part(head, {".wait(", ".acquire(", ".try_lock_for("})) ||
               has_any_part(packed, {"!=std::future_status::ready", "==std::future_status::timeout",
                                     "!=future_status::ready", "==future_status::timeout"});
    const auto has_one_receiver = [&](std::string_view question, std::string_view wait) {
        return !receiver_of(head, question).empty() &&
               receiver_of(head, question) == receiver_of(waiting, wait);
    };
    return is_negated ? has_one_receiver("ready", "wait") || has_one_receiver("is_set", "wait")
                      : has_one_receiver("is_alive", "join");
}

bool is_silent(const std::string& line) {
    return sleeps(statement(line)) || statement(line) == "}" || calls(statement(line), {"join", "wait"});
}

}  // namespace

bool only_passes_time(Lines body, Lines file) {
    return std::ranges::all_of(statements_of(body), [&](const Statement& whole) {
        return is_idle(without_strings(whole.text), file);
    });
}

Patience patience_of(std::string_view head, Lines body, std::string_view waiting, Lines file) {
    const std::vector<std::string_view> questions = calls_in(head);
    const bool is_for_work = std::ranges::any_of(questions, asks_about_work);
    // A service reports until it is stopped, and that is its work.
    const bool is_for_flag = !tests_a_stop_flag(head) &&
                             (tests_only_flags(head) || std::ranges::any_of(questions, asks_about_a_flag));
    if (!head.starts_with("while") || (!is_for_work && !is_for_flag) ||
        !std::ranges::all_of(questions, only_asks) ||
        has_any_part(before_predicate(head), {" < ", " > ", "<=", ">="}) ||
        has_any_part(head, {"++", "--"}) || !only_passes_time(body, file) ||
        changes_a_variable_of(head, body))
        return {};
    return {!std::ranges::all_of(body, is_silent), is_one_wait(head, waiting)};
}

Patience patience_between_tries(std::string_view waiting, Lines body, Lines file) {
    if (!only_passes_time(body, file) || changes_a_variable_of(waiting, body)) return {};
    return {!std::ranges::all_of(body, is_silent), true};
}

}  // namespace gputrace::monitor
