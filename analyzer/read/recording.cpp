#include "analyzer/read/recording.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "analyzer/read/input_error.h"

namespace gputrace::read {
namespace {

// Whatever a corrupt file says, sums and differences of times must not overflow.
int64_t bounded(long double nanoseconds) { return int64_t(std::clamp(nanoseconds, -1e18L, 1e18L)); }

void load_folder(const RunFolder& folder, Recording& recording) {
    const size_t loaded_before = recording.images.size();
    for (const std::filesystem::path& path : folder.images) {
        try {
            std::optional<ImageFile> file = ImageFile::load(path);
            if (!file) continue;
            if (file->is_cut_off) recording.damage.push_back(fmt::format("{} is cut off", path.string()));
            const bool is_root = folder.outcome && folder.outcome->pid == file->header.pid;
            const bool is_running = file->is_running();
            recording.images.push_back(
                {std::move(*file), nullptr, {}, is_running, is_root ? folder.outcome : std::nullopt});
        } catch (const DamagedFile& error) {
            recording.damage.push_back(fmt::format("cannot read {}: {}", path.string(), error.what()));
        }
    }
    if (recording.images.size() != loaded_before) return;
    if (!recording.damage.empty()) throw InputError(recording.damage.back());
    throw InputError(fmt::format("{} holds no recorded process{}", folder.path.string(),
                                 folder.is_incomplete ? ": the recorder could not write to it" : ""));
}

void set_clocks(Recording& recording) {
    struct Span {
        const format::FileHeader* first = nullptr;
        format::ClockAnchor last{};
    };
    std::map<std::pair<std::string, format::ClockSource>, Span> hosts;
    const auto span_of = [&](const format::FileHeader& header) -> Span& {
        return hosts[{text_of(header.host) + text_of(header.boot_id), header.clock}];
    };
    for (const Image& image : recording.images) {
        const format::FileHeader& header = image.file.header;
        Span& span = span_of(header);
        if (span.first == nullptr || header.start.ticks < span.first->start.ticks) span.first = &header;
        const format::ClockAnchor& latest = header.latest[header.anchors % 2];
        if (latest.ticks > span.last.ticks) span.last = latest;
    }
    recording.start_realtime_ns = UINT64_MAX;
    for (const auto& [host, span] : hosts) {
        recording.start_realtime_ns = std::min(recording.start_realtime_ns, span.first->start_realtime_ns);
    }
    for (Image& image : recording.images) {
        const Span& span = span_of(image.file.header);
        const format::ClockAnchor origin = span.first->start;
        image.clock = {origin, bounded(span.first->start_realtime_ns - recording.start_realtime_ns), 1};
        if (span.first->clock == format::ClockSource::cycle_counter && span.last.ticks > origin.ticks &&
            span.last.monotonic_ns > origin.monotonic_ns) {
            image.clock.ns_per_tick = static_cast<long double>(span.last.monotonic_ns - origin.monotonic_ns) /
                                      static_cast<long double>(span.last.ticks - origin.ticks);
        }
    }
}

// A parent started earlier, so the links cannot form a loop.
void link_forks(Recording& recording) {
    std::map<format::ImageId, const Image*> earlier;
    for (Image& image : recording.images) {
        const format::FileHeader& header = image.file.header;
        if (const auto parent = earlier.find(header.forked_from); parent != earlier.end()) {
            image.forked_from = parent->second;
        } else if (header.forked_from != format::ImageId::none) {
            recording.damage.push_back(fmt::format(
                "the file of process {}'s parent is missing, and with it parts of its stacks", header.pid));
        }
        earlier.emplace(header.image, &image);
    }
}

template <class Record>
const Record* find_inherited(const Image* image, Table<Record> ImageFile::*table,
                             uint32_t format::FileHeader::*first_own, uint32_t index) {
    while (image != nullptr && index < image->file.header.*first_own) image = image->forked_from;
    return image == nullptr || index == 0 ? nullptr : (image->file.*table).find(index);
}

}  // namespace

int64_t Clock::time(format::Ticks ticks) const {
    return origin_ns +
           bounded((static_cast<long double>(ticks) - static_cast<long double>(origin.ticks)) * ns_per_tick);
}

int64_t Clock::duration(format::Ticks ticks) const {
    return bounded(static_cast<long double>(ticks) * ns_per_tick);
}

int64_t Clock::from_monotonic(uint64_t monotonic_ns) const {
    return origin_ns +
           bounded(static_cast<long double>(monotonic_ns) - static_cast<long double>(origin.monotonic_ns));
}

std::string Image::text(format::TextId id) const {
    constexpr size_t kLongest = 1 << 16;
    std::string result;
    for (auto index = uint32_t(id); result.size() < kLongest; ++index) {
        const format::TextUnit* unit =
            find_inherited(this, &ImageFile::text, &format::FileHeader::first_text, index);
        const std::string piece = unit == nullptr ? "" : text_of(unit->bytes);
        result += piece;
        if (piece.size() < sizeof(format::TextUnit)) break;
    }
    return result;
}

const format::StackNode* Image::stack_node(format::StackId id) const {
    const format::StackNode* node =
        find_inherited(this, &ImageFile::stacks, &format::FileHeader::first_stack, uint32_t(id));
    return node != nullptr && node->module != format::ModuleId::none && node->caller < id ? node : nullptr;
}

const format::ModuleRecord* Image::module(format::ModuleId id) const {
    const format::ModuleRecord* record =
        find_inherited(this, &ImageFile::modules, &format::FileHeader::first_module, uint32_t(id));
    return record != nullptr && record->path != format::TextId::none ? record : nullptr;
}

Recording::Recording(std::vector<RunFolder> run_folders) : folders(std::move(run_folders)) {
    for (const RunFolder& folder : folders) load_folder(folder, *this);
    for (Image& image : images) {
        if (image.is_running) image.file.keep_lasting_waits();
    }
    set_clocks(*this);
    std::ranges::stable_sort(
        images, {}, [](const Image& image) { return image.clock.time(image.file.header.start.ticks); });
    link_forks(*this);
}

}  // namespace gputrace::read
