#pragma once

#include <cstdint>
#include <string_view>

#include "shim/system/fixed_string.h"

namespace gputrace::shim {

// An error number of our own.
inline constexpr int kAtSizeCap = 4000;

// Notes which file stderr is, so that nothing is written to another that later takes its number.
void remember_stderr();

// Stands for that file. Never 0.
uint64_t stderr_identity();

bool is_stderr_a_terminal();
bool is_stderr_unchanged();

// Prints "gputrace: PROBLEM SUBJECT: what `error` means; CONSEQUENCE" as one line. `error` may be 0.
void complain(std::string_view problem, std::string_view subject, int error, std::string_view consequence);

}  // namespace gputrace::shim
