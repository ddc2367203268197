// Host pages that play the part of device memory, and hold the driver's own records.
// Callers hold the driver's lock.
#pragma once

#include <cstddef>
#include <cstdint>

namespace simulated {

// Returns 0 if the kernel refuses. Pages cost nothing until they are written.
uintptr_t map_pages(size_t bytes);
void unmap_pages(uintptr_t address, size_t bytes);

// Aligned to 512 bytes at least. The range that was given back last is the first to be taken again.
uintptr_t take_addresses(size_t bytes);
void give_back_addresses(uintptr_t address, size_t bytes);

}  // namespace simulated
