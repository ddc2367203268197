#include "analyzer/monitor/ended_image.h"

#include <sys/resource.h>

#include <algorithm>
#include <fstream>
#include <map>

#include "analyzer/read/observations.h"

namespace gputrace::monitor {
namespace {

using format::ChunkHeader;
using format::Event;
using format::RingHeader;
using format::Table;

// Enough to show how a thread ended.
struct RingTail {
    static constexpr uint32_t kEvents = 32;
    RingHeader header;
    Event events[kEvents];
};

uint64_t aligned(uint64_t size) {
    return (size + format::kAlignment - 1) / format::kAlignment * format::kAlignment;
}

bool is_ring(Table table) { return table == Table::rings || table == Table::starter_rings; }

RingTail tail_of(const RingHeader& header, const char* events) {
    RingTail tail{header, {}};
    tail.header.capacity = RingTail::kEvents;
    const uint64_t kept = std::min<uint64_t>({header.head, header.capacity - 1, RingTail::kEvents - 1});
    for (uint64_t n = header.head - kept; n < header.head; ++n)
        std::memcpy(&tail.events[n % RingTail::kEvents], events + n % header.capacity * sizeof(Event),
                    sizeof(Event));
    return tail;
}

}  // namespace

std::optional<EndedImage> EndedImage::load(const std::filesystem::path& path, const Filter& wanted) {
    std::error_code error;
    const uint64_t size = std::filesystem::file_size(path, error);
    if (error) return std::nullopt;
    std::ifstream file;
    file.rdbuf()->pubsetbuf(nullptr, 0);
    file.open(path, std::ios::binary);
    const auto read = [&](uint64_t offset, void* target, size_t bytes) {
        return bool(
            file.seekg(std::streamoff(offset)).read(static_cast<char*>(target), std::streamsize(bytes)));
    };
    EndedImage image;
    if (!read(0, &image.header, sizeof image.header) || image.header.magic != format::kFileMagic ||
        image.header.version != format::kVersion) {
        return std::nullopt;
    }
    ChunkHeader chunk{};
    for (uint64_t offset = format::kAlignment; wanted && read(offset, &chunk, sizeof chunk);) {
        const bool is_chunk = chunk.magic == format::kChunkMagic && chunk.record_size != 0;
        const uint64_t bytes = is_chunk ? uint64_t{chunk.count} * chunk.record_size : 0;
        if (bytes > size) return std::nullopt;
        if (is_chunk && wanted(chunk.table)) {
            image.chunks_.push_back({chunk, std::string(bytes, '\0')});
            if (!read(offset + sizeof chunk, image.chunks_.back().bytes.data(), bytes)) return std::nullopt;
        }
        offset += aligned(sizeof chunk + bytes);
    }
    return image;
}

bool EndedImage::has_records(Table table) const {
    return std::ranges::any_of(chunks_, [&](const Chunk& chunk) {
        return chunk.header.table == table && chunk.bytes.find_first_not_of('\0') != std::string::npos;
    });
}

std::string EndedImage::text(format::TextId id) const {
    constexpr size_t kUnit = sizeof(format::TextUnit);
    std::string result;
    for (auto index = uint32_t(id);; ++index) {
        const auto chunk = std::ranges::find_if(chunks_, [&](const Chunk& c) {
            return c.header.table == Table::text && c.header.record_size == kUnit &&
                   index - c.header.first < c.header.count;
        });
        if (chunk == chunks_.end()) return result;
        const char* unit = &chunk->bytes[(index - chunk->header.first) * kUnit];
        result.append(unit, strnlen(unit, kUnit));
        if (strnlen(unit, kUnit) < kUnit) return result;
    }
}

void EndedImage::cut_rings() {
    std::map<uint32_t, std::pair<RingHeader, const char*>> lanes;
    for (const Chunk& chunk : chunks_) {
        const size_t stride = chunk.header.record_size;
        if (!is_ring(chunk.header.table) || stride < sizeof(RingHeader)) continue;
        for (size_t at = 0; at < chunk.bytes.size(); at += stride) {
            RingHeader ring{};
            std::memcpy(&ring, &chunk.bytes[at], sizeof ring);
            if (ring.lane == 0 || ring.capacity < 2 || ring.capacity > (stride - sizeof ring) / sizeof(Event))
                continue;
            auto& largest = lanes[ring.lane];
            if (ring.capacity > largest.first.capacity) largest = {ring, &chunk.bytes[at + sizeof ring]};
        }
    }
    std::vector<RingTail> tails;
    tails.reserve(lanes.size());
    for (const auto& [lane, ring] : lanes) tails.push_back(tail_of(ring.first, ring.second));
    std::erase_if(chunks_, [](const Chunk& chunk) { return is_ring(chunk.header.table); });
    add(Table::starter_rings, tails);
}

void EndedImage::summarize() {
    cut_rings();
    std::ranges::sort(chunks_, {}, [](const Chunk& c) { return std::pair(c.header.table, c.header.first); });
    std::vector<Chunk> joined;
    for (Chunk& chunk : chunks_) {
        ChunkHeader* last = joined.empty() ? nullptr : &joined.back().header;
        if (last != nullptr && last->table == chunk.header.table &&
            last->record_size == chunk.header.record_size &&
            uint64_t{last->first} + last->count == chunk.header.first) {
            last->count += chunk.header.count;
            joined.back().bytes += chunk.bytes;
        } else {
            joined.push_back(std::move(chunk));
        }
    }
    for (Chunk& chunk : joined) {
        const size_t used = chunk.bytes.find_last_not_of('\0') + 1;
        chunk.header.count = uint32_t((used + chunk.header.record_size - 1) / chunk.header.record_size);
        chunk.bytes.resize(size_t{chunk.header.count} * chunk.header.record_size);
    }
    std::erase_if(joined, [](const Chunk& chunk) { return chunk.header.count == 0; });
    chunks_ = std::move(joined);
}

uint64_t EndedImage::size() const {
    uint64_t total = format::kAlignment;
    for (const Chunk& chunk : chunks_) total += aligned(sizeof chunk.header + chunk.bytes.size());
    return total;
}

bool EndedImage::save(const std::filesystem::path& path) const {
    // Going past the limit would raise SIGXFSZ.
    rlimit limit{};
    if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && size() > limit.rlim_cur) return false;
    format::FileHeader resized = header;
    resized.size = size();
    std::string bytes(reinterpret_cast<const char*>(&resized), sizeof resized);
    for (const Chunk& chunk : chunks_) {
        bytes.resize(aligned(bytes.size()));
        bytes.append(reinterpret_cast<const char*>(&chunk.header), sizeof chunk.header).append(chunk.bytes);
    }
    bytes.resize(aligned(bytes.size()));
    return read::save(path, bytes);
}

}  // namespace gputrace::monitor
