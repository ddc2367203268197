#include "interposers/python/exits.h"

#include <utility>

#include "interposers/python/arguments.h"
#include "interposers/python/description.h"
#include "interposers/python/exceptions.h"
#include "interposers/python/functions.h"
#include "shim/file/trace_file.h"

namespace gputrace::interposers::python {
namespace {

Method::Function real_exit;
Method::Function real_abrupt_exit;
int abrupt_exit_flags;
Initializer real_initializer;
// The main thread has called sys.exit, whose SystemExit is yet to be made. Up to 3.11 that happens only in
// the frame that catches it.
bool is_exception_due;

// As sys.exit takes it: none, a number, or a message.
int32_t status_of(Object* code) {
    if (code == nullptr || type_name_of(code) == "NoneType") return 0;
    if (!is_integer(code)) return 1;
    const long status = api.PyLong_AsLong(code);
    if (status == -1) api.PyErr_Clear();
    return int32_t(status & 0xff);
}

// False unless this is the main thread, and it is recorded.
GPUTRACE_INLINE bool note_exit(shim::CallName& name, int32_t status) {
    Call call(name);
    if (!call) return false;
    call.stamp();
    call.finish(0, {0, false});
    format::FileHeader& header = shim::file_header();
    if (call.thread().tid != header.pid) return false;
    if (header.python_exit == format::StackId::none || header.python_exit_status != status ||
        role_of_caller() != Role::repeats_exit) {
        shim::withdraw(header.python_exit);
        header.python_exit_status = status;
        shim::commit(header.python_exit, call.stack());
    }
    return true;
}

Object* leave(Object* self, void* arguments, void* count, void* c) {
    static constinit shim::CallName name{"sys.exit", shim::Part::processes};
    Object* code = count != nullptr ? *static_cast<Object**>(arguments) : nullptr;
    const int32_t status = status_of(code);
    const bool is_main = note_exit(name, status);
    look_for_last_exception();
    if (is_main) {
        note_exception_behind_exit(status);
        is_exception_due = address_of(count) <= 1 && (code == nullptr || !is_exception(code));
    }
    Object* result = real_exit(self, arguments, count, c);
    if (is_main && api.minor_version >= 12) is_exception_due = false;
    return result;
}

bool is_handling_an_exit() {
    const Reference handled = handled_exception();
    return handled.get() != nullptr && type_name_of(handled.get()) == "SystemExit";
}

// For `raise SystemExit`, and the built-in exit and quit. One that is made while another is handled only
// passes that on.
int initialize(Object* self, Object* arguments, Object* keywords) {
    static constinit shim::CallName name{"SystemExit", shim::Part::processes};
    if (is_main_thread() && !std::exchange(is_exception_due, false) && !is_handling_an_exit()) {
        const int32_t status = exit_status_of(arguments);
        if (note_exit(name, status)) note_exception_behind_exit(status);
    }
    return real_initializer(self, arguments, keywords);
}

// Every forked worker of multiprocessing ends so too, and is spared the walk of a new stack.
bool is_usual_end_of_worker() {
    shim::Thread* thread = shim::enter_recorder(GPUTRACE_THIS_FRAME);
    if (thread == nullptr) return true;
    const bool is_usual = role_of_caller() == Role::ends_worker;
    leave_recorder(*thread);
    return is_usual;
}

// The hook of libc's _exit keeps a stack only for a failure.
Object* leave_abruptly(Object* self, void* a, void* b, void* c) {
    static constinit shim::CallName name{"os._exit", shim::Part::processes};
    const Arguments arguments{self, a, b, c};
    Object* status = arguments.find(abrupt_exit_flags, 0, "status");
    if (status != nullptr && is_integer(status) && status_of(status) == 0 && is_main_thread() &&
        !is_usual_end_of_worker())
        note_exit(name, 0);
    return arguments.pass_to(real_abrupt_exit);
}

}  // namespace

int32_t exit_status_of(Object* arguments) {
    const ptrdiff_t count = member<ptrdiff_t>(arguments, kObjectSize);
    return count > 1 ? 1 : status_of(count == 1 ? api.PyTuple_GetItem(arguments, 0) : nullptr);
}

bool hook_exit(std::span<Method> table) {
    if (flags_of(table, "exit") != Method::kTakesArray) return false;
    real_exit = replace(table, "exit", leave);
    real_initializer = initializer_of(*api.PyExc_SystemExit);
    if (real_initializer != nullptr) initializer_of(*api.PyExc_SystemExit) = initialize;
    return true;
}

bool hook_abrupt_exit(std::span<Method> table) {
    abrupt_exit_flags = flags_of(table, "_exit");
    if ((abrupt_exit_flags & Method::kTakesArray) == 0) return false;
    real_abrupt_exit = replace(table, "_exit", leave_abruptly);
    return true;
}

}  // namespace gputrace::interposers::python
