// The program's source files, as lines and indentation: enough for Python, and for C and C++ as they are
// written.
#pragma once

#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace gputrace::symbols {

// A trace can name any file, so one that it names is read only if this holds.
bool is_source_code(const std::filesystem::path& path);

// Empty if it is absent or huge.
std::vector<std::string> lines_of(const std::filesystem::path& path);

// The same, for a file that a trace names.
std::vector<std::string> lines_if_source(const std::filesystem::path& path);

// `time` is in nanoseconds since 1970.
bool has_changed_since(const std::filesystem::path& path, uint64_t time);

size_t indentation(const std::string& line);

// The line without its indentation, its comment, and the brace that opens a block.
std::string_view statement(const std::string& line);

// That of one line of a file that a trace names, counted from 1; or nothing.
std::string statement_at(const std::filesystem::path& path, int line);

bool is_in_identifier(char c);

// As a whole identifier.
bool has_any_word(std::string_view text, std::initializer_list<std::string_view> words);

// What follows its name, to the end of its body; or nothing if this line does not define that function.
std::string definition_of(std::string_view name, std::span<const std::string> from_line);

// The same for each function of that name in these lines.
std::vector<std::string> definitions_of(std::string_view name, std::span<const std::string> lines);

// Whether one of them has any of these words.
bool is_defined_with(std::string_view name, std::span<const std::string> lines,
                     std::initializer_list<std::string_view> words);

}  // namespace gputrace::symbols
