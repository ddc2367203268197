#include "analyzer/read/image_file.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstring>
#include <fstream>
#include <sstream>

#include "analyzer/read/input_error.h"

namespace gputrace::read {
namespace {

using format::ChunkHeader;
using format::Event;
using format::RingHeader;

class File {
public:
    // Not blocking, in case it is a pipe.
    explicit File(const std::filesystem::path& path)
        : descriptor_(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
        if (descriptor_ < 0) throw DamagedFile(std::strerror(errno));
    }
    File(const File&) = delete;
    File& operator=(const File&) = delete;
    ~File() { close(descriptor_); }

    uint64_t size() const {
        struct stat status {};
        return fstat(descriptor_, &status) == 0 && S_ISREG(status.st_mode) ? status.st_size : 0;
    }

    // What lies past the end of the file is left as it is.
    void read(uint64_t offset, void* target, size_t size) const {
        for (size_t done = 0; done < size;) {
            const ssize_t count =
                pread(descriptor_, static_cast<char*>(target) + done, size - done, off_t(offset + done));
            if (count <= 0) return;
            done += count;
        }
    }

    template <class T>
    T read(uint64_t offset) const {
        T value{};
        read(offset, &value, sizeof value);
        return value;
    }

private:
    int descriptor_;
};

struct Chunk {
    uint64_t records;  // offset
    ChunkHeader header;
};

// Returns false if the file ends inside a chunk, whose whole records are still visited.
template <class Visit>
bool for_each_chunk(const File& file, Visit visit) {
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
        const uint64_t end = chunk.records + uint64_t{chunk.header.count} * chunk.header.record_size;
        offset = (end + format::kAlignment - 1) / format::kAlignment * format::kAlignment;
    }
    return size % format::kAlignment == 0;
}

template <class Record>
void load_chunk(const File& file, const Chunk& chunk, Table<Record>& table) {
    const size_t stride = chunk.header.record_size;
    // No version had records this short, and padding them out would multiply the memory used.
    if (stride * 2 < sizeof(Record)) return;
    std::vector<char> bytes(stride * chunk.header.count);
    file.read(chunk.records, bytes.data(), bytes.size());
    std::vector<Record>& records = table.chunks[chunk.header.first];
    records.assign(chunk.header.count, Record{});
    for (size_t i = 0; i < records.size(); ++i)
        std::memcpy(&records[i], &bytes[i * stride], std::min(stride, sizeof(Record)));
}

void find_rings(const File& file, const Chunk& chunk, ImageFile& image) {
    if (chunk.header.record_size < sizeof(RingHeader)) return;
    const uint64_t room = (chunk.header.record_size - sizeof(RingHeader)) / sizeof(Event);
    for (uint64_t i = 0; i < chunk.header.count; ++i) {
        const uint64_t offset = chunk.records + i * chunk.header.record_size;
        const auto header = file.read<RingHeader>(offset);
        if (header.lane == 0 || header.capacity < 2 || header.capacity > room) continue;
        ImageFile::Ring& ring = image.rings[header.lane];
        if (header.capacity > ring.header.capacity) ring = {offset, header};
    }
}

uint64_t oldest_valid(uint64_t head, uint32_t capacity) {
    return head - std::min<uint64_t>(head, capacity - 1);
}

void summarize_rings(const File& file, ImageFile& image) {
    for (const auto& [lane, ring] : image.rings) {
        if (ring.header.head == 0) continue;
        const uint64_t slot = (ring.header.head - 1) % ring.header.capacity;
        image.last_event = std::max(
            image.last_event, file.read<Event>(ring.offset + sizeof(RingHeader) + slot * sizeof(Event)).time);
        image.overwritten_events += oldest_valid(ring.header.head, ring.header.capacity);
    }
}

void load_any_chunk(const File& file, const Chunk& chunk, ImageFile& image) {
    switch (chunk.header.table) {
        case format::Table::text: return load_chunk(file, chunk, image.text);
        case format::Table::modules: return load_chunk(file, chunk, image.modules);
        case format::Table::stacks: return load_chunk(file, chunk, image.stacks);
        case format::Table::threads: return load_chunk(file, chunk, image.threads);
        case format::Table::call_counts: return load_chunk(file, chunk, image.call_counts);
        case format::Table::holds: return load_chunk(file, chunk, image.holds);
        case format::Table::order_facts: return load_chunk(file, chunk, image.order_facts);
        case format::Table::lock_notes: return load_chunk(file, chunk, image.lock_notes);
        case format::Table::contention: return load_chunk(file, chunk, image.contention);
        case format::Table::sites: return load_chunk(file, chunk, image.sites);
        case format::Table::children: return load_chunk(file, chunk, image.children);
        case format::Table::devices: return load_chunk(file, chunk, image.devices);
        case format::Table::failures: return load_chunk(file, chunk, image.failures);
        case format::Table::launches: return load_chunk(file, chunk, image.launches);
        case format::Table::exceptions: return load_chunk(file, chunk, image.exceptions);
        case format::Table::crashes: return load_chunk(file, chunk, image.crashes);
        case format::Table::refusals: return load_chunk(file, chunk, image.refusals);
        case format::Table::limits: return load_chunk(file, chunk, image.limits);
        case format::Table::communicators: return load_chunk(file, chunk, image.communicators);
        case format::Table::collectives: return load_chunk(file, chunk, image.collectives);
        case format::Table::signals: return load_chunk(file, chunk, image.signals);
        case format::Table::callbacks: return load_chunk(file, chunk, image.callbacks);
        case format::Table::libraries: return load_chunk(file, chunk, image.libraries);
        case format::Table::cuda_sequence: return load_chunk(file, chunk, image.cuda_sequence);
        case format::Table::rings:
        case format::Table::starter_rings: return find_rings(file, chunk, image);
        default: return;
    }
}

void read_ring(const File& file, uint64_t offset, uint32_t capacity, std::vector<ThreadEvent>& events) {
    std::vector<Event> slots(capacity);
    const auto before = file.read<RingHeader>(offset);
    file.read(offset + sizeof(RingHeader), slots.data(), slots.size() * sizeof(Event));
    // A running writer has overwritten some of what was valid before.
    const uint64_t head_after = std::max(before.head, file.read<RingHeader>(offset).head);
    const size_t start = events.size();
    int32_t tid = before.tid;
    for (uint64_t n = before.head; n > oldest_valid(head_after, capacity); --n) {
        const Event& event = slots[(n - 1) % capacity];
        if (event.phase() == format::Phase::thread_end) {
            tid = int32_t(event.object);
        } else if (event.time != 0) {
            events.push_back({tid, event});
        }
    }
    std::reverse(events.begin() + ptrdiff_t(start), events.end());
}

std::string first_line(const std::string& path) {
    std::ifstream file(path);
    std::string line;
    std::getline(file, line);
    return line;
}

}  // namespace

