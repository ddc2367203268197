#include "analyzer/model/meant_signals.h"

#include <algorithm>
#include <csignal>
#include <span>

#include "analyzer/model/doings.h"
#include "analyzer/model/loop_condition.h"
#include "analyzer/model/stack_kinds.h"
#include "analyzer/symbols/source_code.h"

namespace gputrace {
namespace {

using symbols::indentation;
using symbols::is_in_identifier;
using symbols::statement;
using Calls = std::span<const std::string_view>;

// A method is of its object, and a function of its first argument.
constexpr std::string_view kWaits[] = {".wait(", ">wait(", ".wait_for(", ".get()", "cond_wait(", "sem_wait("};
constexpr std::string_view kSignals[] = {".set()",  ".put(",        ".put_nowait(",    ".notify",
                                         ">notify", "cond_signal(", "cond_broadcast(", "sem_post("};

std::string_view last_name_in(std::string_view text) {
    return {std::find_if_not(text.rbegin(), text.rend(), is_in_identifier).base(), text.end()};
}

// "ready", of `self.ready.wait()` or `sem_wait(&pool->ready)`
std::string_view object_in(std::string_view text, Calls calls) {
    for (const std::string_view call : calls) {
        const size_t at = text.find(call);
        if (at == std::string_view::npos) continue;
        if (!is_in_identifier(call[0])) return last_name_in(text.substr(0, call[0] == '>' ? at - 1 : at));
        const std::string_view arguments = text.substr(at + call.size());
        return last_name_in(arguments.substr(0, arguments.find_first_of(",)")));
    }
    return {};
}

// The name that this line defines, or nothing.
std::string_view function_defined_by(std::string_view text) {
    const std::string_view head = text.substr(0, text.find('('));
    const std::string_view name = last_name_in(head);
    const bool has_type = head.size() > name.size() && head.find_first_of("=.{:") >= head.find("::");
    const bool has_body = text.starts_with("def ") || !text.ends_with(';');
    return head != text && has_type && has_body &&
                   !symbols::has_any_word(head,
                                          {"if", "elif", "else", "for", "while", "with", "switch", "catch"})
               ? name
               : "";
}

// The index of the line that begins the function around this one.
std::optional<size_t> function_around(const std::vector<std::string>& lines, size_t line) {
    size_t depth = indentation(lines[line]);
    const std::string_view own = statement(lines[line]);
    if ((own.starts_with("def ") || own.ends_with('}')) && !function_defined_by(own).empty()) return line;
    for (size_t at = line; at-- > 0 && depth != 0;) {
        if (statement(lines[at]).empty() || indentation(lines[at]) >= depth) continue;
        depth = indentation(lines[at]);
        if (!function_defined_by(statement(lines[at])).empty()) return at;
    }
    return std::nullopt;
}

bool is_for_stopping(const std::string& function) {
    return function != "run" && (names_a_stop_flag(function) || function == "__del__" ||
                                 function.find("close") != std::string::npos);
}

// Other than Python's SIGINT, the recorder's and libc's own.
bool handles_a_signal(const Process& process) {
    uint64_t caught = process.signals.caught_signals;
    for (const int signal : {SIGINT, SIGSEGV, SIGBUS, SIGABRT, SIGFPE, SIGILL, 32, 33})
        caught &= ~(uint64_t{1} << (signal - 1));
    return process.handles_a_stop_signal || caught != 0;
}

// Also those of a store or a Manager, which are passed over elsewhere.
bool has_clients(const Run& run) {
    return std::ranges::any_of(run.threads, [](const Thread& thread) {
        return thread.sighting && thread.sighting->awaited == Awaited::outside;
    });
}

std::vector<std::string> source_of_wait(const Stack& waiting) {
    const Frame* site = waiting.call_site();
    return site == nullptr || site->is_in_library() ? std::vector<std::string>()
                                                    : symbols::lines_if_source(site->file);
}

}  // namespace

std::vector<Frame> signals_meant_for(const std::vector<std::string>& lines, int line) {
    if (line < 1 || size_t(line) > lines.size()) return {};
    const std::string_view waiting = statement(lines[line - 1]);
    const std::string_view object = object_in(waiting, kWaits);
    if (object.empty() || names_a_stop_flag(std::string(waiting)) ||
        (line > 1 && tests_a_stop_flag(statement(lines[line - 2]))))
        return {};
    const std::optional<size_t> own = function_around(lines, line - 1);
    std::vector<Frame> frames;
    for (size_t at = 0; at < lines.size(); ++at) {
        if (object_in(statement(lines[at]), kSignals) != object) continue;
        const std::optional<size_t> other = function_around(lines, at);
        if (!other || other == own) continue;
        const std::string name(function_defined_by(statement(lines[*other])));
        if (!is_for_stopping(name)) frames.push_back({name, "", int(at + 1), ""});
    }
    return frames;
}

std::vector<Frame> signals_meant_for(const Run& run, ThreadId waiter) {
    const std::vector<std::string> lines = source_of_wait(run[stack_now(run[waiter])]);
    if (lines.empty()) return {};
    const Frame& site = *run[stack_now(run[waiter])].call_site();
    std::vector<Frame> frames = signals_meant_for(lines, site.line);
    for (Frame& frame : frames)
        frame = {frame.function, site.file, frame.line, site.module, 0, false, site.is_python};
    std::ranges::stable_sort(frames, {},
                             [&](const Frame& frame) { return std::abs(frame.line - site.line); });
    return frames;
}

bool has_a_line_that_signals(const Stack& stack, const Stack& waiting) {
    constexpr std::string_view kPuts[] = {".put(", ".put_nowait("};
    const Calls calls = is_in_queue_get(waiting) ? Calls(kPuts) : Calls(kSignals);
    return std::ranges::any_of(stack.frames, [&](const Frame& frame) {
        if (frame.is_in_library()) return false;
        const std::vector<std::string> lines = symbols::lines_if_source(frame.file);
        if (frame.line < 1 || size_t(frame.line) > lines.size()) return false;
        const std::optional<size_t> head = function_around(lines, size_t(frame.line) - 1);
        const std::string body = head ? symbols::definition_of(function_defined_by(statement(lines[*head])),
                                                               std::span(lines).subspan(*head))
                                      : "";
        return !object_in(body, calls).empty();
    });
}

bool is_right_in_a_with_block(const Stack& waiting) {
    const std::vector<std::string> lines = source_of_wait(waiting);
    if (lines.empty()) return false;
    const auto own = size_t(waiting.call_site()->line) - 1;
    if (own >= lines.size() || statement(lines[own]).find(':') != std::string_view::npos) return false;
    for (size_t at = own; at-- > 0;) {
        if (!statement(lines[at]).empty() && indentation(lines[at]) < indentation(lines[own]))
            return statement(lines[at]).starts_with("with ");
    }
    return false;
}

std::vector<Frame> lines_that_call(const Run& run, ThreadId waiter, std::string_view method) {
    const std::vector<std::string> lines = source_of_wait(run[stack_now(run[waiter])]);
    std::vector<Frame> frames;
    for (size_t at = 0; at < lines.size(); ++at) {
        if (!symbols::has_any_word(statement(lines[at]), {method})) continue;
        const Frame& site = *run[stack_now(run[waiter])].call_site();
        if (const std::optional<size_t> head = function_around(lines, at))
            frames.push_back({std::string(function_defined_by(statement(lines[*head]))), site.file,
                              int(at + 1), site.module});
    }
    return frames.size() <= 2 ? frames : std::vector<Frame>();
}

std::vector<Frame> signals_that_cannot_come(const Run& run, ThreadId waiter) {
    const auto expects_ctrl_c = [](const std::string& text) {
        return symbols::has_any_word(statement(text), {"KeyboardInterrupt"});
    };
    std::vector<Frame> frames = signals_meant_for(run, waiter);
    if (frames.empty() || handles_a_signal(run[run[waiter].process]) || has_clients(run) ||
        (!frames[0].is_python && awaits_shared_object(run[waiter])) ||
        std::ranges::any_of(source_of_wait(run[stack_now(run[waiter])]), expects_ctrl_c))
        return {};
    frames.resize(std::min<size_t>(frames.size(), 2));
    return frames;
}

}  // namespace gputrace
