// This image's file: creates it, and finds room in it for chunks.
#pragma once

#include <atomic>
#include <cstddef>

#include "shim/format/file.h"
#include "shim/format/size.h"

namespace gputrace::shim {

// Writes a record's commit field. Its partner is the reader of the file, which must not see this
// without the record's other fields, wherever the process is killed.
template <class T>
void commit(T& field, std::type_identity_t<T> value) {
    std::atomic_ref(field).store(value, std::memory_order_release);
}

// Clears a record's commit field, ahead of any change to its other fields.
template <class T>
void withdraw(T& field) {
    std::atomic_ref(field).store(T{}, std::memory_order_relaxed);
    std::atomic_thread_fence(std::memory_order_release);
}

// Keeps a running maximum. True if `value` is the new one.
inline bool raise_to(uint64_t& field, uint64_t value) {
    const std::atomic_ref highest(field);
    uint64_t seen = highest.load(std::memory_order_relaxed);
    while (seen < value && !highest.compare_exchange_weak(seen, value, std::memory_order_relaxed)) {
    }
    return seen < value;
}

// Raised in a forked child, while that has one thread. Indexes and records from before are void there.
inline uint32_t fork_generation = 1;

// Creates the file. Its header is not committed yet. Returns 0 or an error number.
int create_trace_file();

// Valid once a file has been created.
format::FileHeader& file_header();

// New zeroed room in the file, backed by disk blocks so that writing to it raises no SIGBUS; or null.
format::ChunkHeader* grow_trace_file(size_t bytes, format::Share share = format::Share::state);

// For a forked child: puts private memory in place of the parent's file. Old pointers stay harmless.
void detach_trace_file();

void count_loss(format::Loss loss, uint64_t count = 1);

}  // namespace gputrace::shim
