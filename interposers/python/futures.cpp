#include "interposers/python/futures.h"

#include "interposers/python/description.h"
#include "interposers/python/frame_chain.h"
#include "shim/call.h"
#include "shim/kept_exceptions.h"
#include "shim/system/kernel.h"

namespace gputrace::interposers::python {
namespace {

// From set_exception(self, exception), or a pool's _set(self, ...). A map's result keeps its first failure,
// and is set by whichever chunk comes last.
Reference stored_exception(Role role) {
    if (role == Role::has_failed_future) return Reference::to(local_of_caller(1));
    Object* result = local_of_caller(0, 2);
    return variable_of(result, "_success").get() != api._Py_TrueStruct ? variable_of(result, "_value")
                                                                       : Reference(nullptr);
}

void keep_through(Description& description, format::LockId future, Object* exception) {
    // A traceback grows each time that its exception is raised again. This is just over the recursion limit.
    constexpr size_t kMostEntries = 1024;
    description.read(exception, kMostEntries);
    if (shim::Thread* thread = shim::enter_recorder(GPUTRACE_THIS_FRAME)) {
        shim::note_kept_exception(future, thread->tid, description.store_stack(), type_name_of(exception),
                                  description.message());
        leave_recorder(*thread);
    }
    description.clear();
}

}  // namespace

void note_use_of_future(format::LockId future, Role role) {
    if (role == Role::has_asked_outcome || role == Role::has_relayed_future)
        return shim::forget_kept_exception(future);
    // That build has no lock for an exception's parts, which another future's waiter may be replacing.
    if (api.variant.is_free_threaded() && api.minor_version == 13) return;
    keep_exception(future, stored_exception(role).get());
}

void keep_exception(format::LockId future, Object* exception) {
    if (exception == nullptr || !is_exception(exception)) return;
    // Tasks can fail at any rate, so this maps nothing unless two fail at once.
    static constinit Description usual{};
    static constinit std::atomic<bool> is_in_use{};
    if (!is_in_use.exchange(true)) {
        keep_through(usual, future, exception);
        is_in_use.store(false);
    } else if (const shim::kernel::Scratch<Description> spare; spare) {
        keep_through(*spare, future, exception);
    }
}

}  // namespace gputrace::interposers::python
