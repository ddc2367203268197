#include "analyzer/read/image_copy.h"

#include <chrono>
#include <cstring>

#include "analyzer/read/image_file.h"

namespace gputrace::read {
namespace {

using format::Event;
using format::RingHeader;
using format::ThreadRecord;

std::string records_of(const ImageBytes& file, const Chunk& chunk) {
    std::string bytes(chunk.size(), '\0');
    file.read(chunk.records, bytes.data(), bytes.size());
    return bytes;
}

// With its header. Returns its records.
char* copy_chunk(const ImageBytes& file, const Chunk& chunk, std::string& copy) {
    const uint64_t end =
        (chunk.records + chunk.size() + format::kAlignment - 1) / format::kAlignment * format::kAlignment;
    copy.resize(std::max<uint64_t>(copy.size(), end));
    std::memcpy(&copy[chunk.records - sizeof chunk.header], &chunk.header, sizeof chunk.header);
    file.read(chunk.records, &copy[chunk.records], chunk.size());
    return &copy[chunk.records];
}

// Blanks the events that the writer may have overwritten while the ring was read.
void copy_ring(const ImageBytes& file, uint64_t offset, size_t size, char* ring) {
    if (size < sizeof(RingHeader)) return;
    const auto before = file.read<RingHeader>(offset);
    file.read(offset, ring, size);
    const auto after = file.read<RingHeader>(offset);
    std::memcpy(ring, &before, sizeof before);
    if (before.capacity == 0 || before.capacity > (size - sizeof before) / sizeof(Event)) return;
    const uint64_t overwritten = after.lane == before.lane ? after.head - before.head : before.capacity;
    for (uint64_t i = 0; overwritten != 0 && i <= std::min<uint64_t>(overwritten, before.capacity); ++i)
        std::memset(ring + sizeof before + (before.head + i) % before.capacity * sizeof(Event), 0,
                    sizeof(Event));
}

void keep_lasting_waits(const std::string& earlier, const Chunk& chunk, char* records) {
    const size_t stride = chunk.header.record_size;
    for (size_t at = 0; stride >= sizeof(ThreadRecord) && at < chunk.size(); at += stride) {
        ThreadRecord first{};
        ThreadRecord second;
        if (at + stride <= earlier.size()) std::memcpy(&first, &earlier[at], sizeof first);
        std::memcpy(&second, records + at, sizeof second);
        forget_changed_wait(second, &first);
        std::memcpy(records + at, &second, sizeof second);
    }
}

// Other records refer to these, which are never changed, so they are read last.
bool is_referred_to(format::Table table) {
    return table == format::Table::text || table == format::Table::modules || table == format::Table::stacks;
}

std::string copy_running(const ImageBytes& file, const std::map<uint64_t, std::string>& threads) {
    std::string copy(format::kAlignment, '\0');
    file.read(0, copy.data(), copy.size());
    // As long as its header says, though its last pages may be in no chunk yet.
    copy.resize(std::max<uint64_t>(copy.size(), file.size()));
    for_each_chunk(file, [&](const Chunk& chunk) {
        const format::Table table = chunk.header.table;
        if (is_referred_to(table) || table == format::Table::threads) return;
        char* records = copy_chunk(file, chunk, copy);
        if (table == format::Table::collectives) blank_changed_records(file, chunk, records);
        if (table != format::Table::rings && table != format::Table::starter_rings) return;
        for (uint64_t at = 0; at < chunk.size(); at += chunk.header.record_size)
            copy_ring(file, chunk.records + at, chunk.header.record_size, records + at);
    });
    // After the holds, so that those are what each lasting waiter held meanwhile.
    for_each_chunk(file, [&](const Chunk& chunk) {
        if (chunk.header.table != format::Table::threads) return;
        const auto earlier = threads.find(chunk.records);
        keep_lasting_waits(earlier != threads.end() ? earlier->second : "", chunk,
                           copy_chunk(file, chunk, copy));
    });
    for (const format::Table table : {format::Table::stacks, format::Table::modules, format::Table::text}) {
        for_each_chunk(file, [&](const Chunk& chunk) {
            if (chunk.header.table == table) copy_chunk(file, chunk, copy);
        });
    }
    return copy;
}

std::string with_note(const format::CopyNote& note, std::string_view frame) {
    return std::string(reinterpret_cast<const char*>(&note), sizeof note).append(frame);
}

}  // namespace

ImageCopy::ImageCopy(std::filesystem::path path) : path_(std::move(path)) {
    const ImageBytes file(path_, format::kAlignment);
    was_running_ = is_running(file.read<format::FileHeader>(0));
    if (!was_running_ || file.compressed()) return;
    for_each_chunk(file, [&](const Chunk& chunk) {
        if (chunk.header.table == format::Table::threads) threads_[chunk.records] = records_of(file, chunk);
    });
}

std::string ImageCopy::finish(Reading reading) const {
    format::CopyNote note;
    const auto now = std::chrono::steady_clock::now().time_since_epoch();
    if (was_running_) note.alive_ns = std::chrono::duration_cast<std::chrono::nanoseconds>(now).count();
    note.is_running = was_running_ && reading == Reading::as_of_then ? 1 : 0;
    if (path_.extension() == format::kCompressedSuffix) {
        const std::string copy = read_whole(path_);
        const bool has_note = copy.size() >= sizeof note && std::memcmp(copy.data(), &note, 8) == 0;
        return was_running_ && has_note ? with_note(note, std::string_view(copy).substr(sizeof note)) : copy;
    }
    return with_note(note,
                     compress(was_running_ ? copy_running(ImageBytes(path_), threads_) : read_whole(path_)));
}

}  // namespace gputrace::read
