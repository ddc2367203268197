// The file of a process that has ended, as chunks of bytes: shrinking it keeps the tables that it does not
// know.
#pragma once

#include <cstring>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "shim/format/records.h"

namespace gputrace::monitor {

class EndedImage {
public:
    using Filter = std::function<bool(format::Table)>;

    // With the tables that are `wanted`, or the header alone if that is empty. Null if it cannot be read, or
    // is in another format.
    static std::optional<EndedImage> load(const std::filesystem::path& path, const Filter& wanted);

    // Includes records that are not committed.
    template <class Record, class Visit>
    void for_each(format::Table table, Visit visit) const {
        for (const Chunk& chunk : chunks_) {
            if (chunk.header.table != table || chunk.header.record_size < sizeof(Record)) continue;
            for (uint32_t i = 0; i < chunk.header.count; ++i) {
                Record record;
                std::memcpy(&record, &chunk.bytes[size_t{i} * chunk.header.record_size], sizeof record);
                visit(record);
            }
        }
    }

    // For a table that it does not have yet.
    template <class Record>
    void add(format::Table table, const std::vector<Record>& records) {
        chunks_.push_back(
            {{format::kChunkMagic, table, sizeof(Record), 1, uint32_t(records.size()), {}},
             std::string(reinterpret_cast<const char*>(records.data()), records.size() * sizeof(Record))});
    }

    bool has_records(format::Table table) const;

    // Its own text: not what it has from the image that it was forked from.
    std::string text(format::TextId id) const;

    // Keeps each ring's last few events, and leaves out the room that no record uses.
    void summarize();

    // Of the file that save() writes.
    uint64_t size() const;

    // Readers see the old file or the new one. False if it could not be written.
    bool save(const std::filesystem::path& path) const;

    format::FileHeader header{};

private:
    struct Chunk {
        format::ChunkHeader header;
        std::string bytes;
    };

    void cut_rings();

    std::vector<Chunk> chunks_;
};

}  // namespace gputrace::monitor
