// Puts variables into an environment, with as little disturbance as there can be.
#pragma once

#include <cstddef>
#include <span>

namespace gputrace::shim {

// Of pointers, for a copy that has `added` more.
size_t room_for(char* const* environment, size_t added);

// Each assignment, "NAME=VALUE", takes the place of that name's entries, or else comes last.
char** copy_with(char* const* environment, std::span<char* const> assignments, char** room);

// The same for the process's own. Not setenv: it allocates, and shells replace it with their own.
void export_variables(std::span<char* const> assignments);

}  // namespace gputrace::shim
