// The calling thread's Python frames. Inside a hook it can read them without the GIL: nothing advances them,
// and they keep their code objects alive. No reference count is touched.
#pragma once

#include <atomic>
#include <cstdint>

#include "interposers/python/interpreter.h"
#include "shim/call.h"

namespace gputrace::interposers::python {

// One Python frame, as far as its stack node depends on it.
struct Position {
    Object* code;
    int32_t offset;
    int32_t is_entry;
    bool operator==(const Position&) const = default;
};

inline constinit std::atomic<bool> layout_has_fitted{};
inline constinit std::atomic<bool> layout_is_wrong{};

[[gnu::always_inline]] inline const char* innermost_frame() {
    constexpr auto kRelaxed = std::memory_order_relaxed;
    const void* state = api.own_state();
    if (state == nullptr || layout_is_wrong.load(kRelaxed) || shim::is_unwinding.load(kRelaxed))
        return nullptr;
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

inline bool is_the_evaluator_s(const Layout& layout, const char* frame) {
    constexpr uint8_t kOwnedByEvaluator = 3;
    return layout.frame_owner != 0 && field<uint8_t>(frame, layout.frame_owner) >= kOwnedByEvaluator;
}

// From 3.14 the low bits of a frame's references are tags.
inline Object* untagged(const char* frame, size_t offset) {
    return reinterpret_cast<Object*>(field<uintptr_t>(frame, offset) & ~uintptr_t{3});
}

inline bool is_code(const Object* object) { return object != nullptr && type_of(object) == api.PyCode_Type; }

// Fills `frames`, innermost first. Returns how many there are, or one more than fit.
unsigned read_frames(Position* frames, unsigned most);

// Whether this state of the calling thread's has frames, and the interpreter is not about to free them. From
// 3.13.
bool runs_code(const void* state);

// A local variable of the function that called the innermost one, or of one further out; or null. Only with
// the GIL.
Object* local_of_caller(unsigned index, unsigned levels_up = 1);

// Whether it is on the calling thread's stack.
bool is_own_frame(const char* frame);

}  // namespace gputrace::interposers::python
