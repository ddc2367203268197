// Exceptions that end a thread or a process, or make a queue drop an item. The main thread's goes to
// sys.excepthook. threading and multiprocessing fetch theirs with sys.exc_info or sys.exception, whichever
// hook they then call.
#include "interposers/hook.h"
#include "interposers/python/frames.h"
#include "shim/faults/crash.h"
#include "shim/faults/headroom.h"
#include "shim/file/mapped_table.h"
#include "shim/stacks/stack_tree.h"
#include "shim/system/kernel.h"

namespace gputrace::interposers::python {
namespace {

Method::Function real_excepthook;
Method::Function real_exc_info;
Method::Function real_exception;
Method::Function real_exit;
// A queue's feeder records only its first, or it could fill the table.
[[gnu::tls_model("initial-exec")]] constinit thread_local bool has_dropped_item = false;

constexpr ptrdiff_t kHead = 500;  // characters
constexpr ptrdiff_t kTail = 3500;
using Message = shim::FixedString<4 * (kHead + kTail) + 16>;

struct Description {
    Message message;
    struct {
        Object* code;
        int position;
    } frames[256];  // outermost first
    unsigned depth;
};

bool has_type_flag(const Object* object, unsigned bit) {
    constexpr size_t kTypeFlags = 168;
    return (field<unsigned long>(type_of(object), kTypeFlags) & 1UL << bit) != 0;
}

bool is_string(const Object* object) { return has_type_flag(object, 28); }
bool is_exception(const Object* object) { return has_type_flag(object, 30); }

// A long message is often another process's traceback, whose end matters most.
void append_both_ends(Message& message, const Characters& characters) {
    const bool is_long = characters.count > kHead + kTail;
    characters.append_to(message, 0, is_long ? kHead : characters.count);
    if (is_long)
        characters.append_to(message << format::kOmission, characters.count - kTail, characters.count);
}

// Its strings and integers, and those of an exception that it wraps. str(), or even asking for `args`, could
// run the program's own code.
void read_message(Object* exception, Message& message, bool may_wrap = true) {
    constexpr size_t kArguments = 24;
    auto* arguments = field<Object*>(exception, kArguments);
    if (arguments == nullptr || type_of(arguments) != api.PyTuple_Type) return;
    for (ptrdiff_t i = 0; i < api.PyTuple_Size(arguments); ++i) {
        Object* argument = api.PyTuple_GetItem(arguments, i);
        const char* separator = message.view().empty() ? "" : ", ";
        if (is_string(argument)) append_both_ends(message << separator, Characters(argument));
        if (may_wrap && is_exception(argument)) read_message(argument, message, false);
        if (type_of(argument) != api.PyLong_Type) continue;
        const long value = api.PyLong_AsLong(argument);
        if (value == -1) api.PyErr_Clear();
        (message << separator << (value < 0 ? "-" : "")).number(value < 0 ? -uint64_t(value) : value);
    }
}

// multiprocessing's pools, executors and joblib raise a worker's exception again, with its traceback as the
// cause.
void read_remote_traceback(Object* exception, Message& message) {
    auto* cause = field<Object*>(exception, api.minor_version >= 11 ? 56 : 48);
    if (cause != nullptr && is_exception(cause) &&
        std::string_view(field<const char*>(type_of(cause), kTypeName)).ends_with("RemoteTraceback"))
        read_message(cause, message << "\n", false);
}

// The exception keeps its traceback, and that the code objects, alive.
void read_traceback(Object* exception, Description& description) {
    constexpr size_t kNext = 16;
    constexpr size_t kFrame = 24;
    constexpr size_t kPosition = 32;
    const Reference traceback(api.PyException_GetTraceback(exception));
    size_t length = 0;
    for (Object* entry = traceback.get(); entry != nullptr; entry = field<Object*>(entry, kNext)) ++length;
    for (Object* entry = traceback.get(); entry != nullptr; entry = field<Object*>(entry, kNext)) {
        if (length-- > std::size(description.frames)) continue;
        const Reference code(api.PyFrame_GetCode(field<Object*>(entry, kFrame)));
        description.frames[description.depth++] = {code.get(), field<int>(entry, kPosition)};
    }
}

void record_exception(Object* exception) {
    // It may be a MemoryError.
    const shim::Headroom headroom;
    const shim::kernel::Scratch<Description> description;
    if (!description || !is_exception(exception)) return;
    const std::string_view type = field<const char*>(type_of(exception), kTypeName);
    if (type == "SystemExit") return;
    read_message(exception, description->message);
    read_remote_traceback(exception, description->message);
    read_traceback(exception, *description);

    shim::Thread* thread = shim::enter_recorder(GPUTRACE_THIS_FRAME);
    if (thread == nullptr) return;
    if (const auto stored = shim::append_record<format::ExceptionRecord>(format::Table::exceptions, 1024)) {
        format::StackId stack = format::StackId::none;
        for (const auto& frame : std::span(description->frames, description->depth)) {
            if (const uint64_t node = describe_frame(frame.code, frame.position))
                stack = shim::extend_stack(stack, format::kPythonFrame, node);
        }
        *stored.record = {format::TextId::none, shim::store_text(description->message.view()), stack,
                          thread->tid, shim::now()};
        shim::commit(stored->type, shim::store_text(type));
    } else {
        shim::count_loss(format::Loss::exceptions);
    }
    leave_recorder(*thread);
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

// By the time that a worker ends of this, its frames have gone, and nothing prints them.
Object* leave(Object* self, void* a, void* b, void* c) {
    static constinit shim::CallName name{"sys.exit", shim::Part::processes};
    if (Call call(name); call) {
        call.stamp();
        call.finish(0, {0, false});
    }
    return real_exit(self, a, b, c);
}

// Its arguments come as an array and a count.
Object* excepthook(Object* self, void* arguments, void* count, void* c) {
    if (address_of(count) == 3) record_exception(static_cast<Object**>(arguments)[1]);
    return real_excepthook(self, arguments, count, c);
}

}  // namespace

bool hook_exceptions(std::span<Method> table) {
    constexpr int kTakesArray = 0x80;
    for (const Method& method : table) {
        if (std::strcmp(method.name, "excepthook") == 0 && method.flags == kTakesArray)
            real_excepthook = replace(table, "excepthook", excepthook);
    }
    if (real_excepthook == nullptr) return false;
    real_exc_info = replace(table, "exc_info", exc_info);
    real_exception = replace(table, "exception", exception);
    real_exit = replace(table, "exit", leave);
    return true;
}

}  // namespace gputrace::interposers::python

bool gputrace::shim::is_interpreter_finalizing() {
    using interposers::python::api;
    // The module is forgotten if the interpreter is unloaded.
    return api.module.begin != 0 && api.is_finalizing() != 0;
}
