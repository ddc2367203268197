#include "interposers/python/frames.h"

#include <algorithm>
#include <optional>

#include "interposers/python/frame_chain.h"
#include "interposers/python/functions.h"
#include "interposers/python/gil.h"
#include "shim/call.h"
#include "shim/containers/hash_index.h"
#include "shim/containers/pool.h"
#include "shim/stacks/crowding.h"

namespace gputrace::interposers::python {
namespace {

using format::StackId;
using shim::Growth;

constexpr auto kRelaxed = std::memory_order_relaxed;
constexpr unsigned kMostFrames = 512;
constexpr uint64_t kSpread = 0x9e3779b97f4a7c15;
constexpr uint64_t kCodeSpread = 0xbf58476d1ce4e5b9;

struct Cache {
    struct Step {
        Position position;
        StackId stack;
    };
    struct Line {
        Object* code;
        int32_t offset;
        uint32_t epoch;
        uint64_t node;
    };

    struct Joined {
        uint64_t digest;
        StackId stack;
        Role role;
    };

    uint32_t epoch;
    uint32_t depth;
    uint32_t joins;
    alignas(64) Joined joined[512][4];  // whole stacks, by their digest
    Position current[kMostFrames];      // innermost first
    Step previous[kMostFrames];         // outermost first
    Line lines[512];
};

constinit shim::Pool<Cache, 1 << 17> caches{};  // by Thread::index
// By Thread::index, so that threads which run at once seldom share a cache line.
constinit struct alignas(64) { std::atomic<int> count; } readers_without_gil[64]{};
constinit std::atomic<bool> is_suspended{};
// Of this thread's latest Python stack.
[[gnu::tls_model("initial-exec")]] constinit thread_local struct {
    StackId stack;
    Role role;
} latest{};

std::optional<StackId> extend(Cache& cache, StackId caller, const Position& position, Growth growth) {
    Cache::Line& line =
        cache.lines[shim::hash_of(reinterpret_cast<uintptr_t>(position.code), position.offset) %
                    std::size(cache.lines)];
    if (line.code != position.code || line.offset != position.offset || line.epoch != cache.epoch ||
        shim::Unrationed::is_in_force()) {
        if (!is_code(position.code)) return caller;
        line = {position.code, position.offset, cache.epoch, describe_frame(position.code, position.offset)};
    }
    if (line.node == 0) return caller;
    const StackId stack =
        shim::extend_stack(caller, format::kPythonFrame,
                           line.node | (position.is_entry != 0 ? format::kPythonEntryBit : 0), growth);
    return stack != StackId::none ? std::optional(stack) : std::nullopt;
}

// Of the innermost `count` of the `found` current frames. Only those that have changed since this thread's
// last stack need looking up.
std::optional<StackId> intern(Cache& cache, unsigned count, unsigned found, Growth growth) {
    if (found > count) cache.depth = 0;
    unsigned level = 0;
    while (level < std::min(count, cache.depth) &&
           cache.previous[level].position == cache.current[count - 1 - level])
        ++level;
    StackId stack = level != 0      ? cache.previous[level - 1].stack
                    : found > count ? shim::extend_stack(StackId::none, shim::CodeId::cut_short)
                                    : StackId::none;
    for (; level < count; ++level) {
        const std::optional<StackId> longer = extend(cache, stack, cache.current[count - 1 - level], growth);
        if (!longer) return std::nullopt;
        stack = *longer;
        cache.previous[level] = {cache.current[count - 1 - level], stack};
        cache.depth = found > count ? 0 : level + 1;
    }
    return stack;
}

StackId read_stack(Cache& cache) {
    const unsigned found = read_frames(cache.current, kMostFrames);
    const uint32_t epoch = code_epoch.load(kRelaxed);
    // What is remembered may have stand-ins for names.
    if (std::exchange(cache.epoch, epoch) != epoch || shim::Unrationed::is_in_force()) cache.depth = 0;
    return shim::intern_what_fits(
        shim::kInterpretedRations, std::min(found, kMostFrames),
        [&](unsigned count, Growth growth) { return intern(cache, count, found, growth); });
}

template <class WordOf>
[[gnu::always_inline]] inline uint64_t digest_from(const char* frame, WordOf word_of) {
    const size_t previous = api.layout.frame_previous;
    uint64_t digest = code_epoch.load(kRelaxed) * kSpread;
    unsigned left = 2 * kMostFrames;
    do {
        digest = (digest + word_of(frame)) * kSpread;
        frame = field<const char*>(frame, previous);
    } while (frame != nullptr && --left != 0);
    return digest;
}

// Of all that read_frames() depends on, or 0 if there are no frames. Most stacks have been seen before, and
// then this pass is the only one.
[[gnu::always_inline]] inline uint64_t digest_frames() {
    const char* innermost = innermost_frame();
    if (innermost == nullptr) return 0;
    const Layout& layout = api.layout;
    const size_t position = layout.frame_position;
    // A copy of the instructions can be freed while its code lives on.
    if (api.variant.code_copies != 0) {
        return digest_from(innermost, [=, code = layout.frame_code](const char* frame) {
            return field<uint64_t>(frame, code) * kCodeSpread + field<uint64_t>(frame, position);
        });
    }
    // From 3.11 a position is an address, which stands for its code too. The evaluator's frames have their
    // own.
    if (layout.frame_owner != 0)
        return digest_from(innermost, [=](const char* frame) { return field<uint64_t>(frame, position); });
    if (const size_t is_entry = layout.frame_is_entry) {
        return digest_from(innermost, [=](const char* frame) {
            return field<uint64_t>(frame, position) + field<uint8_t>(frame, is_entry);  // positions are even
        });
    }
    return digest_from(innermost, [=, code = layout.frame_code](const char* frame) {
        return field<uint64_t>(frame, code) * kCodeSpread + field<uint32_t>(frame, position);
    });
}

uint64_t key_of(StackId native, uint64_t frames) { return shim::hash_of(frames, uint64_t(native)); }
auto& set_for(Cache& cache, uint64_t key) { return cache.joined[key % std::size(cache.joined)]; }

const Cache::Joined* recall(Cache& cache, uint64_t key) {
    for (const Cache::Joined& way : set_for(cache, key)) {
        if (way.digest == key) [[likely]] {
            return &way;
        }
    }
    return nullptr;
}

[[gnu::noinline]] StackId join_afresh(Cache& cache, StackId native, uint64_t key) {
    const StackId python = read_stack(cache);
    if (python == StackId::none) return native;
    const StackId joined = shim::extend_stack(native, format::kWithPython, uint64_t(python),
                                              shim::growth_within(shim::kLastRation));
    if (joined == StackId::none) {
        shim::count_loss(format::Loss::stacks);
        return native;
    }
    auto& set = set_for(cache, key);
    const auto vacant = size_t(std::ranges::find(set, 0, &Cache::Joined::digest) - set);
    Cache::Joined& slot = set[vacant < std::size(set) ? vacant : ++cache.joins % std::size(set)];
    // A signal handler can leave by longjmp at any point.
    shim::withdraw(slot.digest);
    slot.stack = joined;
    slot.role = role_of_stack();
    shim::commit(slot.digest, key);
    return joined;
}

[[gnu::always_inline]] inline StackId join_frames(Cache& cache, StackId native, uint64_t frames) {
    if (frames == 0) return native;
    const uint64_t key = key_of(native, frames);
    const Cache::Joined* known = recall(cache, key);
    if (known == nullptr) return join_afresh(cache, native, key);
    const StackId stack = known->stack;
    latest = {stack, known->role};
    return stack;
}

// A thread's frames stand still from when it lets go of the GIL, and one call can make hundreds of events.
[[gnu::noinline]] StackId join_without_gil(shim::Thread& thread, Cache& cache, StackId native) {
    if (thread.paused_frames > shim::Thread::kPaused && gil::is_the_only_one.load(kRelaxed)) {
        if (const Cache::Joined* known = recall(cache, key_of(native, thread.paused_frames)))
            return known->stack;
    }
    StackId stack = native;
    std::atomic<int>& readers = readers_without_gil[thread.index % std::size(readers_without_gil)].count;
    // Sequentially consistent, with before_freeing.
    ++readers;
    if (!is_suspended.load() && api.is_finalizing() == 0) {
        const uint64_t frames = digest_frames();
        if (thread.paused_frames != 0) thread.paused_frames = frames;
        stack = join_frames(cache, native, frames);
    }
    --readers;
    return stack;
}

StackId add_python_frames(shim::Thread& thread, StackId native) {
    Cache* cache = caches.ensure(thread.index);
    if (cache == nullptr) return native;
    return thread.holds_gil && !is_suspended.load(kRelaxed) ? join_frames(*cache, native, digest_frames())
                                                            : join_without_gil(thread, *cache, native);
}

bool has_no_readers() {
    return std::ranges::all_of(readers_without_gil, [](const auto& some) { return some.count.load() == 0; });
}

// acquire: pairs with start_reading_frames.
bool is_reading_frames() {
    return shim::add_interpreted_frames.load(std::memory_order_acquire) != nullptr && !is_suspended.load();
}

}  // namespace

void start_reading_frames() {
    watch_code_objects();
    // release: pairs with capture_stack.
    shim::add_interpreted_frames.store(add_python_frames, std::memory_order_release);
}

bool may_run_handlers(const shim::Thread& thread) {
    // It is also the thread that ends the interpreter, so its frames cannot go meanwhile.
    return thread.holds_gil || (api.variant.is_free_threaded() && thread.tid == shim::file_header().pid &&
                                is_reading_frames() && api.is_finalizing() == 0);
}

Role role_at(StackId stack) {
    return stack == latest.stack && stack != StackId::none ? latest.role : role_of_stack();
}

void before_freeing() {
    // In this order, since with no readers the interpreter may just have been unloaded.
    if (!is_reading_frames() || has_no_readers() || api.is_finalizing() == 0) return;
    // The count can be stale, from a thread that a fork left behind. So this happens only once.
    static constinit std::atomic<bool> has_waited{};
    if (!has_waited.exchange(true)) shim::kernel::wait_briefly_for(has_no_readers);
}

bool before_unloading() {
    if (!is_reading_frames() || api.Py_IsInitialized() != 0 || is_suspended.exchange(true)) return false;
    shim::kernel::wait_briefly_for(has_no_readers);
    return true;
}

void after_unloading(bool has_suspended) {
    if (has_suspended) {
        if (are_code_objects_watched()) return is_suspended.store(false);
    } else {
        // A library's destructor can finalize it, and a program need not at all.
        if (!is_reading_frames() || shim::kernel::readable(reinterpret_cast<uintptr_t>(api.PyCode_Type)))
            return;
        is_suspended.store(true);
    }
    gil::state.store(nullptr);
    api.module = {};
}

}  // namespace gputrace::interposers::python
