#include "analyzer/monitor/loop_source.h"

#include <algorithm>
#include <span>
#include <sstream>

#include "analyzer/model/loop_condition.h"
#include "analyzer/monitor/loop_exits.h"
#include "analyzer/monitor/statements.h"
#include "analyzer/monitor/timeouts.h"
#include "analyzer/symbols/source_code.h"

namespace gputrace::monitor {
namespace {

using symbols::has_any_word;
using symbols::indentation;
using symbols::statement;

bool is_endless(std::string_view head) {
    std::string bare(head);
    std::erase_if(bare, [](char c) { return c == ' ' || c == '(' || c == ')'; });
    for (const char* start : {"whileTrue:", "while1:", "whiletrue", "for;;"}) {
        if (bare.starts_with(start)) return true;
    }
    return head.starts_with("while (1)") || head.starts_with("while(1)");
}

using Lines = std::span<const std::string>;

bool counts_for_ever(std::string_view head) {
    return head.starts_with("for") && has_any_part(head, {";;", " in itertools.count(", " in count("});
}

// "not stop.is_set()", without its `while` and `not`; nothing if it has several parts or compares.
std::string_view simple_condition(std::string_view head) {
    if (!head.starts_with("while")) return {};
    std::string_view condition = head.substr(5, head.size() - 6);
    condition.remove_prefix(std::min(condition.find_first_not_of(" (!"), condition.size()));
    if (condition.starts_with("not ")) condition.remove_prefix(4);
    return condition.find_first_of(" <>&|") == std::string_view::npos ? condition : "";
}

bool asks_an_event(std::string_view head) {
    const std::string_view condition = simple_condition(head);
    return head.starts_with("while not ") &&
           (condition.ends_with(".is_set()") || condition.find(".wait(") != std::string_view::npos);
}

bool asks_a_flag(std::string_view head, Lines body) {
    std::string_view flag = simple_condition(head);
    if (flag.ends_with(".load()")) flag.remove_suffix(7);
    return !flag.empty() && flag.find_first_of("(+-=[") == std::string_view::npos &&
           std::ranges::none_of(body, [&](const std::string& line) { return has_any_word(line, {flag}); });
}

// `while (!cancelled && now() < end)` is a sleep that can be cut short. With another test, it is a wait with
// a timeout.
bool only_awaits_the_time(Lines file, std::string_view head) {
    const std::vector<std::string> tests = tests_of(head_of(head));
    if (tests.size() < 2) return !needs_several_things(head);
    return std::ranges::all_of(tests, [&](const std::string& test) {
        return asks_the_time(file, test) || (tests_only_flags(test) && tests_a_stop_flag(test));
    });
}

// A short function or a lambda can have its loop in its own line.
std::string_view from_inner_loop(std::string_view text) {
    if (begins_loop(text) || text.starts_with("do")) return text;
    for (const std::string_view start : {"{ while", "{while", "; while"}) {
        const size_t at = text.find(start);
        const std::string_view rest = at != std::string_view::npos ? text.substr(at + start.size() - 5) : "";
        if (begins_loop(rest)) return rest;
    }
    return text;
}

bool leaves(const std::string& line) {
    return has_any_word(statement(line),
                        {"break", "return", "raise", "throw", "goto", "yield", "exit", "_exit"});
}

// Then an exception may be how it is meant to end.
bool is_inside_try(Lines lines, size_t head) {
    size_t depth = indentation(lines[head]);
    for (size_t at = head; at-- > 0 && depth != 0;) {
        if (statement(lines[at]).empty() || indentation(lines[at]) >= depth) continue;
        depth = indentation(lines[at]);
        if (is_among(statement(lines[at]), {"try", "try:"})) return true;
    }
    return false;
}

bool only_ticks(Lines body, Lines file) {
    ptrdiff_t open_parentheses = 0;
    bool has_test = false;
    for (const std::string& line : body) {
        const std::string_view text = statement(line);
        if (open_parentheses <= 0 && !sleeps_counts_or_writes(text) && !only_observes(text)) return false;
        if (calls_a_signaller(text, file)) return false;
        // Another may be waiting for what it has yet to write.
        if (has_test && has_any_part(text, {"open(", "touch(", "write"})) return false;
        has_test = has_test || text.starts_with("if ");
        open_parentheses += std::ranges::count(text, '(') - std::ranges::count(text, ')');
    }
    return true;
}

// With the working out of a deadline, and what prints that it is still waiting. A count may be of its tries.
bool waits_or_prints(const std::string& line) {
    const std::string_view text = statement(line);
    return text == "}" || has_any_part(text, {"timespec", "tv_sec", "tv_nsec"}) ||
           (sleeps_counts_or_writes(text) && !has_any_part(text, {"++", "+="})) ||
           calls(text, {"wait", "wait_for", "wait_until", "pthread_cond_timedwait", "cnd_timedwait",
                        "sem_timedwait", "clock_gettime"});
}

// What every round runs, one statement or line at a time: the step of a `for`, the rest of the head's line,
// and the lines below.
std::vector<std::string> body_of(std::string_view text, std::string_view head, Lines below) {
    std::string rest(text.substr(head.size()));
    if (const size_t step = head.rfind(';'); step != std::string_view::npos)
        rest.insert(0, std::string(head.substr(step + 1, head.size() - step - 2)) + ";");
    std::erase_if(rest, [](char c) { return c == '{' || c == '}'; });
    std::vector<std::string> body;
    std::istringstream statements(rest);
    for (std::string one; std::getline(statements, one, ';');) body.push_back(one);
    body.insert(body.end(), below.begin(), below.end());
    return body;
}

void judge_ending(Lines lines, size_t at, std::string_view head, Lines body, Loop& loop) {
    if (body.empty()) return;
    const bool has_no_condition = is_endless(head) || counts_for_ever(head);
    const bool is_up_to_others = has_no_condition || asks_an_event(head);
    const auto is_sleep = [](const std::string& line) { return sleeps(statement(line)); };
    const auto is_nothing = [](const std::string& line) { return is_among(statement(line), {"", "pass"}); };
    loop.only_sleeps = has_no_condition ? std::ranges::all_of(body, is_sleep)
                                        : asks_an_event(head) && std::ranges::all_of(body, is_nothing);
    loop.only_ticks = only_ticks(body, lines) && (is_up_to_others || asks_a_flag(head, body));
    loop.observes = std::ranges::any_of(body, [](const std::string& line) {
        return statement(line) != "}" && !sleeps_counts_or_writes(statement(line)) &&
               only_observes(statement(line));
    });
    const auto first =
        std::ranges::find_if(body, [](const std::string& line) { return !statement(line).empty(); });
    const auto looks_for_more = [&](const std::string& line) {
        const bool is_in_every_round = first != body.end() && indentation(line) <= indentation(*first);
        return has_any_part(statement(line), {"readline(", "readlines(", "getline(", "fgets("}) ||
               (is_in_every_round &&
                has_any_part(statement(line), {"glob(", "listdir(", "scandir(", "iterdir(", "opendir(",
                                               "directory_iterator"}));
    };
    const auto ends_it = [](const std::string& line) {
        return leaves(line) && !has_any_word(statement(line), {"yield"});
    };
    loop.follows_a_file =
        has_no_condition && std::ranges::any_of(body, looks_for_more) && std::ranges::none_of(body, ends_it);
    loop.never_ends = loop.only_ticks ||
                      (is_up_to_others && std::ranges::none_of(body, leaves) && !is_inside_try(lines, at));
}

void judge_patience(Lines lines, size_t at, std::string_view head, Lines body, std::string_view waiting,
                    Loop& loop) {
    loop.only_passes_time = (is_endless(head) || counts_for_ever(head)) && only_passes_time(body, lines);
    if (tests_only_flags(head) && is_inside_try(lines, at)) return;
    loop.patience = patience_of(head, body, waiting, lines);
}

// For a loop that never asks the time. Ctrl-C or a file may be how it is meant to end.
void judge_waiting(Lines lines, size_t at, std::string_view head, Lines body, size_t line, Loop& loop) {
    if (is_inside_try(lines, at) || has_any_part(head, {"exists(", "isfile(", "access("})) return;
    const bool waits_on_a_condition = has_any_part(lines[line - 1], {".wait_for("});
    loop.only_waits =
        std::ranges::all_of(body, waits_or_prints) || (waits_on_a_condition && loop.patience.is_aloud);
    const auto is_nothing = [](const std::string& one) { return is_among(statement(one), {"", "try:"}); };
    loop.waits_first = line > at + 1 && std::ranges::all_of(lines.subspan(at + 1, line - at - 2), is_nothing);
}

// A `while True` that waits, and has one way out, is as patient as the loop with that condition.
void judge_by_its_exit(Lines lines, size_t at, Lines below, size_t line, Loop& loop) {
    const auto is_at = [&](const RewrittenLoop& rewritten) { return at + 1 + rewritten.line == line; };
    if (const auto retry = without_retried_wait(below); retry && is_at(*retry)) {
        loop.patience = patience_between_tries(statement(lines[line - 1]), retry->body, lines);
    } else if (const auto plain = with_test_as_condition(below)) {
        Loop same;
        judge_ending(lines, at, plain->head, plain->body, same);
        judge_patience(lines, at, plain->head, plain->body,
                       is_at(*plain) ? plain->head : statement(lines[line - 1]), same);
        if (!same.patience.is_aloud && !same.patience.is_one_wait) return;
        loop.head = plain->head;
        loop.patience = same.patience;
        loop.only_ticks = same.only_ticks;
        loop.never_ends = same.never_ends;
        loop.observes = same.observes;
    }
}

void judge_by_its_sifting(Lines lines, size_t at, Lines below, size_t line, Loop& loop) {
    const std::optional<RewrittenLoop> sifted = without_sifting(loop.head, below);
    if (!sifted || is_inside_try(lines, at)) return;
    loop.patience = patience_between_tries(statement(lines[at + sifted->line]), sifted->body, lines);
    if (!loop.patience.is_one_wait) return;
    loop.patience.is_one_wait = at + 1 + sifted->line == line;
    loop.head.append(" ").append(statement(lines[at + sifted->line]).substr(0, 120));
}

// Of a text that asks for a file lock without waiting.
std::string try_of_a_file_lock(std::string_view text) {
    if (!has_any_word(text, {"LOCK_NB", "F_TLOCK", "F_SETLK", "F_OFD_SETLK"})) return {};
    return has_any_word(text, {"lockf"}) ? "lockf" : has_any_part(text, {"SETLK"}) ? "fcntl" : "flock";
}

// For a loop that never asks the time. It may try through a function of the same file.
void judge_locking(Lines lines, std::string_view head, Lines body, Loop& loop) {
    const auto try_in = [&](std::string_view text) {
        std::string with_callees(text);
        for (const std::string_view call : calls_in(text)) {
            if (call.empty()) continue;
            for (const std::string& definition : symbols::definitions_of(call, lines))
                with_callees += definition;
        }
        return try_of_a_file_lock(with_callees);
    };
    if (!head.starts_with("while") && !is_endless(head)) return;
    const bool has_no_condition = is_endless(head);
    std::string tried = needs_several_things(head) ? "" : try_in(head);
    size_t ways_out = has_no_condition ? 0 : 1;
    for (const std::string& line : body) {
        if (has_no_condition && tried.empty()) tried = try_in(statement(line));
        // Another error than a refusal is commonly passed on.
        if (leaves(line) && statement(line) != "raise" && !has_any_word(statement(line), {"errno"}))
            ++ways_out;
    }
    if (ways_out == 1) loop.locks_with = tried;
}

}  // namespace

bool is_bounded(std::string_view head) {
    return head.starts_with("for ") &&
           has_any_part(head, {"range(", "product(", "permutations(", "combinations("}) &&
           !has_any_part(head, {"cycle("});
}

std::optional<Loop> loop_around(const std::vector<std::string>& lines, int line) {
    if (line < 1 || size_t(line) > lines.size()) return std::nullopt;
    size_t depth = SIZE_MAX;
    for (auto at = size_t(line); at-- > 0 && depth != 0;) {
        const std::string_view head =
            at + 1 == size_t(line) ? from_inner_loop(statement(lines[at])) : statement(lines[at]);
        if (head.empty() || indentation(lines[at]) >= depth) continue;
        if (head.starts_with("def ") || head.starts_with("async def ")) break;
        depth = indentation(lines[at]);
        if (!begins_loop(head)) continue;
        size_t statements = 0;
        size_t end = at + 1;
        for (; end < lines.size() && (statement(lines[end]).empty() || indentation(lines[end]) > depth);
             ++end)
            statements += statement(lines[end]).empty() ? 0 : 1;
        const bool has_condition_last = head == "do" && end < lines.size();
        const bool is_by_the_clock = asks_the_time(lines, head);
        Loop loop{std::string((has_condition_last ? statement(lines[end]) : head).substr(0, 160)),
                  is_endless(head) && statements <= 1, is_by_the_clock && only_awaits_the_time(lines, head)};
        loop.line = int(at + 1);
        const Lines below = Lines(lines).subspan(at + 1, end - at - 1);
        loop.accepts = std::ranges::any_of(Lines(lines).subspan(at, end - at), [](const std::string& text) {
            return has_any_part(statement(text), {" accept(", ".accept(", "(accept(", "accept4("});
        });
        const ClockTests tests = clock_tests_in(below);
        loop.acts_in_time = tests.has_action;
        loop.is_timed = loop.is_timed || (is_endless(head) && tests.has_action && !tests.has_other_tests);
        const std::string_view bare_head = head_of(head);
        if (bare_head.empty()) return loop;
        const std::vector<std::string> body = body_of(head, bare_head, below);
        judge_ending(lines, at, bare_head, body, loop);
        judge_patience(lines, at, bare_head, body, statement(lines[size_t(line) - 1]), loop);
        if (is_among(head, {"while True:", "while 1:"}) && !tests.has_any)
            judge_by_its_exit(lines, at, below, size_t(line), loop);
        if (!tests.has_any) judge_by_its_sifting(lines, at, below, size_t(line), loop);
        if (is_by_the_clock || tests.has_any) return loop;
        judge_waiting(lines, at, bare_head, body, size_t(line), loop);
        judge_locking(lines, bare_head, body, loop);
        return loop;
    }
    return std::nullopt;
}

}  // namespace gputrace::monitor
