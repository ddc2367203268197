// The bytes of a .gpt file or of a compressed copy of one, and the chunks in them.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <stdexcept>
#include <string>
#include <string_view>

#include "shim/format/file.h"
#include "shim/format/live_folder.h"

namespace gputrace::read {

// The file is of no use, but the rest of the run may be.
class DamagedFile : public std::runtime_error {
public:
    using std::runtime_error::runtime_error;
};

// The monitor has removed it since the folder was listed.
class VanishedFile : public DamagedFile {
public:
    using DamagedFile::DamagedFile;
};

class ImageBytes {
public:
    // Of a compressed file, only the first `most` bytes are there to read.
    explicit ImageBytes(const std::filesystem::path& path, size_t most = SIZE_MAX);
    explicit ImageBytes(std::shared_ptr<const std::string> compressed);
    ImageBytes(const ImageBytes&) = delete;
    ImageBytes& operator=(const ImageBytes&) = delete;
    ~ImageBytes();

    uint64_t size() const;

    // What lies past the end of the file is left as it is.
    void read(uint64_t offset, void* target, size_t size) const;

    template <class T>
    T read(uint64_t offset) const {
        T value{};
        read(offset, &value, sizeof value);
        return value;
    }

    // Null unless it is a copy.
    const std::shared_ptr<const std::string>& compressed() const { return compressed_; }
    format::CopyNote note() const;

private:
    int descriptor_ = -1;
    std::shared_ptr<const std::string> compressed_;
    std::string bytes_;
};

struct Chunk {
    uint64_t records;  // offset
    format::ChunkHeader header;

    uint64_t size() const { return uint64_t{header.count} * header.record_size; }
};

// Returns false if the file ends inside a chunk, whose whole records are still visited.
template <class Visit>
bool for_each_chunk(const ImageBytes& file, Visit visit) {
    using format::ChunkHeader;
    const uint64_t size = file.size();
    for (uint64_t offset = format::kAlignment; offset + sizeof(ChunkHeader) <= size;) {
        Chunk chunk{offset + sizeof(ChunkHeader), file.read<ChunkHeader>(offset)};
        if (chunk.header.magic != format::kChunkMagic || chunk.header.record_size == 0) {
            offset += format::kAlignment;
            continue;
        }
        const uint64_t room = (size - chunk.records) / chunk.header.record_size;
        const bool is_whole = chunk.header.count <= room;
        if (!is_whole) chunk.header.count = uint32_t(room);
        visit(chunk);
        if (!is_whole) return false;
        offset =
            (chunk.records + chunk.size() + format::kAlignment - 1) / format::kAlignment * format::kAlignment;
    }
    return size % format::kAlignment == 0;
}

bool is_image_name(const std::filesystem::path& path);

// Of any regular file. Throws DamagedFile, as does `decompress`.
std::string read_whole(const std::filesystem::path& path);

std::string compress(std::string_view bytes);
std::string decompress(std::string_view bytes, size_t most = SIZE_MAX);

}  // namespace gputrace::read
