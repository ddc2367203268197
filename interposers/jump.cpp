// A signal handler can leave a blocked call by longjmp. The thread must not go on record as waiting.
#include <csetjmp>

#include "interposers/hook.h"
#include "shim/faults/signals.h"

namespace gputrace::interposers {
namespace {

// Where it lands is not known, so a jump that stays inside the handler hides a wait. That can only lose
// a finding.
template <class Function>
void jump(Hook<Function>& hook, __jmp_buf_tag* target, int value) {
    if (shim::Thread* thread = shim::current_thread;
        thread != nullptr && thread->wait_count != 0 && shim::is_recording()) {
        shim::commit(thread->record->wait_count, thread->wait_count = 0);
        thread->holds.clear_in_flight();
    }
    shim::note_jump_from_handler();
    hook(target, value);
}

}  // namespace

// clang-format off
GPUTRACE_HOOK(locks, longjmp, (__jmp_buf_tag* target, int value), jump(hook, target, value))
GPUTRACE_HOOK(locks, _longjmp, (__jmp_buf_tag* target, int value), jump(hook, target, value))
GPUTRACE_HOOK(locks, siglongjmp, (__jmp_buf_tag* target, int value), jump(hook, target, value))
GPUTRACE_HOOK_AS(locks, void, __longjmp_chk, "__longjmp_chk", (__jmp_buf_tag* target, int value), jump(hook, target, value))
// clang-format on

}  // namespace gputrace::interposers
