#include "analyzer/read/image_file.h"

#include <fmt/format.h>

#include <cstring>

#include "analyzer/read/input_error.h"
#include "analyzer/read/process_status.h"
#include "shim/format/size.h"

namespace gputrace::read {
namespace {

using format::Event;
using format::RingHeader;

template <class Record>
void load_chunk(const ImageBytes& file, const Chunk& chunk, Table<Record>& table) {
    const size_t stride = chunk.header.record_size;
    // No version had records this short, and padding them out would multiply the memory used.
    if (stride * 2 < sizeof(Record)) return;
    std::vector<char> bytes(stride * chunk.header.count);
    file.read(chunk.records, bytes.data(), bytes.size());
    if (chunk.header.table == format::Table::collectives) blank_changed_records(file, chunk, bytes.data());
    std::vector<Record>& records = table.chunks[chunk.header.first];
    records.assign(chunk.header.count, Record{});
    for (size_t i = 0; i < records.size(); ++i)
        std::memcpy(&records[i], &bytes[i * stride], std::min(stride, sizeof(Record)));
}

void find_rings(const ImageBytes& file, const Chunk& chunk, ImageFile& image) {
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

void summarize_rings(const ImageBytes& file, ImageFile& image) {
    for (const auto& [lane, ring] : image.rings) {
        if (ring.header.head == 0) continue;
        const uint64_t slot = (ring.header.head - 1) % ring.header.capacity;
        image.last_event = std::max(
            image.last_event, file.read<Event>(ring.offset + sizeof(RingHeader) + slot * sizeof(Event)).time);
        image.overwritten_events += oldest_valid(ring.header.head, ring.header.capacity);
    }
}

void load_any_chunk(const ImageBytes& file, const Chunk& chunk, ImageFile& image) {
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
        case format::Table::shm_files: return load_chunk(file, chunk, image.shm_files);
        case format::Table::limits: return load_chunk(file, chunk, image.limits);
        case format::Table::communicators: return load_chunk(file, chunk, image.communicators);
        case format::Table::collectives: return load_chunk(file, chunk, image.collectives);
        case format::Table::signals: return load_chunk(file, chunk, image.signals);
        case format::Table::places: return load_chunk(file, chunk, image.places);
        case format::Table::failed_calls: return load_chunk(file, chunk, image.failed_calls);
        case format::Table::kept_exceptions: return load_chunk(file, chunk, image.kept_exceptions);
        case format::Table::libraries: return load_chunk(file, chunk, image.libraries);
        case format::Table::cuda_sequence: return load_chunk(file, chunk, image.cuda_sequence);
        case format::Table::rings:
        case format::Table::starter_rings: return find_rings(file, chunk, image);
        default: return;
    }
}

void read_ring(const ImageBytes& file, const ImageFile::Ring& ring, std::vector<ThreadEvent>& events) {
    const uint64_t offset = ring.offset;
    const uint32_t capacity = ring.header.capacity;
    const auto before = file.read<RingHeader>(offset);
    // The monitor has put a summary in the file's place.
    if (before.lane != ring.header.lane || before.capacity != capacity) return;
    std::vector<Event> slots(capacity);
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

// Null unless this image's process is still there.
std::optional<Status> live_status(const format::FileHeader& header) {
    static const std::string boot_id = read_text("/proc/sys/kernel/random/boot_id");
    if (header.state != format::ImageState::running ||
        text_of(header.boot_id) != boot_id.substr(0, boot_id.find('\n')))
        return std::nullopt;
    const std::optional<Status> status = status_of(header.pid);
    return status && status->start == header.kernel_start && !status->has_ended() ? status : std::nullopt;
}

}  // namespace

std::optional<ImageFile> ImageFile::load(const std::filesystem::path& path) {
    const ImageBytes file(path);
    ImageFile image;
    image.path = path;
    image.compressed = file.compressed();
    image.copy = file.note();
    image.header = file.read<format::FileHeader>(0);
    // A process that is starting, or was killed then, has its first few pages or at least its version.
    if (image.header.magic == 0 &&
        (file.size() <= format::kFirstExtent || image.header.version == format::kVersion))
        return std::nullopt;
    if (image.header.magic != format::kFileMagic)
        throw DamagedFile("it does not begin as a gputrace file does");
    if (image.header.oldest_reader > format::kVersion) {
        throw InputError(fmt::format(
            "{} has trace format {}, which is newer than this gputrace reads ({}); upgrade gputrace",
            path.string(), image.header.version, format::kVersion));
    }
    if (file.size() < sizeof image.header) throw DamagedFile("it is cut off inside its header");
    image.is_cut_off =
        !for_each_chunk(file, [&](const Chunk& chunk) { load_any_chunk(file, chunk, image); }) ||
        file.size() < image.header.size;
    summarize_rings(file, image);
    return image;
}

ImageFile ImageFile::skim(const std::filesystem::path& path) {
    const ImageBytes file(path);
    ImageFile image;
    image.header = file.read<format::FileHeader>(0);
    if (image.header.magic != format::kFileMagic) return {};
    for_each_chunk(file, [&](const Chunk& chunk) {
        if (chunk.header.table == format::Table::text || chunk.header.table == format::Table::communicators)
            load_any_chunk(file, chunk, image);
    });
    return image;
}

std::optional<format::FileHeader> ImageFile::header_of(const std::filesystem::path& path) {
    try {
        const auto header = ImageBytes(path, format::kAlignment).read<format::FileHeader>(0);
        if (header.magic == format::kFileMagic) return header;
    } catch (const DamagedFile&) {  // NOLINT(bugprone-empty-catch): reported when the run is loaded
    }
    return std::nullopt;
}

std::optional<uint64_t> ImageFile::start_time(const std::filesystem::path& path) {
    const std::optional<format::FileHeader> header = header_of(path);
    return header ? std::optional(header->start_realtime_ns) : std::nullopt;
}

bool ImageFile::is_running() const { return copy.is_running != 0 || read::is_running(header); }

bool ImageFile::is_running_on() const {
    const std::optional<Status> status = live_status(header);
    return status ? !status->is_dying : copy.is_running != 0;
}

bool is_running(const format::FileHeader& header) { return live_status(header).has_value(); }

void forget_changed_wait(format::ThreadRecord& thread, const format::ThreadRecord* other) {
    const bool has_lasted = other != nullptr && other->wait_count == thread.wait_count &&
                            std::memcmp(other->waits, thread.waits, sizeof other->waits) == 0;
    if (!has_lasted) thread.wait_count = 0;
    if (!has_lasted || other->gil != thread.gil || other->gil_since != thread.gil_since)
        thread.gil = format::GilState::none;
}

void blank_changed_records(const ImageBytes& file, const Chunk& chunk, char* records) {
    if (file.compressed()) return;
    std::vector<char> again(chunk.size());
    file.read(chunk.records, again.data(), again.size());
    const size_t stride = chunk.header.record_size;
    for (size_t at = 0; at < again.size(); at += stride) {
        if (std::memcmp(records + at, &again[at], stride) != 0) std::memset(records + at, 0, stride);
    }
}

void ImageFile::keep_lasting_waits() {
    if (compressed) return;
    Table<format::ThreadRecord> again;
    try {
        const ImageBytes file(path);
        // Between the two readings of the waits, so that they are what each lasting waiter holds meanwhile.
        for_each_chunk(file, [&](const Chunk& chunk) {
            if (chunk.header.table == format::Table::holds) load_chunk(file, chunk, holds);
        });
        for_each_chunk(file, [&](const Chunk& chunk) {
            if (chunk.header.table == format::Table::threads) load_chunk(file, chunk, again);
        });
    } catch (const VanishedFile&) {  // NOLINT(bugprone-empty-catch): it has ended, so no wait has lasted
    }
    for (auto& [first, records] : threads.chunks) {
        for (uint32_t i = 0; i < records.size(); ++i) forget_changed_wait(records[i], again.find(first + i));
    }
}

std::vector<ThreadEvent> ImageFile::read_events() const {
    std::vector<ThreadEvent> events;
    try {
        const ImageBytes file = compressed ? ImageBytes(compressed) : ImageBytes(path);
        for (const auto& [lane, ring] : rings) read_ring(file, ring, events);
    } catch (const VanishedFile&) {  // NOLINT(bugprone-empty-catch): the monitor has kept only its counts
    }
    return events;
}

}  // namespace gputrace::read
