#include "analyzer/read/recording.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "analyzer/read/input_error.h"

namespace gputrace::read {
namespace {

// Whatever a corrupt file says, sums and differences of times must not overflow.
int64_t bounded(long double nanoseconds) { return int64_t(std::clamp(nanoseconds, -1e18L, 1e18L)); }

bool is_root(const RunFolder& folder, const format::FileHeader& header) {
    return folder.outcome && folder.outcome->pid == header.pid &&
           (folder.outcome->host.empty() || folder.outcome->host == text_of(header.host));
}

void load_folder(const RunFolder& folder, const std::function<void()>& on_each_file, Recording& recording) {
    for (const std::filesystem::path& path : folder.images) {
        if (on_each_file) on_each_file();
        try {
            std::optional<ImageFile> file = ImageFile::load(path);
            if (!file) continue;
            if (file->is_cut_off) recording.damage.push_back(fmt::format("{} is cut off", path.string()));
            const auto outcome = is_root(folder, file->header) ? folder.outcome : std::nullopt;
            const bool is_running = file->is_running_on();
            recording.images.push_back({std::move(*file), nullptr, {}, is_running, outcome});
        } catch (const VanishedFile&) {  // NOLINT(bugprone-empty-catch): the monitor has kept only its counts
        } catch (const DamagedFile& error) {
            recording.damage.push_back(fmt::format("cannot read {}: {}", path.string(), error.what()));
        }
    }
}

[[noreturn]] void explain_emptiness(const Recording& recording) {
    const RunFolder& folder = recording.folders.front();
    if (!recording.damage.empty()) throw InputError(recording.damage.back());
    const std::string why = folder.is_incomplete ? ": the recorder could not write to it"
                            : folder.unfinished_hosts.empty()
                                ? ""
                                : fmt::format(": no file has been copied from {} yet; run this command there",
                                              folder.unfinished_hosts[0]);
    throw InputError(fmt::format("{} holds no recorded process{}", folder.path.string(), why));
}

// A trace and a packed part of it can be given together.
void drop_duplicates(Recording& recording) {
    std::set<format::ImageId> seen;
    std::erase_if(recording.images,
                  [&](const Image& image) { return !seen.insert(image.file.header.image).second; });
}

void note_unfinished_copies(Recording& recording) {
    std::set<std::string> hosts;
    for (const RunFolder& folder : recording.folders)
        hosts.insert(folder.unfinished_hosts.begin(), folder.unfinished_hosts.end());
    if (hosts.empty()) return;
    recording.damage.push_back(fmt::format(
        "the files of {}{} are as of their last copy from local storage, and what happened later is not in "
        "the trace",
        *hosts.begin(), hosts.size() == 1 ? "" : fmt::format(" and {} more hosts", hosts.size() - 1)));
}

// Creating a communicator returns on all its ranks at about one time, which shows a host's clock to be wrong.
void correct_skew(Recording& recording) {
    constexpr int64_t kNoticeable = 1'000'000'000;
    std::map<std::string, std::map<uint64_t, int64_t>> hosts;
    const auto host_of = [](const Image& image) {
        return text_of(image.file.header.host) + text_of(image.file.header.boot_id);
    };
    for (const Image& image : recording.images) {
        image.file.communicators.for_each([&](const format::CommunicatorRecord& record) {
            if (record.time == 0 || record.ready == 0 ||
                record.origin != format::CommunicatorOrigin::unique_id)
                return;
            int64_t& first = hosts[host_of(image)].try_emplace(record.name, INT64_MAX).first->second;
            first = std::min(first, image.clock.time(record.ready));
        });
    }
    std::map<uint64_t, int64_t> agreed;
    std::map<std::string, int64_t> shifts;
    for (const auto& [host, times] : hosts) {
        const auto common =
            std::ranges::find_if(times, [&](const auto& entry) { return agreed.contains(entry.first); });
        int64_t shift = common == times.end() ? 0 : bounded(agreed[common->first] - common->second);
        if (std::abs(shift) < kNoticeable) shift = 0;
        if (shift != 0) shifts[host] = shift;
        for (const auto& [name, time] : times) agreed.emplace(name, time + shift);
    }
    if (shifts.empty()) return;
    int64_t earliest = INT64_MAX;
    for (Image& image : recording.images)
        earliest = std::min(earliest, image.clock.origin_ns += shifts[host_of(image)]);
    for (Image& image : recording.images) image.clock.origin_ns = bounded(image.clock.origin_ns - earliest);
    recording.start_realtime_ns += earliest;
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

const format::FileHeader& Image::interpreter() const {
    const Image* origin = this;
    while (origin->file.header.python_code_type == 0 && origin->forked_from != nullptr)
        origin = origin->forked_from;
    return origin->file.header;
}

const Image& Image::origin() const {
    const Image* first = this;
    while (first->forked_from != nullptr) first = first->forked_from;
    return *first;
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

Recording::Recording(std::vector<RunFolder> run_folders, const std::function<void()>& on_each_file)
    : folders(std::move(run_folders)) {
    for (const RunFolder& folder : folders) load_folder(folder, on_each_file, *this);
    if (images.empty()) explain_emptiness(*this);
    if (folders.size() > 1) drop_duplicates(*this);
    note_unfinished_copies(*this);
    for (Image& image : images) {
        if (image.is_running) image.file.keep_lasting_waits();
    }
    set_clocks(*this);
    correct_skew(*this);
    std::ranges::stable_sort(
        images, {}, [](const Image& image) { return image.clock.time(image.file.header.start.ticks); });
    link_forks(*this);
}

}  // namespace gputrace::read
