#include "interposers/python/description.h"

#include "interposers/python/frames.h"
#include "shim/format/records.h"
#include "shim/stacks/stack_tree.h"

namespace gputrace::interposers::python {
namespace {

// Offsets in an entry of a traceback.
constexpr size_t kNext = 16;
constexpr size_t kFrame = 24;
constexpr size_t kPosition = 32;

constexpr size_t kArguments = 24;  // of an exception
constexpr int kLongestChain = 8;

bool has_type_flag(const Object* object, unsigned bit) {
    constexpr size_t kTypeFlags = 168;
    return (field<unsigned long>(type_of(object), kTypeFlags) & 1UL << bit) != 0;
}

// Of an exception's __context__, which its __cause__ follows.
size_t context_offset() { return api.minor_version >= 11 ? 48 : 40; }

Object* cause_field_of(Object* exception) { return field<Object*>(exception, context_offset() + 8); }

bool is_string(const Object* object) { return has_type_flag(object, 28); }

bool is_remote_traceback(const Object* exception) {
    return type_name_of(exception).ends_with("RemoteTraceback");
}

// A group's arguments are a message and a list. Or null.
Object* first_member_of(Object* exception) {
    auto* arguments = field<Object*>(exception, kArguments);
    if (!type_name_of(exception).ends_with("ExceptionGroup") || arguments == nullptr ||
        type_of(arguments) != api.PyTuple_Type || api.PyTuple_Size(arguments) != 2)
        return nullptr;
    constexpr size_t kLength = 16;
    constexpr size_t kItems = 24;
    const Object* members = api.PyTuple_GetItem(arguments, 1);
    return has_type_flag(members, 25) && field<ptrdiff_t>(members, kLength) > 0
               ? *field<Object**>(members, kItems)
               : nullptr;
}

}  // namespace

bool is_integer(const Object* object) { return has_type_flag(object, 24); }
bool is_exception(const Object* object) { return has_type_flag(object, 30); }

// A long message is often another process's traceback, whose end matters most.
void Description::append_both_ends(const Characters& characters) {
    const bool is_long = characters.count > kHead + kTail;
    characters.append_to(message_, 0, is_long ? kHead : characters.count);
    if (is_long)
        characters.append_to(message_ << format::kOmission, characters.count - kTail, characters.count);
}

// Its strings and integers, and those of an exception that it wraps. str(), or even asking for `args`, could
// run the program's own code.
void Description::read_message(Object* exception, bool may_wrap) {
    auto* arguments = field<Object*>(exception, kArguments);
    if (arguments == nullptr || type_of(arguments) != api.PyTuple_Type) return;
    for (ptrdiff_t i = 0; i < api.PyTuple_Size(arguments); ++i) {
        Object* argument = api.PyTuple_GetItem(arguments, i);
        const char* separator = message().empty() ? "" : ", ";
        if (is_string(argument)) {
            message_ << separator;
            append_both_ends(Characters(argument));
        }
        if (may_wrap && is_exception(argument)) read_message(argument, false);
        if (type_of(argument) != api.PyLong_Type) continue;
        const long value = api.PyLong_AsLong(argument);
        if (value == -1) api.PyErr_Clear();
        (message_ << separator << (value < 0 ? "-" : "")).number(value < 0 ? -uint64_t(value) : value);
    }
}

// An OSError has it apart from its arguments, after an Exception's fields, the number and its meaning.
void Description::read_file_name(Object* exception) {
    constexpr size_t kTypeSize = 32;
    const Object* type = type_of(exception);
    while (type != nullptr && type != *api.PyExc_OSError) type = field<const Object*>(type, kTypeBase);
    if (type == nullptr) return;
    const auto* name =
        field<const Object*>(exception, field<size_t>(field<const Object*>(type, kTypeBase), kTypeSize) + 16);
    if (name == nullptr || !is_string(name)) return;
    message_ << ": ";
    append_both_ends(Characters(name));
}

// multiprocessing's pools, executors and joblib raise a worker's exception again, with its traceback as the
// cause.
void Description::read_remote_traceback(Object* exception) {
    Object* cause = cause_field_of(exception);
    if (cause == nullptr || !is_exception(cause) || !is_remote_traceback(cause)) return;
    message_ << "\n";
    read_message(cause, false);
}

Object* first_cause_of(Object* exception) {
    for (int i = 0; i < kLongestChain; ++i) {
        Object* cause = first_member_of(exception);
        if (cause == nullptr) cause = cause_field_of(exception);
        if (cause == nullptr || !is_exception(cause) || is_remote_traceback(cause)) break;
        exception = cause;
    }
    return exception;
}

Object* context_of(Object* exception) {
    auto* context = field<Object*>(exception, context_offset());
    return context != nullptr && is_exception(context) ? context : nullptr;
}

Object* interrupt_behind(Object* exception) {
    for (int i = 0; i < kLongestChain && type_name_of(exception) != "KeyboardInterrupt"; ++i) {
        if ((exception = context_of(exception)) == nullptr) break;
        if (type_name_of(exception) == "KeyboardInterrupt") return exception;
    }
    return nullptr;
}

bool has_left_all_frames(Object* exception) {
    const Reference traceback(api.PyException_GetTraceback(exception));
    if (traceback.get() == nullptr) return false;
    auto* frame = field<Object*>(traceback.get(), kFrame);
    // A generator or a coroutine, such as the one that runs IPython's cells, forgets its caller as it ends.
    constexpr long kCanSuspend = 0x20 | 0x80 | 0x200;
    const Reference flags = attribute(Reference(api.PyFrame_GetCode(frame)).get(), "co_flags");
    if (!flags.is_a(api.PyLong_Type) || (api.PyLong_AsLong(flags.get()) & kCanSuspend) != 0) return false;
    const Reference caller = attribute(frame, "f_back");
    return caller.get() != nullptr && type_name_of(caller.get()) == "NoneType";
}

// The exception keeps its traceback, and that the code objects, alive.
void Description::read_traceback(Object* exception, size_t most_entries) {
    const Reference traceback(api.PyException_GetTraceback(exception));
    size_t length = 0;
    for (Object* entry = traceback.get(); entry != nullptr; entry = field<Object*>(entry, kNext)) {
        if (++length > most_entries) return;
    }
    for (Object* entry = traceback.get(); entry != nullptr; entry = field<Object*>(entry, kNext)) {
        if (length-- > std::size(frames_)) continue;
        const Reference code(api.PyFrame_GetCode(field<Object*>(entry, kFrame)));
        frames_[depth_++] = {code.get(), field<int>(entry, kPosition)};
    }
}

void Description::read(Object* exception, size_t most_entries) {
    message_.clear();
    depth_ = 0;
    read_message(exception, true);
    read_file_name(exception);
    read_remote_traceback(exception);
    read_traceback(exception, most_entries);
}

format::StackId Description::store_stack() const {
    format::StackId stack = format::StackId::none;
    for (const auto& frame : std::span(frames_, depth_)) {
        if (const uint64_t node = describe_frame(frame.code, frame.position))
            stack = shim::extend_stack(stack, format::kPythonFrame, node);
    }
    return stack;
}

}  // namespace gputrace::interposers::python
