#include "analyzer/monitor/mpi_wait.h"

#include <algorithm>

#include "analyzer/monitor/statements.h"

namespace gputrace::monitor {
namespace {

// From the slot of that frame's address on. A return address is one past the walk's.
std::span<const uint64_t> words_from(std::span<const uint64_t> words, std::span<const uint64_t> addresses,
                                     size_t frame) {
    auto slot = words.begin();
    for (size_t i = 1; i <= frame && slot != words.end(); ++i)
        slot = std::find(slot + (i == 1 ? 0 : 1), words.end(), addresses[i] + 1);
    return {slot, words.end()};
}

uint64_t digest_of(std::span<const uint64_t> words) {
    constexpr size_t kMostWords = 1024;
    words = words.first(std::min(words.size(), kMostWords));
    return std::hash<std::string_view>()({reinterpret_cast<const char*>(words.data()), words.size_bytes()});
}

}  // namespace

bool is_part_of_mpi(const std::string& module) {
    return has_any_part(module, {"/libmpi", "/libopen-pal", "/mca_", "/libuc", "/libfabric"});
}

void MpiWait::add(const Moment& moment, const Walk& stack) {
    if (has_left_) return;
    std::optional<size_t> entry;
    bool has_passed_the_program = false;
    for (size_t i = 0; i < stack.addresses.size(); ++i) {
        const Region* region = memory_->region_of(stack.addresses[i]);
        if (region == nullptr || region->is_ours() || !region->path.starts_with('/')) continue;
        if (is_part_of_mpi(region->path)) {
            has_left_ = has_left_ || has_passed_the_program;
            entry = i;
        } else if (!Frame{"", "", 0, region->path}.is_in_library()) {
            has_passed_the_program = true;
        }
    }
    // A walk can stop short in hand-written code, and then says nothing.
    if (entry && !stack.is_cut_short) seen_.push_back({moment.stack, stack.addresses, *entry});
    has_left_ = has_left_ || (!entry && !stack.is_cut_short);
}

std::optional<std::vector<uint64_t>> MpiWait::marks_of_callers() const {
    const Seen& first = seen_[0];
    size_t shared = first.addresses.size();
    for (const Seen& other : seen_) {
        const auto differing = std::mismatch(first.addresses.rbegin(), first.addresses.rend(),
                                             other.addresses.rbegin(), other.addresses.rend());
        shared = std::min<size_t>(shared, differing.first - first.addresses.rbegin());
    }
    if (first.addresses.size() - shared > first.entry + 1) return std::nullopt;
    // The function with the loop is the first that is not shared, or if it makes one call most of the time,
    // the last that is.
    const auto marks_of = [&](const Seen& seen) {
        const size_t outermost = std::min(seen.entry + 1, seen.addresses.size() - 1);
        const size_t innermost = std::min(seen.addresses.size() - shared + 1, outermost);
        std::vector<uint64_t> marks;
        for (size_t frame = outermost + 1; frame-- > innermost;)
            marks.push_back(digest_of(words_from(seen.words, seen.addresses, frame)));
        return marks;
    };
    std::vector<uint64_t> marks = marks_of(first);
    const bool are_still =
        std::ranges::all_of(seen_, [&](const Seen& other) { return marks_of(other) == marks; });
    return are_still ? std::optional(std::move(marks)) : std::nullopt;
}

bool are_marks_of_one_call(std::span<const uint64_t> a, std::span<const uint64_t> b) {
    const size_t count = std::min(a.size(), b.size());
    return std::ranges::equal(a.first(count), b.first(count));
}

}  // namespace gputrace::monitor
