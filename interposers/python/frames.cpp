#include "interposers/python/frames.h"

#include <pthread.h>

#include <algorithm>
#include <optional>

#include "interposers/python/gil.h"
#include "interposers/python/names.h"
#include "shim/call.h"
#include "shim/containers/handle_map.h"
#include "shim/format/python_lines.h"
#include "shim/stacks/crowding.h"

namespace gputrace::interposers::python {
namespace {

using format::StackId;
using shim::Growth;

constexpr auto kRelaxed = std::memory_order_relaxed;
constexpr unsigned kMostFrames = 512;
constexpr uint8_t kOwnedByEvaluator = 3;
constexpr uint64_t kSpread = 0x9e3779b97f4a7c15;
constexpr uint64_t kCodeSpread = 0xbf58476d1ce4e5b9;

struct Function {
    StoredName name;
    Role role;
    bool is_artificial;
};

// One Python frame, as far as its stack node depends on it.
struct Position {
    Object* code;
    int32_t offset;
    int32_t is_entry;
    bool operator==(const Position&) const = default;
};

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

constinit shim::HandleMap<Function, 1 << 20> functions{};  // by code object, until that is freed
constinit shim::Pool<Cache, 1 << 17> caches{};             // by Thread::index
// Counts known code objects that were freed, and whose addresses others may get. Relaxed: the GIL, or else
// the allocator, orders a freeing before any frame that runs the successor.
constinit std::atomic<uint32_t> code_epoch{1};
// By Thread::index, so that threads which run at once seldom share a cache line.
constinit struct alignas(64) { std::atomic<int> count; } readers_without_gil[64]{};
constinit std::atomic<bool> is_suspended{};
constinit std::atomic<bool> layout_has_fitted{};
constinit std::atomic<bool> layout_is_wrong{};
Deallocator deallocate_code;
// The latest code object with Role::checks_ownership, until that is freed. Relaxed, as code_epoch.
constinit std::atomic<Object*> ownership_check{};
// Of this thread's latest Python stack.
[[gnu::tls_model("initial-exec")]] constinit thread_local struct {
    StackId stack;
    Role role;
} latest{};

Function function_of(Object* code) {
    const Function* known = functions.find(reinterpret_cast<uintptr_t>(code));
    if (known != nullptr && !(known->name.is_stand_in && shim::Unrationed::is_in_force())) return *known;
    const auto* name = field<const Object*>(code, api.layout.code_name);
    const auto* file = field<const Object*>(code, api.layout.code_file);
    Text text;
    append_text(text, name);
    append_text(text << "\n", file);
    // 3.13 runs such a frame after each __init__.
    const Function function{store_name(text.view()), role_of(text.view()),
                            text.view() == "__init__\n__init__"};
    if (function.name.text != format::TextId::none)
        functions.find_or_insert(reinterpret_cast<uintptr_t>(code), function);
    return function;
}

void forget_code(Object* code) {
    before_freeing();
    if (code == ownership_check.load(kRelaxed)) ownership_check.store(nullptr, kRelaxed);
    if (functions.erase(reinterpret_cast<uintptr_t>(code))) code_epoch.fetch_add(1, kRelaxed);
    deallocate_code(code);
}

[[gnu::always_inline]] inline const char* innermost_frame() {
    const void* state = api.own_state();
    if (state == nullptr || layout_is_wrong.load(kRelaxed)) return nullptr;
    // The id is 0 for a moment as a thread starts, and another's while it borrows a subinterpreter's state.
    // If it has never been right, this is a patched interpreter.
    if (const auto id = field<pthread_t>(state, api.layout.thread_id);
        id != shim::arch::own_thread_handle()) {
        if (id != 0 && !layout_has_fitted.load(kRelaxed) && !layout_is_wrong.exchange(true))
            shim::count_loss(format::Loss::python_layout);
        return nullptr;
    }
    if (!layout_has_fitted.load(kRelaxed)) layout_has_fitted.store(true, kRelaxed);
    const char* frame = field<const char*>(state, api.layout.thread_frame);
    return api.layout.indirect_frame < 0 || frame == nullptr
               ? frame
               : field<const char*>(frame, api.layout.indirect_frame);
}

bool is_the_evaluator_s(const Layout& layout, const char* frame) {
    return layout.frame_owner != 0 && field<uint8_t>(frame, layout.frame_owner) >= kOwnedByEvaluator;
}

// From 3.14 the low bits of a frame's references are tags.
Object* untagged(const char* frame, size_t offset) {
    return reinterpret_cast<Object*>(field<uintptr_t>(frame, offset) & ~uintptr_t{3});
}

// Where the instructions that the frame runs begin. Another thread can replace the list of copies, and hand
// the old one back to the interpreter's allocator.
uintptr_t instructions_of(const char* frame, const Object* code) {
    const format::PythonVariant variant = api.variant;
    const uint32_t copy = variant.code_copies != 0 ? field<uint32_t>(frame, variant.frame_copy) : 0;
    if (copy == 0) return reinterpret_cast<uintptr_t>(code) + api.layout.code_instructions;
    const auto* list =
        reinterpret_cast<const uintptr_t* const*>(reinterpret_cast<const char*>(code) + variant.code_copies);
    for (;;) {
        // acquire: pairs with the interpreter's store, and keeps the three loads in order.
        const uintptr_t* copies = __atomic_load_n(list, __ATOMIC_ACQUIRE);
        const uintptr_t address = __atomic_load_n(&copies[1 + copy], __ATOMIC_ACQUIRE);
        if (copies == __atomic_load_n(list, __ATOMIC_RELAXED)) return address;
    }
}

// Fills `frames`, innermost first. Returns how many there are, or one more than fit.
unsigned read_frames(Position* frames, unsigned most) {
    const Layout layout = api.layout;
    unsigned count = 0;
    for (const char* frame = innermost_frame(); frame != nullptr;
         frame = field<const char*>(frame, layout.frame_previous)) {
        if (is_the_evaluator_s(layout, frame)) {
            if (count != 0) frames[count - 1].is_entry = 1;
            continue;
        }
        if (count == most) return most + 1;
        Object* code = untagged(frame, layout.frame_code);
        if (layout.code_instructions == 0) {
            frames[count++] = {code, field<int32_t>(frame, layout.frame_position) * layout.index_scale, 1};
        } else {
            const auto offset =
                int32_t(field<uintptr_t>(frame, layout.frame_position) - instructions_of(frame, code));
            frames[count++] = {code, offset,
                               layout.frame_is_entry != 0 ? field<uint8_t>(frame, layout.frame_is_entry) : 0};
        }
    }
    return count;
}

bool is_code(const Object* object) { return object != nullptr && type_of(object) == api.PyCode_Type; }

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

Role role_of_stack() {
    const Role role = role_of_caller();
    if (role != Role::ends_with_block) return role;
    switch (role_of_caller(1)) {
        case Role::acquires: return Role::takes_place;
        case Role::releases: return Role::gives_place;
        case Role::fails_future: return Role::has_failed_future;
        case Role::asks_outcome: return Role::has_asked_outcome;
        // A pool's result has an Event, and its `get` comes to that through a `wait` of its own.
        case Role::sets_event: return role_of_caller(2) == Role::sets_result ? Role::has_set_result : role;
        case Role::waits_for_signal:
            return role_of_caller(3) == Role::asks_outcome ? Role::has_asked_outcome : role;
        // Through add_done_callback.
        default: return role_of_caller(2) == Role::relays_future ? Role::has_relayed_future : role;
    }
}

[[gnu::noinline]] StackId join_afresh(Cache& cache, StackId native, uint64_t key) {
    const StackId python = read_stack(cache);
    if (python == StackId::none) return native;
    const StackId joined = shim::extend_stack(native, format::kWithPython, uint64_t(python),
                                              shim::growth_until(shim::kMostRoutineNodes));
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
    deallocate_code = deallocator_of(api.PyCode_Type);
    shim::commit(deallocator_of(api.PyCode_Type), forget_code);
    // release: pairs with capture_stack.
    shim::add_interpreted_frames.store(add_python_frames, std::memory_order_release);
}

bool runs_code(const void* state) {
    const Layout& layout = api.layout;
    if (api.is_finalizing() != 0) return false;
    const char* frame = field<const char*>(state, layout.thread_frame);
    while (frame != nullptr && is_the_evaluator_s(layout, frame))
        frame = field<const char*>(frame, layout.frame_previous);
    return frame != nullptr;
}

bool may_run_handlers(const shim::Thread& thread) {
    // It is also the thread that ends the interpreter, so its frames cannot go meanwhile.
    return thread.holds_gil || (api.variant.is_free_threaded() && thread.tid == shim::file_header().pid &&
                                is_reading_frames() && api.is_finalizing() == 0);
}

Role role_of_caller(unsigned levels_up) {
    Position frames[4];
    if (read_frames(frames, levels_up + 1) <= levels_up || !is_code(frames[levels_up].code))
        return Role::none;
    return function_of(frames[levels_up].code).role;
}

bool is_checking_ownership() {
    const char* frame = innermost_frame();
    if (frame == nullptr || is_the_evaluator_s(api.layout, frame)) return false;
    Object* code = untagged(frame, api.layout.frame_code);
    if (!is_code(code)) return false;
    if (code == ownership_check.load(kRelaxed)) return true;
    if (function_of(code).role != Role::checks_ownership) return false;
    ownership_check.store(code, kRelaxed);
    return true;
}

Role role_at(StackId stack) {
    return stack == latest.stack && stack != StackId::none ? latest.role : role_of_stack();
}

Object* local_of_caller(unsigned index, unsigned levels_up) {
    const Layout& layout = api.layout;
    unsigned level = 0;
    for (const char* frame = innermost_frame(); frame != nullptr;
         frame = field<const char*>(frame, layout.frame_previous)) {
        if (is_the_evaluator_s(layout, frame) || level++ != levels_up) continue;
        const Object* code = untagged(frame, layout.frame_code);
        if (!is_code(code) || index >= field<uint32_t>(code, layout.code_locals)) break;
        return untagged(frame, layout.frame_locals + index * sizeof(Object*));
    }
    return nullptr;
}

bool is_own_frame(const char* frame) {
    const char* own = innermost_frame();
    while (own != nullptr && own != frame) own = field<const char*>(own, api.layout.frame_previous);
    return own != nullptr;
}

uint64_t describe_frame(Object* code, int position) {
    const Function function = function_of(code);
    if (function.is_artificial || function.name.text == format::TextId::none) return 0;
    constexpr size_t kBytesData = 32;
    const auto* lines = field<const Object*>(code, api.layout.code_lines);
    const std::string_view table(
        reinterpret_cast<const char*>(lines) + api.variant.header_growth + kBytesData,
        member<size_t>(lines, kObjectSize));
    const int line =
        format::python_line(api.minor_version, table, field<int>(code, api.layout.code_first_line), position);
    return uint64_t(std::max(line, 0)) << 32 | uint32_t(function.name.text);
}

void before_freeing() {
    if (!is_reading_frames() || api.is_finalizing() == 0 || has_no_readers()) return;
    // The count can be stale, from a thread that a fork left behind. So this happens only once.
    static constinit std::atomic<bool> has_waited{};
    if (!has_waited.exchange(true)) shim::kernel::wait_briefly_for(has_no_readers);
}

bool before_unloading() {
    if (!is_reading_frames() || api.Py_IsInitialized() != 0 || is_suspended.exchange(true)) return false;
    shim::kernel::wait_briefly_for(has_no_readers);
    return true;
}

void after_unloading() {
    if (shim::kernel::word_equals(reinterpret_cast<uintptr_t>(&deallocator_of(api.PyCode_Type)),
                                  uint32_t(reinterpret_cast<uintptr_t>(forget_code)))) {
        return is_suspended.store(false);
    }
    gil::state.store(nullptr);
    api.module = {};
}

}  // namespace gputrace::interposers::python
