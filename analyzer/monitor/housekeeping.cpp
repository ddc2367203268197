#include "analyzer/monitor/housekeeping.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <set>
#include <utility>

#include "analyzer/read/image_file.h"

namespace gputrace::monitor {
namespace {

namespace fs = std::filesystem;
using format::Table;
using std::chrono::steady_clock;

// The latest clean ends stay whole, by either measure, so that a short job loses no events.
constexpr size_t kWholeFiles = 16;
constexpr uint64_t kWholeBytes = 8 << 20;
// Of the cap, what the older ones may take as summaries, and what those that died may take whole.
constexpr uint64_t kSummariesPart = 32;
constexpr uint64_t kDeathsPart = 4;
// Later deaths tend to follow from these.
constexpr size_t kFirstDeaths = 4;
// Each costs every report time and memory, however small it is.
constexpr size_t kMostSummaries = 1024;

constexpr Table kFailures[] = {Table::crashes, Table::exceptions, Table::failures, Table::refusals};

bool tells_of_ending(Table table) {
    return table == Table::holds || table == Table::communicators ||
           std::ranges::count(kFailures, table) != 0;
}

// A private lock ends with its process.
bool holds_shared_lock(const EndedImage& image) {
    bool holds = false;
    const auto look_at = [&](const format::LockUse& lock) {
        holds |= lock.address != 0 && is_shared(lock.id);
    };
    image.for_each<format::HoldBlock>(Table::holds, [&](const format::HoldBlock& block) {
        if (block.state == format::HolderState::unused) return;
        look_at(block.in_flight);
        for (const format::Hold& hold : block.holds) look_at(hold.lock);
    });
    return holds;
}

bool ended_cleanly(const EndedImage& image) {
    return image.header.state != format::ImageState::running && image.header.exit_code == 0 &&
           std::ranges::none_of(kFailures, [&](Table table) { return image.has_records(table); });
}

// An exec that had been announced can fail.
bool runs_again(const EndedImage& image) {
    read::ImageFile file;
    file.header = image.header;
    return file.is_running();
}

uint64_t size_of(const fs::path& path) {
    std::error_code error;
    const uint64_t size = fs::file_size(path, error);
    return error ? 0 : (size + format::kAlignment - 1) / format::kAlignment * format::kAlignment;
}

}  // namespace

void Housekeeping::Queue::push(Ended file) {
    bytes += file.bytes;
    // Ends are noticed in batches, and in no order.
    const auto earlier = std::find_if(files.rbegin(), files.rend(),
                                      [&](const Ended& other) { return other.time <= file.time; });
    files.insert(earlier.base(), std::move(file));
}

Housekeeping::Ended Housekeeping::Queue::pop() {
    Ended file = std::move(files.front());
    files.pop_front();
    bytes -= file.bytes;
    return file;
}

Housekeeping::Housekeeping(const fs::path& live_folder) : folder_(live_folder) {}

Housekeeping::~Housekeeping() {
    if (size_ != nullptr) munmap(size_, sizeof *size_);
}

void Housekeeping::join_count() {
    const fs::path path = folder_ / format::kSizeFile;
    if (size_ != nullptr || size_of(path) == 0) return;
    const int file = open(path.c_str(), O_RDWR | O_NOFOLLOW | O_CLOEXEC);
    if (file < 0) return;
    void* memory = mmap(nullptr, sizeof *size_, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    close(file);
    if (memory != MAP_FAILED) size_ = static_cast<format::RunSize*>(memory);
}

void Housekeeping::account(uint64_t before, uint64_t after) {
    const std::atomic_ref used(size_->used);
    // A process that could not join the count has not added to it.
    uint64_t seen = used.load();
    while (!used.compare_exchange_weak(seen, seen + after - std::min(before, seen + after))) {
    }
}

uint64_t Housekeeping::excess() const {
    const uint64_t used = std::atomic_ref(size_->used).load();
    return used - std::min(used, limit_for(format::Share::ended_processes, size_->cap));
}

bool Housekeeping::has_time() const { return steady_clock::now() < deadline_; }

void Housekeeping::notice_end(const fs::path& image) {
    const std::optional<EndedImage> ended = EndedImage::load(image, tells_of_ending);
    if (!ended || ended->header.pid == 0) return;
    // Others may be waiting for it: for its lock, or in a collective.
    const bool is_awaited = holds_shared_lock(*ended) || ended->has_records(Table::communicators);
    const bool is_clean = !is_awaited && ended_cleanly(*ended);
    const bool must_stay = !is_clean && ++(is_awaited ? awaited_ends_ : deaths_) <= kFirstDeaths;
    const format::Ticks time = std::max(ended->header.ended, ended->header.start.ticks);
    (is_clean ? clean_ : died_)
        .whole.push({image, ended->header.image, time, size_of(image), must_stay, is_awaited});
}

// Finds who was forked from whom, and counts what the monitor itself has written.
void Housekeeping::list_folder() {
    std::set<std::string> known;
    for (const auto& [image, listed] : listed_) known.insert(listed.path);
    uint64_t other_bytes = 0;
    std::error_code error;
    for (fs::recursive_directory_iterator entry(folder_, error); !error && entry != end(entry);
         entry.increment(error)) {
        const fs::path& path = entry->path();
        if (known.contains(path) || path.filename() == format::kSizeFile) continue;
        if (path.extension() != format::kImageSuffix) {
            other_bytes += size_of(path);
        } else if (const auto image = EndedImage::load(path, {})) {
            listed_[image->header.image] = {path, image->header.forked_from};
        }
    }
    account(std::exchange(other_bytes_, other_bytes), other_bytes);
    next_listing_ = steady_clock::now() + std::chrono::seconds(10);
}

void Housekeeping::shrink_oldest(Group& group, bool is_loss) {
    Ended file = group.whole.pop();
    // The sites have their totals.
    std::optional<EndedImage> image =
        EndedImage::load(file.path, [](Table t) { return t != Table::allocations; });
    if (!image || file.image == size_->first_image || runs_again(*image)) return;
    image->summarize();
    if (is_loss) ++image->header.losses[size_t(format::Loss::size_cap)];
    if (image->size() < file.bytes && image->save(file.path))
        account(std::exchange(file.bytes, image->size()), image->size());
    if (!file.must_stay) (file.is_awaited ? awaited_ : group.summaries).push(std::move(file));
}

void Housekeeping::remove_oldest(Queue& summaries, uint64_t bytes) {
    if (summaries.files.empty() || bytes == 0) return;
    list_folder();
    std::map<format::ImageId, size_t> children;
    for (const auto& [image, listed] : listed_) ++children[listed.forked_from];

    std::map<format::ImageId, std::optional<EndedImage>> texts;
    const auto text_of = [&](format::ImageId image, format::TextId id) {
        for (size_t step = 0; step < listed_.size() && listed_.contains(image); ++step) {
            auto& own = texts[image];
            if (!own) own = EndedImage::load(listed_[image].path, [](Table t) { return t == Table::text; });
            if (own && uint32_t(id) >= own->header.first_text) return own->text(id);
            image = listed_[image].forked_from;
        }
        return std::string();
    };

    Tally tally = tally_;
    std::vector<std::list<Ended>::iterator> chosen;
    uint64_t freed = 0;
    for (auto file = summaries.files.begin(); file != summaries.files.end() && freed < bytes; ++file) {
        if (!chosen.empty() && !has_time()) break;
        // Its children's stacks begin in it.
        if (children[file->image] != 0) continue;
        if (const auto image = EndedImage::load(file->path, Tally::reads)) {
            tally.add(*image, [&](format::TextId id) { return text_of(file->image, id); });
            --children[image->header.forked_from];
            chosen.push_back(file);
            freed += file->bytes;
        }
    }
    if (chosen.empty()) return;
    const EndedImage totals = tally.image(size_->cap / kSummariesPart / sizeof(format::LockNote));
    if (!totals.save(folder_ / tally.file_name())) return;
    tally_ = std::move(tally);
    for (const auto file : chosen) {
        unlink(file->path.c_str());
        listed_.erase(file->image);
        summaries.files.erase(file);
    }
    summaries.bytes -= freed;
    account(freed + std::exchange(tally_bytes_, totals.size()), totals.size());
}

void Housekeeping::tidy_if_due() {
    join_count();
    if (size_ == nullptr || size_->cap == 0) return;
    // The monitor has a job to watch meanwhile.
    const auto allow = [&](int milliseconds) {
        deadline_ = steady_clock::now() + std::chrono::milliseconds(milliseconds);
    };
    if (steady_clock::now() >= next_listing_) list_folder();
    const uint64_t cap = size_->cap;

    allow(200);
    const auto has_too_many = [](const Queue& whole, uint64_t bytes) {
        return whole.files.size() > kWholeFiles && whole.bytes > bytes;
    };
    while (has_time() && has_too_many(clean_.whole, kWholeBytes)) shrink_oldest(clean_, false);
    while (has_time() && has_too_many(died_.whole, cap / kDeathsPart)) shrink_oldest(died_, true);

    // In batches, since each one lists the folder and writes the tally.
    allow(200);
    if (const uint64_t most = cap / kSummariesPart; clean_.summaries.bytes > most)
        remove_oldest(clean_.summaries, clean_.summaries.bytes - most + most / 8);
    for (Queue* summaries : {&died_.summaries, &awaited_}) {
        if (summaries->files.size() > kMostSummaries) remove_oldest(*summaries, summaries->bytes / 8);
    }

    for (Group* group : {&clean_, &died_}) {
        allow(200);
        while (has_time() && excess() != 0 && !group->whole.files.empty())
            shrink_oldest(*group, group == &died_);
        if (!has_time() || excess() == 0) return;
        remove_oldest(group->summaries, excess() + cap / 32);
        if (!has_time()) return;
    }
    if (excess() != 0) remove_oldest(awaited_, excess() + cap / 32);
}

}  // namespace gputrace::monitor
