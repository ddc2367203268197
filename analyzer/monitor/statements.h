// What one statement of Python, C or C++ does, by its text.
#pragma once

#include <initializer_list>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace gputrace::monitor {

bool is_among(std::string_view text, std::initializer_list<std::string_view> texts);
bool has_any_part(std::string_view text, std::initializer_list<std::string_view> parts);

struct Statement {
    size_t depth;  // of indentation
    size_t line;   // from 1
    std::string text;
};

// Joins the lines of a long one.
std::vector<Statement> statements_of(std::span<const std::string> lines);

// Their quotes stay, and what an f-string has in braces.
std::string without_strings(std::string_view text);

bool begins_loop(std::string_view text);

// Up to Python's colon or C's closing parenthesis; nothing if that is on a later line.
std::string_view head_of(std::string_view text);

// Whether its condition has an `and`.
bool needs_several_things(std::string_view head);

// Whether it is nothing but a call of one of these, in any namespace or on any object.
bool calls(std::string_view text, std::initializer_list<std::string_view> functions);

// The name before each opening parenthesis, which may be none.
std::vector<std::string_view> calls_in(std::string_view text);

bool is_a_figure(std::string_view call);  // it only reads or converts one
bool is_a_sleep(std::string_view call);

// Of the statement `text`. A batch is sent with `write` or `flush` too, so those must name a stream or a log.
bool is_a_print(std::string_view call, std::string_view text);

// Into a variable of its own, unless it is the time. A constant or a comparison may be a flag that another
// awaits.
bool copies_a_figure(std::string_view text);

bool counts(std::string_view text);
bool reads_clock(std::string_view text);
bool sleeps(std::string_view text);
bool sleeps_counts_or_prints(std::string_view text);
bool sleeps_counts_or_writes(std::string_view text);  // also to a file

// What a monitor does besides: it takes a lock for a moment, tests or copies a figure, or touches a file.
bool only_observes(std::string_view text);

// Whether it calls a function of these lines that wakes another thread, as a `flush` of the program's may.
bool calls_a_signaller(std::string_view text, std::span<const std::string> lines);

}  // namespace gputrace::monitor