std::optional<ImageFile> ImageFile::load(const std::filesystem::path& path) {
    const File file(path);
    ImageFile image;
    image.path = path;
    image.header = file.read<format::FileHeader>(0);
    if (image.header.magic == 0 && file.size() <= 4 * format::kAlignment) return std::nullopt;
    if (image.header.magic != format::kFileMagic)
        throw DamagedFile("it does not begin as a gputrace file does");
    if (image.header.oldest_reader > format::kVersion) {
        throw InputError(fmt::format(
            "{} has trace format {}, which is newer than this gputrace reads ({}); upgrade gputrace",
            path.string(), image.header.version, format::kVersion));
    }
    if (file.size() < sizeof image.header) throw DamagedFile("it is cut off inside its header");
    image.is_cut_off = !for_each_chunk(file, [&](const Chunk& chunk) { load_any_chunk(file, chunk, image); });
    summarize_rings(file, image);
    return image;
}

std::optional<uint64_t> ImageFile::start_time(const std::filesystem::path& path) {
    try {
        const auto header = File(path).read<format::FileHeader>(0);
        if (header.magic == format::kFileMagic) return header.start_realtime_ns;
    } catch (const DamagedFile&) {  // NOLINT(bugprone-empty-catch): reported when the run is loaded
    }
    return std::nullopt;
}

bool ImageFile::is_running() const {
    static const std::string boot_id = first_line("/proc/sys/kernel/random/boot_id");
    if (header.state != format::ImageState::running || text_of(header.boot_id) != boot_id) return false;
    const std::string stat = first_line(fmt::format("/proc/{}/stat", header.pid));
    std::istringstream after_name(stat.substr(stat.rfind(')') + 1));
    const std::vector<std::string> fields(std::istream_iterator<std::string>(after_name), {});
    // Fields 3, 20 and 22. A process whose main thread has left is a zombie with other threads.
    return fields.size() > 19 && (fields[0] != "Z" || fields[17] != "1") &&
           fields[19] == std::to_string(header.kernel_start);
}

void ImageFile::keep_lasting_waits() {
    Table<format::ThreadRecord> again;
    const File file(path);
    // Between the two readings of the waits, so that they are what each lasting waiter holds meanwhile.
    for_each_chunk(file, [&](const Chunk& chunk) {
        if (chunk.header.table == format::Table::holds) load_chunk(file, chunk, holds);
    });
    for_each_chunk(file, [&](const Chunk& chunk) {
        if (chunk.header.table == format::Table::threads) load_chunk(file, chunk, again);
    });
    for (auto& [first, records] : threads.chunks) {
        for (uint32_t i = 0; i < records.size(); ++i) {
            const format::ThreadRecord* later = again.find(first + i);
            const bool has_lasted = later != nullptr && later->wait_count == records[i].wait_count &&
                                    std::memcmp(later->waits, records[i].waits, sizeof later->waits) == 0;
            if (!has_lasted) records[i].wait_count = 0;
            if (!has_lasted || later->gil != records[i].gil || later->gil_since != records[i].gil_since)
                records[i].gil = format::GilState::none;
        }
    }
}

std::vector<ThreadEvent> ImageFile::read_events() const {
    const File file(path);
    std::vector<ThreadEvent> events;
    for (const auto& [lane, ring] : rings) read_ring(file, ring.offset, ring.header.capacity, events);
    return events;
}

}  // namespace gputrace::read
