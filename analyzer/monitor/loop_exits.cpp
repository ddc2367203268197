#include "analyzer/monitor/loop_exits.h"

#include <algorithm>

#include "analyzer/monitor/steps.h"
#include "analyzer/symbols/source_code.h"

namespace gputrace::monitor {
namespace {

bool leaves(const Step& step) { return step.is({"break", "return"}); }

bool ends_with(Steps block, std::initializer_list<std::string_view> keywords) {
    return !block.empty() && block.back().depth == block[0].depth && block.back().is(keywords);
}

void append(Steps steps, std::vector<std::string>& body) {
    for (const Step& step : steps) body.push_back(std::string(step.depth, ' ') + step.text);
}

// The first that is in no inner block, and what follows it.
Steps from_first(Steps steps, std::string_view keyword, auto is_wanted) {
    for (Steps rest = steps; !rest.empty(); rest = rest.subspan(1)) {
        if (rest[0].depth == steps[0].depth && rest[0].is({keyword}) && is_wanted(block_of(rest)))
            return rest;
    }
    return {};
}

// Takes the next clause of a statement of this depth, if it is of that kind.
Steps take_clause(Steps& rest, size_t depth, std::string_view keyword) {
    if (rest.empty() || rest[0].depth != depth || !rest[0].is({keyword})) return {};
    const Steps block = block_of(rest);
    rest = rest.subspan(1 + block.size());
    return block;
}

std::string negated(std::string_view condition) {
    const bool is_simple = !symbols::has_any_word(condition, {"and", "or"});
    if (is_simple && condition.starts_with("not ")) return std::string(condition.substr(4));
    return is_simple ? "not " + std::string(condition) : "not (" + std::string(condition) + ")";
}

bool awaits_a_result(const Step& step) {
    const std::string code = without_strings(step.text);
    const std::vector<std::string_view> made = calls_in(code);
    return made.size() == 1 && is_among(made[0], {"result", "get", "wait", "communicate"}) &&
           !has_any_part(step.text, {"await "});
}

// alive = [one for one in alive if one.is_alive()]
bool keeps_the_unfinished(const Step& step, const std::string& list) {
    const std::vector<std::string_view> made = calls_in(step.text);
    return step.text.starts_with(list + " = ") && has_any_part(step.text, {" in " + list + " if "}) &&
           made.size() == 1 && is_among(made[0], {"is_alive", "poll", "ready", "done"});
}

// done, pending = wait(pending, timeout=60). Ray's is for other hosts' work.
bool awaits_some_of(const Step& step, const std::string& list) {
    return has_any_part(step.text, {", " + list + " = "}) &&
           has_any_part(step.text, {"wait(" + list + ",", "wait( " + list + ","}) && awaits_a_result(step) &&
           !has_any_part(step.text, {"ray."});
}

}  // namespace

std::optional<RewrittenLoop> with_test_as_condition(std::span<const std::string> body) {
    const std::vector<Step> steps = steps_of(body);
    Steps rest = from_first(steps, "if", [](Steps block) { return ends_with(block, {"break", "return"}); });
    const std::string_view head = rest.empty() ? "" : head_of(rest[0].text);
    // `is False` can make the timeout the way out.
    if (!head.starts_with("if ") || !head.ends_with(':') || symbols::has_any_word(head, {"True", "False"}))
        return std::nullopt;
    const Step& test = rest[0];
    RewrittenLoop loop{"while " + negated(head.substr(3, head.size() - 4)) + ":", {}, test.line};
    const Steps before(steps.data(), rest.data());
    take_clause(rest, test.depth, "if");
    const Steps otherwise = take_clause(rest, test.depth, "else");
    for (const Steps part : {before, otherwise, rest}) {
        if (std::ranges::any_of(part, [](const Step& step) { return leaves(step) || step.is({"elif"}); }))
            return std::nullopt;
        append(part, loop.body);
    }
    return loop;
}

std::optional<RewrittenLoop> without_sifting(std::string_view head, std::span<const std::string> body) {
    if (!head.starts_with("while ") || !head.ends_with(':')) return std::nullopt;
    const std::string list(head.substr(6, head.size() - 7));
    const std::vector<Step> steps = steps_of(body);
    const auto sifting = std::ranges::find_if(steps, [&](const Step& step) {
        return step.depth == steps[0].depth &&
               (keeps_the_unfinished(step, list) || awaits_some_of(step, list));
    });
    if (sifting == steps.end()) return std::nullopt;
    RewrittenLoop loop{"", {}, sifting->line};
    append({steps.begin(), sifting}, loop.body);
    const std::string finished = sifting->text.substr(0, sifting->text.find(','));
    for (Steps rest(sifting + 1, steps.end()); !rest.empty();) {
        // That runs only when some have finished.
        const bool is_for_finished = rest[0].is({"for"}) && rest[0].text.ends_with(" in " + finished + ":");
        if (!is_for_finished) append(rest.first(1), loop.body);
        rest = rest.subspan(1 + (is_for_finished ? block_of(rest).size() : 0));
    }
    return loop;
}

std::optional<RewrittenLoop> without_retried_wait(std::span<const std::string> body) {
    const std::vector<Step> steps = steps_of(body);
    Steps rest =
        from_first(steps, "try", [](Steps block) { return !block.empty() && awaits_a_result(block[0]); });
    if (rest.empty()) return std::nullopt;
    const size_t depth = rest[0].depth;
    const Steps before(steps.data(), rest.data());
    const Steps attempt = take_clause(rest, depth, "try");
    if (rest.empty() || !symbols::has_any_word(rest[0].text, {"TimeoutError", "TimeoutExpired"}))
        return std::nullopt;
    const Steps handler = take_clause(rest, depth, "except");
    while (!take_clause(rest, depth, "except").empty()) {
    }
    const Steps on_success = take_clause(rest, depth, "else");
    const bool skips_the_rest = ends_with(handler, {"continue"});
    if (!ends_with(attempt, {"break", "return"}) && !ends_with(on_success, {"break", "return"}) &&
        !(skips_the_rest && ends_with(rest, {"break", "return"})))
        return std::nullopt;
    RewrittenLoop loop{"", {}, attempt[0].line};
    append(before, loop.body);
    append(handler, loop.body);
    if (!skips_the_rest) append(rest, loop.body);
    return loop;
}

}  // namespace gputrace::monitor
