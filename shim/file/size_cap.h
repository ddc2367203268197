// Keeps the files of a run's processes, taken together, under GPUTRACE_MAX_SIZE.
#pragma once

#include <cstdint>
#include <string_view>

#include "shim/format/size.h"

namespace gputrace::shim {

// A number of MiB, or a number followed by K, M, G or T. False if it is neither, or under 1 MiB.
bool read_size_cap(std::string_view value);

// Joins the run's count, and returns this process's view of it. A forked child stays joined.
format::RunSize& run_size();

// False if the run would then be larger than `share` allows.
bool claim_room(uint64_t bytes, format::Share share);
void return_room(uint64_t bytes);

}  // namespace gputrace::shim
