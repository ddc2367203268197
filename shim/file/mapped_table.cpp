#include "shim/file/mapped_table.h"

#include <algorithm>
#include <bit>

#include "shim/system/kernel.h"

namespace gputrace::shim {
namespace {

using format::ChunkHeader;
using format::Table;

constexpr uint32_t kMostChunks = 2048;
constexpr uint32_t kLargestChunk = 1 << 20;

struct TableState {
    std::atomic<uint32_t> last;  // the highest index reserved
    uint32_t inherited;          // the highest index that is the parent's
};

constinit TableState tables[size_t(Table::end)]{};
// By chunk and then table, so that a small process touches one page of it.
constinit std::atomic<ChunkHeader*> chunks[kMostChunks][size_t(Table::end)]{};
constinit std::atomic<uint32_t> chunks_in_use{};

struct Placement {
    uint32_t chunk;
    uint32_t first;
    uint32_t count;
};

// The first chunk is one page, or one record. Each next one is twice as large, up to kLargestChunk.
Placement place(uint32_t position, uint32_t record_size) {
    const uint32_t smallest = std::max<uint32_t>(1, (arch::kPageSize - sizeof(ChunkHeader)) / record_size);
    const uint32_t doublings = std::bit_width(kLargestChunk / (smallest * record_size) / 2);
    const uint32_t chunk = std::bit_width(position / smallest + 1) - 1;
    if (chunk < doublings) return {chunk, smallest * ((1U << chunk) - 1), smallest << chunk};
    const uint32_t in_smaller = smallest * ((1U << doublings) - 1);
    const uint32_t count = smallest << doublings;
    const uint32_t before = (position - in_smaller) / count;
    return {doublings + before, in_smaller + before * count, count};
}

// Returns the chunk that has the place: `fresh`, unless another thread's got there first.
ChunkHeader* offer(ChunkHeader* fresh, Table table, const Placement& placement) {
    fresh->first = tables[size_t(table)].inherited + 1 + placement.first;
    uint32_t in_use = chunks_in_use.load();
    while (in_use <= placement.chunk && !chunks_in_use.compare_exchange_weak(in_use, placement.chunk + 1)) {
    }
    // Both commit the winner's, so that neither writes a record into a chunk that a kill would leave
    // uncommitted.
    ChunkHeader* winner = nullptr;
    if (chunks[placement.chunk][size_t(table)].compare_exchange_strong(winner, fresh)) winner = fresh;
    commit(winner->magic, format::kChunkMagic);
    return winner;
}

// The tables that can grow fastest leave room for those that explain a hang or a crash.
format::Share share_of(Table table) {
    switch (table) {
        case Table::rings: return format::Share::events;
        case Table::order_facts:
        case Table::contention:
        case Table::allocations: return format::Share::details;
        default: return format::Share::state;
    }
}

ChunkHeader* add_chunk(Table table, const Placement& placement, uint32_t record_size) {
    const size_t bytes = sizeof(ChunkHeader) + size_t{placement.count} * record_size;
    ChunkHeader* fresh = grow_trace_file(bytes, share_of(table));
    if (fresh == nullptr) return nullptr;
    fresh->table = table;
    fresh->record_size = record_size;
    fresh->count = placement.count;
    ChunkHeader* const winner = offer(fresh, table, placement);
    // Of thousands of threads, many lose this race at once. A large chunk then serves as a later one, and a
    // small one stays uncommitted, which readers skip.
    Placement later = placement;
    for (bool is_placed = winner == fresh; !is_placed; is_placed = offer(fresh, table, later) == fresh) {
        later = place(later.first + later.count, record_size);
        if (later.count != placement.count || later.chunk >= kMostChunks) break;
    }
    return winner;
}

}  // namespace

uint32_t reserve_records(Table table, uint32_t count, uint32_t limit, uint32_t record_size) {
    std::atomic<uint32_t>& last = tables[size_t(table)].last;
    // Looking first keeps a full disk from using up the indexes.
    const uint32_t likely_last = last.load(std::memory_order_relaxed) + count;
    if (likely_last >= limit || locate_record(table, likely_last, record_size) == nullptr) return 0;
    const uint32_t before = last.fetch_add(count, std::memory_order_relaxed);
    return before + count < limit ? before + 1 : 0;
}

uint32_t last_record(Table table) { return tables[size_t(table)].last.load(std::memory_order_relaxed); }

void* locate_record(Table table, uint32_t index, uint32_t record_size) {
    const uint32_t position = index - 1 - tables[size_t(table)].inherited;
    const Placement placement = place(position, record_size);
    if (placement.chunk >= kMostChunks) return nullptr;
    // acquire: pairs with the exchange in add_chunk.
    ChunkHeader* chunk = chunks[placement.chunk][size_t(table)].load(std::memory_order_acquire);
    if (chunk == nullptr) chunk = add_chunk(table, placement, record_size);
    if (chunk == nullptr) return nullptr;
    return reinterpret_cast<char*>(chunk + 1) + size_t{position - placement.first} * record_size;
}

void restart_tables(format::FileHeader& header) {
    for (uint32_t chunk = chunks_in_use.exchange(0); chunk-- > 0;) {
        for (auto& pointer : chunks[chunk]) pointer.store(nullptr, std::memory_order_relaxed);
    }
    for (size_t kind = 0; kind < size_t(Table::end); ++kind) {
        const bool continues =
            Table(kind) == Table::text || Table(kind) == Table::modules || Table(kind) == Table::stacks;
        if (!continues) tables[kind].last.store(0);
        tables[kind].inherited = tables[kind].last.load();
    }
    header.first_text = tables[size_t(Table::text)].inherited + 1;
    header.first_module = tables[size_t(Table::modules)].inherited + 1;
    header.first_stack = tables[size_t(Table::stacks)].inherited + 1;
}

format::TextId store_text(std::string_view text) {
    constexpr size_t kUnit = sizeof(format::TextUnit);
    const uint32_t first =
        reserve_records(Table::text, uint32_t(text.size() / kUnit + 1), kMostTextUnits, kUnit);
    if (first == 0) return format::TextId::none;
    for (size_t done = 0; done <= text.size(); done += kUnit) {
        auto* unit = static_cast<char*>(locate_record(Table::text, uint32_t(first + done / kUnit), kUnit));
        if (unit == nullptr) return format::TextId::none;
        std::copy_n(text.data() + done, std::min(kUnit, text.size() - done), unit);
    }
    return format::TextId(first);
}

}  // namespace gputrace::shim
