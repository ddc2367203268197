// What a command's file says about whether the loader will preload anything into it.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

namespace gputrace::cli {

// As execvp would find it.
std::optional<std::filesystem::path> find_program(const std::string& name);

// Why the program cannot be recorded and what to do about it, in a sentence or two. None if it can be, or
// if its file does not tell. A script is judged by its interpreter.
std::optional<std::string> why_not_preloadable(const std::string& name);

}  // namespace gputrace::cli
