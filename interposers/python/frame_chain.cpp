#include "interposers/python/frame_chain.h"

namespace gputrace::interposers::python {
namespace {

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

}  // namespace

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

bool runs_code(const void* state) {
    const Layout& layout = api.layout;
    if (api.is_finalizing() != 0) return false;
    const char* frame = field<const char*>(state, layout.thread_frame);
    while (frame != nullptr && is_the_evaluator_s(layout, frame))
        frame = field<const char*>(frame, layout.frame_previous);
    return frame != nullptr;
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

}  // namespace gputrace::interposers::python
