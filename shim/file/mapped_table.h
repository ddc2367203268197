// Arrays of records in the trace file. Index 0 is never used, and records never move.
#pragma once

#include <atomic>
#include <cstdint>
#include <string_view>

#include "shim/containers/free_list.h"
#include "shim/file/trace_file.h"
#include "shim/format/records.h"

namespace gputrace::shim {

// Takes `count` consecutive indexes and returns the first; or 0 if they would reach `limit`, or the file
// has no room for them.
uint32_t reserve_records(format::Table table, uint32_t count, uint32_t limit, uint32_t record_size);

// The highest index reserved so far.
uint32_t last_record(format::Table table);

// Null if the file has no room for it.
void* locate_record(format::Table table, uint32_t index, uint32_t record_size);

// For a forked child: empties every table. Text, modules and stacks go on from the parent's numbers.
void restart_tables(format::FileHeader& header);

inline constexpr uint32_t kMostTextUnits = 1 << 22;

format::TextId store_text(std::string_view text);

template <class Record>
struct Stored {
    uint32_t index = 0;
    Record* record = nullptr;

    explicit operator bool() const { return record != nullptr; }
    Record* operator->() const { return record; }
};

template <class Record>
Stored<Record> append_record(format::Table table, uint32_t limit, uint32_t record_size = sizeof(Record)) {
    const uint32_t index = reserve_records(table, 1, limit, record_size);
    return {index, index == 0 ? nullptr : static_cast<Record*>(locate_record(table, index, record_size))};
}

// A table whose size follows what is live. A record that comes round again still has its old contents.
template <class Record, format::Table Table, uint32_t Capacity, uint32_t Delay = 0>
class RecyclingTable {
public:
    Stored<Record> take() {
        uint32_t index = spare_.pop();
        if (index == 0) index = reserve_records(Table, 1, Capacity, sizeof(Record));
        if (index == 0) return {};
        auto* record = static_cast<Record*>(locate_record(Table, index, sizeof(Record)));
        if (record == nullptr) give_back(index);
        return {index, record};
    }

    void give_back(uint32_t index) { spare_.push(index); }

    // For a forked child.
    void abandon() { spare_.abandon(); }

private:
    FreeList<Capacity, Delay> spare_;
};

}  // namespace gputrace::shim
