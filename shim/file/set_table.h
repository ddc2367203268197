// A table of a fixed size, made at its first use, whose records are found by hash among a few ways.
#pragma once

#include <atomic>
#include <span>

#include "shim/file/trace_file.h"
#include "shim/system/arch.h"

namespace gputrace::shim {

template <class Record, format::Table Table, size_t Pages, size_t Ways>
class SetTable {
public:
    // Both are empty if there is no table yet.
    std::span<Record> all() const {
        // acquire: pairs with create.
        Record* records = records_.load(std::memory_order_acquire);
        return {records, records != nullptr ? kSets * Ways : 0};
    }
    std::span<Record> existing_set(uint64_t hash) const {
        const std::span<Record> records = all();
        return records.empty() ? records : records.subspan(hash % kSets * Ways, Ways);
    }

    // Empty if there is no room, or while another thread makes the table.
    std::span<Record> set(uint64_t hash) {
        // relaxed: existing_set loads it again.
        if (records_.load(std::memory_order_relaxed) == nullptr) create();
        return existing_set(hash);
    }

    void restart_after_fork() {
        // To write without need would copy a page.
        if (!is_claimed_.load()) return;
        records_.store(nullptr);
        is_claimed_.store(false);
    }

private:
    static constexpr size_t kBytes = Pages * arch::kPageSize;
    static constexpr uint32_t kSets = (kBytes - sizeof(format::ChunkHeader)) / sizeof(Record) / Ways;

    [[gnu::cold]] void create() {
        if (is_claimed_.exchange(true)) return;
        format::ChunkHeader* chunk = grow_trace_file(kBytes);
        if (chunk == nullptr) return;
        *chunk = {0, Table, sizeof(Record), 1, kSets * Ways, {}};
        commit(chunk->magic, format::kChunkMagic);
        // release: pairs with all.
        records_.store(reinterpret_cast<Record*>(chunk + 1), std::memory_order_release);
    }

    std::atomic<Record*> records_{};
    std::atomic<bool> is_claimed_{};
};

// Relaxed, both: a record's commit or checksum tells whether its fields belong together.
template <class T>
T load_field(T& field) {
    return std::atomic_ref(field).load(std::memory_order_relaxed);
}

template <class T>
void store_field(T& field, T value) {
    std::atomic_ref(field).store(value, std::memory_order_relaxed);
}

}  // namespace gputrace::shim
