#include "analyzer/monitor/tally.h"

#include <fmt/format.h>

#include <algorithm>

namespace gputrace::monitor {
namespace {

using format::Table;

// With the clock and the parent of the first process that it stands for.
format::FileHeader header_beside(const format::FileHeader& first) {
    format::FileHeader header = first;
    header.image = format::ImageId(~uint64_t(first.image));
    header.pid = 0;
    header.kernel_start = 0;
    header.environment = format::TextId::none;
    header.forked_from = format::ImageId::none;
    header.forking_thread = format::ThreadSerial::none;
    header.forking_tid = 0;
    header.fork_stack = format::StackId::none;
    header.first_text = header.first_module = header.first_stack = 0;
    header.ended = header.start.ticks;
    header.exit_code = 0;
    header.state = format::ImageState::exited;
    std::ranges::fill(header.losses, 0);
    return header;
}

format::TextId append(std::vector<format::TextUnit>& units, std::string_view text) {
    const size_t first = units.size();
    units.resize(first + text.size() / sizeof(format::TextUnit) + 1);
    std::memcpy(&units[first], text.data(), text.size());
    return format::TextId(first + 1);
}

}  // namespace

void Tally::add(const EndedImage& image, const std::function<std::string(format::TextId)>& text) {
    if (header_.magic == 0) header_ = header_beside(image.header);
    for (size_t i = 0; i < std::size(header_.losses); ++i) header_.losses[i] += image.header.losses[i];
    ++header_.losses[size_t(format::Loss::size_cap)];
    image.for_each<format::CallCounts>(Table::call_counts, [&](const format::CallCounts& counts) {
        if (counts.name == format::TextId::none) return;
        format::CallCounts& total = calls_[text(counts.name)];
        total.count += counts.count;
        total.errors += counts.errors;
        total.elapsed += counts.elapsed;
    });
    image.for_each<format::LockNote>(Table::lock_notes, [&](const format::LockNote& note) {
        if (!is_shared(note.id) || note.flags == 0) return;
        if (!lock_flags_.contains(note.id)) noted_.push_back(note.id);
        lock_flags_[note.id] |= note.flags;
    });
}

std::string Tally::file_name() const {
    return fmt::format("0-{:016x}{}", uint64_t(header_.image), format::kImageSuffix);
}

EndedImage Tally::image(size_t most_notes) {
    for (; noted_.size() > most_notes; noted_.pop_front()) {
        lock_flags_.erase(noted_.front());
        ++header_.losses[size_t(format::Loss::lock_notes)];
    }
    std::vector<format::LockNote> notes;
    notes.reserve(lock_flags_.size());
    for (const auto& [id, flags] : lock_flags_) notes.push_back({id, format::StackId::none, flags, {}});

    EndedImage image;
    image.header = header_;
    std::vector<format::TextUnit> units;
    image.header.command = append(units, "(earlier processes, added up to keep the trace small)");
    std::vector<format::CallCounts> counts;
    for (const auto& [name, total] : calls_) {
        counts.push_back(total);
        counts.back().name = append(units, name);
        counts.back().call = format::CallId(counts.size());
    }
    image.add(Table::text, units);
    image.add(Table::call_counts, counts);
    image.add(Table::lock_notes, notes);
    return image;
}

}  // namespace gputrace::monitor
