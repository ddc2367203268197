#include "interposers/python/functions.h"

#include "interposers/python/frame_chain.h"
#include "interposers/python/frames.h"
#include "interposers/python/names.h"
#include "shim/containers/handle_map.h"
#include "shim/format/python_lines.h"
#include "shim/stacks/crowding.h"

namespace gputrace::interposers::python {
namespace {

constexpr auto kRelaxed = std::memory_order_relaxed;

struct Function {
    StoredName name;
    Role role;
    bool is_artificial;
};

constinit shim::HandleMap<Function, 1 << 20> functions{};  // by code object, until that is freed
Deallocator deallocate_code;
// The latest code object with Role::checks_ownership, until that is freed. Relaxed, as code_epoch.
constinit std::atomic<Object*> ownership_check{};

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

}  // namespace

void watch_code_objects() {
    deallocate_code = deallocator_of(api.PyCode_Type);
    shim::commit(deallocator_of(api.PyCode_Type), forget_code);
}

bool are_code_objects_watched() {
    return shim::kernel::word_equals(reinterpret_cast<uintptr_t>(&deallocator_of(api.PyCode_Type)),
                                     uint32_t(reinterpret_cast<uintptr_t>(forget_code)));
}

uint64_t describe_frame(Object* code, int position) {
    const Function function = function_of(code);
    if (function.is_artificial || function.name.text == format::TextId::none) return 0;
    const std::string_view table = bytes_of(field<const Object*>(code, api.layout.code_lines));
    const int line =
        format::python_line(api.minor_version, table, field<int>(code, api.layout.code_first_line), position);
    return uint64_t(std::max(line, 0)) << 32 | uint32_t(function.name.text);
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

}  // namespace gputrace::interposers::python
