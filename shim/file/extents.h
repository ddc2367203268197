// The separately mapped pieces of this image's file. Whoever adds one has claimed its room in the run, which
// is given back if that fails.
#pragma once

#include <cstddef>
#include <cstdint>

#include "shim/system/fixed_string.h"

namespace gputrace::shim {

// Set before the first extent, while the process has one thread that records.
inline constinit Path trace_file_path{};

// Both return the address of zeroed room that is backed by disk blocks, or -errno.
long create_with_extent(size_t bytes);
long append_extent(size_t bytes);

// 0 while there is no file.
uint64_t size_of_extents();

// For a forked child: puts private memory in their place.
void detach_extents();

}  // namespace gputrace::shim
