#include "analyzer/monitor/mpi_wait.h"

#include <algorithm>

#include "analyzer/model/stack_kinds.h"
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
    constexpr std::string_view kLibraries[] = {"libmpi",      "libmpich",  "libmpifort", "libmpicxx",
                                               "libopen-pal", "libfabric", "libucc",     "libucm",
                                               "libucp",      "libucs",    "libuct"};
    const std::string_view file = std::string_view(module).substr(module.rfind('/') + 1);
    const auto is_it = [&](std::string_view name) {
        return file.starts_with(name) && file.find_first_of("._-", name.size()) == name.size();
    };
    return (file.starts_with("mca_") && file.ends_with(".so")) || std::ranges::any_of(kLibraries, is_it);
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

size_t MpiWait::shared_frames() const {
    const Seen& first = seen_[0];
    size_t shared = first.addresses.size();
    for (const Seen& other : seen_) {
        const auto differing = std::mismatch(first.addresses.rbegin(), first.addresses.rend(),
                                             other.addresses.rbegin(), other.addresses.rend());
        shared = std::min<size_t>(shared, differing.first - first.addresses.rbegin());
    }
    return shared;
}

std::vector<Frame> MpiWait::frames_at(std::span<const uint64_t> addresses) const {
    return symbols::flatten(unwinder_->name({{addresses.begin(), addresses.end()}, false}, 0)).frames;
}

bool MpiWait::stays_in_a_waiting_function() const {
    const size_t shared = shared_frames();
    // Those that are shared, and the function that the innermost of them has called.
    return std::ranges::all_of(seen_, [&](const Seen& seen) {
        const size_t first = seen.addresses.size() - std::min(shared + 1, seen.addresses.size());
        if (first > seen.entry) return false;
        const std::vector<Frame> frames =
            frames_at(std::span(seen.addresses).subspan(first, seen.entry + 1 - first));
        return std::ranges::any_of(frames, [](const Frame& frame) {
            // A receive or a send that is one long loop has nothing else to do.
            return has_any_part(frame.function, {"wait", "Wait", "progress", "Progress", "probe", "Probe"}) ||
                   frame.function.ends_with("MPI_Recv") || frame.function.ends_with("MPI_Send");
        });
    });
}

bool MpiWait::moves_data() const {
    const auto is_copying = [&](const Seen& seen) {
        const std::vector<Frame> frames = frames_at(std::span(seen.addresses).first(1));
        // libc does not export the names of its variants of memcpy.
        return !frames.empty() &&
               ((is_in_libc(frames.back()) && frames.back().function.empty()) ||
                has_any_part(frames.back().function, {"memcpy", "memmove", "process_vm_"}));
    };
    return size_t(std::ranges::count_if(seen_, is_copying)) * 8 > seen_.size();
}

std::optional<std::vector<uint64_t>> MpiWait::marks_of_callers() const {
    const Seen& first = seen_[0];
    const size_t shared = shared_frames();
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
