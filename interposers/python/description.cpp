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
    return (member<unsigned long>(type_of(object), kTypeFlags) & 1UL << bit) != 0;
}

// Another thread may raise the same exception meanwhile, so each part of it gets a reference.
Reference if_exception(Object* object) {
    Reference reference(object);
    return object != nullptr && is_exception(object) ? std::move(reference) : Reference(nullptr);
}

Reference cause_of(Object* exception) { return if_exception(api.PyException_GetCause(exception)); }

bool is_string(const Object* object) { return has_type_flag(object, 28); }

bool is_remote_traceback(const Object* exception) {
    return type_name_of(exception).ends_with("RemoteTraceback");
}

// A group's arguments are a message and a list. Or null.
Reference first_member_of(Object* exception) {
    const Reference arguments = arguments_of(exception);
    if (!type_name_of(exception).ends_with("ExceptionGroup") || !arguments.is_a(api.PyTuple_Type) ||
        api.PyTuple_Size(arguments.get()) != 2)
        return Reference(nullptr);
    const Reference first(api.PyList_GetSlice(api.PyTuple_GetItem(arguments.get(), 1), 0, 1));
    return Reference::to(first.get() != nullptr ? api.PyList_GetItem(first.get(), 0) : nullptr);
}

}  // namespace

Reference arguments_of(Object* exception) {
    return api.arguments_of != nullptr ? Reference(api.arguments_of(exception))
                                       : Reference::to(member<Object*>(exception, kArguments));
}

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
    const Reference arguments = arguments_of(exception);
    if (!arguments.is_a(api.PyTuple_Type)) return;
    for (ptrdiff_t i = 0; i < api.PyTuple_Size(arguments.get()); ++i) {
        Object* argument = api.PyTuple_GetItem(arguments.get(), i);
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
    while (type != nullptr && type != *api.PyExc_OSError) type = member<const Object*>(type, kTypeBase);
    if (type == nullptr) return;
    const auto* name = field<const Object*>(
        exception, member<size_t>(member<const Object*>(type, kTypeBase), kTypeSize) + 16);
    if (name == nullptr || !is_string(name)) return;
    message_ << ": ";
    append_both_ends(Characters(name));
}

// multiprocessing's pools, executors and joblib raise a worker's exception again, with its traceback as the
// cause.
void Description::read_remote_traceback(Object* exception) {
    const Reference cause = cause_of(exception);
    if (cause.get() == nullptr || !is_remote_traceback(cause.get())) return;
    message_ << "\n";
    read_message(cause.get(), false);
}

Reference first_cause_of(Object* exception) {
    Reference first = Reference::to(exception);
    for (int i = 0; i < kLongestChain; ++i) {
        Reference cause = first_member_of(first.get());
        if (cause.get() == nullptr) cause = cause_of(first.get());
        if (cause.get() == nullptr || !is_exception(cause.get()) || is_remote_traceback(cause.get())) break;
        first = std::move(cause);
    }
    return first;
}

Reference context_of(Object* exception) { return if_exception(api.PyException_GetContext(exception)); }

Reference interrupt_behind(Object* exception) {
    if (type_name_of(exception) == "KeyboardInterrupt") return Reference(nullptr);
    Reference context = context_of(exception);
    for (int i = 0; i < kLongestChain && context.get() != nullptr; ++i) {
        if (type_name_of(context.get()) == "KeyboardInterrupt") return context;
        context = context_of(context.get());
    }
    return Reference(nullptr);
}

bool has_left_all_frames(Object* exception) {
    const Reference traceback(api.PyException_GetTraceback(exception));
    if (traceback.get() == nullptr) return false;
    auto* frame = member<Object*>(traceback.get(), kFrame);
    // A generator or a coroutine, such as the one that runs IPython's cells, forgets its caller as it ends.
    constexpr long kCanSuspend = 0x20 | 0x80 | 0x200;
    const Reference flags = attribute(Reference(api.PyFrame_GetCode(frame)).get(), "co_flags");
    if (!flags.is_a(api.PyLong_Type) || (api.PyLong_AsLong(flags.get()) & kCanSuspend) != 0) return false;
    const Reference caller = attribute(frame, "f_back");
    return caller.get() != nullptr && type_name_of(caller.get()) == "NoneType";
}

// It keeps the code objects alive.
void Description::read_traceback(Object* traceback, size_t most_entries) {
    size_t length = 0;
    for (Object* entry = traceback; entry != nullptr; entry = member<Object*>(entry, kNext)) {
        if (++length > most_entries) return;
    }
    for (Object* entry = traceback; entry != nullptr; entry = member<Object*>(entry, kNext)) {
        if (length-- > std::size(frames_)) continue;
        const Reference code(api.PyFrame_GetCode(member<Object*>(entry, kFrame)));
        frames_[depth_++] = {code.get(), member<int>(entry, kPosition)};
    }
}

Reference Description::read(Object* exception, size_t most_entries) {
    message_.clear();
    depth_ = 0;
    read_message(exception, true);
    read_file_name(exception);
    read_remote_traceback(exception);
    Reference traceback(api.PyException_GetTraceback(exception));
    read_traceback(traceback.get(), most_entries);
    return traceback;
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
