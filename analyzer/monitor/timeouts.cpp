#include "analyzer/monitor/timeouts.h"

#include <algorithm>
#include <set>
#include <vector>

#include "analyzer/monitor/steps.h"
#include "analyzer/symbols/source_code.h"

namespace gputrace::monitor {
namespace {

// The variable that it gives a value, without its type or object; or nothing.
std::string_view target_of(const Step& step) {
    std::string_view target = std::string_view(step.text).substr(0, step.text.find_first_of("=("));
    if (step.is_head() || !std::string_view(step.text).substr(target.size()).starts_with('=')) return {};
    target = target.substr(0, target.find_last_not_of(" +-") + 1);
    return target.substr(target.find_last_of(" .>") + 1);
}

// Follows readings of the clock into variables.
class Clock {
public:
    explicit Clock(Steps steps) {
        for (const Step& step : steps) {
            if (!target_of(step).empty() && is_in(step)) variables_.insert(target_of(step));
        }
    }

    bool is_in(const Step& step) const {
        return reads_clock(step.text) || std::ranges::any_of(variables_, [&](std::string_view name) {
                   return symbols::has_any_word(step.text, {name});
               });
    }

    // Leaving counts only where nothing more is asked first.
    bool has_action(Steps block) const {
        return std::ranges::any_of(block, [&](const Step& step) {
            if (step.is({"break", "return"})) return step.depth == block[0].depth;
            return !step.is_head() && !step.is({"continue", "raise", "throw"}) &&
                   !sleeps_counts_or_prints(step.text) && (target_of(step).empty() || !is_in(step)) &&
                   !calls(step.text, {"exit", "_exit", "abort", "error", "dump_traceback"});
        });
    }

private:
    std::set<std::string_view> variables_;
};

// `after` begins behind the body of a `try` of this depth.
OnEmptyQueue on_empty(Steps after, size_t depth, const Clock& clock) {
    Steps handler;
    for (; !after.empty() && after[0].depth == depth && after[0].is({"except", "else", "finally"});
         after = after.subspan(1 + block_of(after).size())) {
        const bool catches_it = after[0].text.starts_with("except:") ||
                                symbols::has_any_word(after[0].text, {"Empty", "Exception"});
        if (catches_it && handler.empty()) handler = block_of(after);
    }
    if (handler.empty()) return OnEmptyQueue::nothing;
    const bool falls_through =
        handler.back().depth != handler[0].depth || !handler.back().is({"continue", "raise"});
    if (clock.has_action(handler) || (falls_through && clock.has_action(run_of(after, depth))))
        return OnEmptyQueue::an_action;
    const auto prints = [](const Step& step) {
        return sleeps_counts_or_prints(step.text) && !sleeps(step.text) && !counts(step.text);
    };
    return std::ranges::any_of(handler, prints) ? OnEmptyQueue::a_message : OnEmptyQueue::nothing;
}

// Every function of that name returns what the clock says, and no more.
bool only_asks_the_time(std::span<const std::string> lines, std::string_view function) {
    bool is_defined = false;
    for (const std::string& text : symbols::definitions_of(function, lines)) {
        const size_t start = text.find("return ");
        if (start == std::string::npos) continue;
        const std::string_view result = std::string_view(text).substr(start);
        if (!reads_clock(result) || needs_several_things(result) ||
            has_any_part(result, {" or ", "||", "mtime("}))
            return false;
        is_defined = true;
    }
    return is_defined;
}

}  // namespace

bool asks_the_time(std::span<const std::string> lines, std::string_view head) {
    if (reads_clock(head) || has_any_part(head, {"elapsed(", "Elapsed(", ".seconds(", "Seconds("}))
        return true;
    if (!head.starts_with("while")) return false;
    for (std::string_view rest = head_of(head); !rest.empty();) {
        const std::string_view name(rest.begin(), std::ranges::find_if_not(rest, symbols::is_in_identifier));
        if (!name.empty() && !is_among(name, {"while", "not"}) && only_asks_the_time(lines, name))
            return true;
        rest.remove_prefix(std::max<size_t>(name.size(), 1));
    }
    return false;
}

ClockTests clock_tests_in(std::span<const std::string> body) {
    const std::vector<Step> steps = steps_of(body);
    const Clock clock(steps);
    ClockTests tests;
    for (Steps rest = steps; !rest.empty(); rest = rest.subspan(1)) {
        if (!rest[0].is_test()) continue;
        const bool is_of_time = clock.is_in(rest[0]);
        tests.has_any = tests.has_any || is_of_time;
        tests.has_action = tests.has_action || (is_of_time && clock.has_action(block_of(rest)));
        tests.has_other_tests = tests.has_other_tests || !is_of_time || needs_several_things(rest[0].text) ||
                                has_any_part(rest[0].text, {" or ", "||"});
    }
    return tests;
}

OnEmptyQueue on_empty_queue(std::span<const std::string> lines, int line) {
    const std::vector<Step> steps = steps_of(lines);
    size_t depth = SIZE_MAX;
    for (auto at = size_t(std::ranges::upper_bound(steps, size_t(line), {}, &Step::line) - steps.begin());
         at-- > 0;) {
        if (steps[at].depth >= depth) continue;
        depth = steps[at].depth;
        if (steps[at].is({"def", "async"})) break;
        if (!steps[at].is({"try"})) continue;
        const Steps statement = run_of(Steps(steps).subspan(at), depth);
        return on_empty(statement.subspan(1 + block_of(statement).size()), depth, Clock(statement));
    }
    return OnEmptyQueue::nothing;
}

}  // namespace gputrace::monitor
