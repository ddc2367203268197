// Where the recorder is, and how to put it in front of a program.
#pragma once

#include <filesystem>

namespace gputrace::cli {

// Both throw InputError.
std::filesystem::path find_shim();
void preload_shim();

}  // namespace gputrace::cli
