// Stands in for the trace file, for programs that use parts of the shim without the rest.
#include "shim/file/clock.h"
#include "shim/file/size_cap.h"
#include "shim/file/trace_file.h"
#include "shim/system/kernel.h"

namespace gputrace::shim {

format::FileHeader& file_header() {
    static constinit format::FileHeader header{};
    return header;
}

format::ChunkHeader* grow_trace_file(size_t bytes, format::Share) {
    return static_cast<format::ChunkHeader*>(kernel::allocate(bytes));
}

void count_loss(format::Loss loss, uint64_t count) {
    std::atomic_ref(file_header().losses[size_t(loss)]).fetch_add(count, std::memory_order_relaxed);
}

format::RunSize& run_size() {
    static constinit format::RunSize size{UINT64_MAX, 0, {}, 0, 0, 0, 0, 0};
    return size;
}

uint64_t monotonic_ns() { return arch::cycles(); }

}  // namespace gputrace::shim
