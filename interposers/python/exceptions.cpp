// Exceptions that end a thread or a process, or make a queue drop an item. The main thread's goes to
// sys.excepthook. threading and multiprocessing fetch theirs with sys.exc_info or sys.exception, whichever
// hook they then call.
#include "interposers/python/exceptions.h"

#include "interposers/hook.h"
#include "interposers/python/description.h"
#include "interposers/python/exits.h"
#include "interposers/python/functions.h"
#include "interposers/python/futures.h"
#include "shim/exceptions.h"
#include "shim/faults/crash.h"
#include "shim/faults/headroom.h"
#include "shim/file/trace_file.h"
#include "shim/kept_exceptions.h"
#include "shim/stacks/crowding.h"
#include "shim/system/kernel.h"

namespace gputrace::interposers::python {
namespace {

Method::Function real_excepthook;
Method::Function real_exc_info;
Method::Function real_exception;
bool has_seen_last_exception;  // the main thread's
// A queue's feeder records only its first, or it could fill the table.
[[gnu::tls_model("initial-exec")]] constinit thread_local bool has_dropped_item = false;

void record_one(Object* exception, char mark = 0) {
    // It may be a MemoryError.
    const shim::Headroom headroom;
    const shim::kernel::Scratch<Description> description;
    if (!description) return;
    description->read(exception);
    shim::FixedString<128> marked;
    marked << std::string_view(&mark, 1) << type_name_of(exception);
    const std::string_view type = mark != 0 ? marked.view() : type_name_of(exception);

    if (shim::Thread* thread = shim::enter_recorder(GPUTRACE_THIS_FRAME)) {
        const shim::Unrationed unrationed;
        shim::note_exception(*thread, description->store_stack(), type, description->message());
        leave_recorder(*thread);
    }
    description->clear();
}

// It ends only the thread that calls it, and prints nothing. With a status of 0, that is what was meant.
bool is_failing_exit_of_thread(Object* exit) {
    const Reference arguments = arguments_of(exit);
    return !is_main_thread() && arguments.is_a(api.PyTuple_Type) && exit_status_of(arguments.get()) != 0;
}

void record_exception(Object* exception) {
    if (!is_exception(exception) ||
        (type_name_of(exception) == "SystemExit" && !is_failing_exit_of_thread(exception)))
        return;
    if (const Reference interrupt = interrupt_behind(exception); interrupt.get() != nullptr) {
        record_one(interrupt.get());
    } else if (const Reference cause = first_cause_of(exception); cause.get() != exception) {
        record_one(cause.get(), format::kCauseMark);
    } else if (const Reference context = context_of(exception); context.get() != nullptr) {
        record_one(first_cause_of(context.get()).get(), format::kContextMark);
    }
    record_one(exception);
}

bool is_being_reported() {
    shim::Thread* thread = shim::enter_recorder(GPUTRACE_THIS_FRAME);
    if (thread == nullptr) return false;
    const Role role = role_of_caller();
    const Role outer = role == Role::prints_exception ? role_of_caller(1) : Role::none;
    const bool is_reported = role == Role::reports_thread_failure || outer == Role::starts_process ||
                             (outer == Role::drops_item && !std::exchange(has_dropped_item, true));
    leave_recorder(*thread);
    return is_reported;
}

Object* exc_info(Object* self, void* a, void* b, void* c) {
    Object* triple = real_exc_info(self, a, b, c);
    if (triple != nullptr && is_being_reported()) record_exception(api.PyTuple_GetItem(triple, 1));
    return triple;
}

Object* exception(Object* self, void* a, void* b, void* c) {
    Object* value = real_exception(self, a, b, c);
    if (value != nullptr && is_being_reported()) record_exception(value);
    return value;
}

// Its arguments come as an array and a count.
Object* excepthook(Object* self, void* arguments, void* count, void* c) {
    if (is_main_thread()) has_seen_last_exception = true;
    if (address_of(count) == 3) record_exception(static_cast<Object**>(arguments)[1]);
    return real_excepthook(self, arguments, count, c);
}

}  // namespace

bool is_main_thread() {
    return shim::current_thread != nullptr && shim::current_thread->tid == shim::file_header().pid;
}

Reference handled_exception() {
    const Reference triple(real_exc_info != nullptr ? real_exc_info(nullptr, nullptr, nullptr, nullptr)
                                                    : nullptr);
    return Reference::to(triple.is_a(api.PyTuple_Type) ? api.PyTuple_GetItem(triple.get(), 1) : nullptr);
}

void note_exception_behind_exit(int32_t status) {
    shim::forget_kept_exception(format::kHandledAtExit);
    if (status != 1) return;
    const Reference handled = handled_exception();
    const shim::Unrationed unrationed;
    keep_exception(format::kHandledAtExit, handled.get());
}

void look_for_last_exception() {
    if (!is_main_thread() || has_seen_last_exception || api.is_finalizing() != 0) return;
    const Reference last = variable_of(module_named("sys").get(), "last_value");
    if (last.get() == nullptr || !is_exception(last.get()) || !has_left_all_frames(last.get())) return;
    has_seen_last_exception = true;
    record_exception(last.get());
}

bool hook_exceptions(std::span<Method> table) {
    if (flags_of(table, "excepthook") != Method::kTakesArray) return false;
    real_excepthook = replace(table, "excepthook", excepthook);
    real_exc_info = replace(table, "exc_info", exc_info);
    real_exception = replace(table, "exception", exception);
    return true;
}

}  // namespace gputrace::interposers::python

bool gputrace::shim::is_interpreter_finalizing() {
    using interposers::python::api;
    // The module is forgotten if the interpreter is unloaded.
    return api.module.begin != 0 && api.is_finalizing() != 0;
}
