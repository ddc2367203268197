#include "interposers/python/description.h"

#include <algorithm>

#include "interposers/hook.h"
#include "interposers/python/frame_chain.h"
#include "interposers/python/functions.h"
#include "shim/format/records.h"
#include "shim/stacks/crowding.h"

namespace gputrace::interposers::python {
namespace {

// Offsets in an entry of a traceback.
constexpr size_t kNext = 16;
constexpr size_t kFrame = 24;
constexpr size_t kPosition = 32;

constexpr size_t kArguments = 24;  // of an exception
constexpr size_t kTypeSize = 32;
constexpr int kLongestChain = 8;

bool has_type_flag(const Object* object, unsigned bit) {
    constexpr size_t kTypeFlags = 168;
    return (member<unsigned long>(type_of(object), kTypeFlags) & 1UL << bit) != 0;
}

// Or null. This runs no code of a subclass's, and copes with another thread that replaces the part.
Reference part_at(Object* object, size_t offset) {
    constexpr int kObjectOrError = 16;
    const struct {
        const char* name;
        int type;
        size_t offset;
        int flags;
        const char* description;
    } definition{"", kObjectOrError, offset, 0, nullptr};
    return Reference(field<Object*>(object, offset) != nullptr ? api.PyMember_GetOne(object, &definition)
                                                               : nullptr);
}

// An exception can have None there, as well as nothing.
Reference if_traceback(Reference entry) {
    return entry.is_a(api.PyTraceBack_Type) ? std::move(entry) : Reference(nullptr);
}

Reference traceback_of(Object* exception) {
    return if_traceback(Reference(api.PyException_GetTraceback(exception)));
}

Reference next_of(Object* entry) {
    return if_traceback(api.variant.is_free_threaded() ? attribute(entry, "tb_next")
                                                       : Reference::to(member<Object*>(entry, kNext)));
}

// A frame's data lies on its thread's stack, or in a generator, until it ends and moves into the object.
bool may_move_meanwhile(const Object* frame) {
    if (!api.variant.is_free_threaded()) return false;
    constexpr size_t kData = 24;
    const auto* data = member<const char*>(frame, kData);
    return address_of(data) - address_of(frame) >= member<size_t>(type_of(frame), kTypeSize) &&
           !is_own_frame(data);
}

// Another thread may raise the same exception meanwhile, so each part of it gets a reference.
Reference if_exception(Object* object) {
    Reference reference(object);
    return object != nullptr && is_exception(object) ? std::move(reference) : Reference(nullptr);
}

Reference cause_of(Object* exception) { return if_exception(api.PyException_GetCause(exception)); }

bool is_list(const Object* object) { return has_type_flag(object, 25); }
bool is_bytes(const Object* object) { return has_type_flag(object, 27); }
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
    return part_at(exception, api.variant.header_growth + kArguments);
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

void Description::read_command(Object* list) {
    constexpr ptrdiff_t kMostWords = 8;
    const Reference words(api.PyList_GetSlice(list, 0, kMostWords + 1));
    for (ptrdiff_t i = 0; words.get() != nullptr && i < member<ptrdiff_t>(words.get(), kObjectSize); ++i) {
        const Object* word = api.PyList_GetItem(words.get(), i);
        message_ << (i != 0 ? " " : message().empty() ? "" : ", ");
        if (i < kMostWords && is_string(word) && Characters(word).count < kHead) {
            append_both_ends(Characters(word));
        } else {
            message_ << "...";
        }
    }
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
        if (is_list(argument) && type_name_of(exception) == "CalledProcessError") read_command(argument);
        if (may_wrap && is_exception(argument)) read_message(argument, false);
        if (type_of(argument) != api.PyLong_Type) continue;
        const long value = api.PyLong_AsLong(argument);
        if (value == -1) api.PyErr_Clear();
        (message_ << separator << (value < 0 ? "-" : "")).number(value < 0 ? -uint64_t(value) : value);
    }
}

// An OSError has it apart from its arguments, after an Exception's fields, the number and its meaning.
void Description::read_file_name(Object* exception) {
    const Object* type = type_of(exception);
    while (type != nullptr && type != *api.PyExc_OSError) type = member<const Object*>(type, kTypeBase);
    if (type == nullptr) return;
    const Reference name =
        part_at(exception, member<size_t>(member<const Object*>(type, kTypeBase), kTypeSize) + 16);
    if (name.get() == nullptr) return;
    if (is_string(name.get())) {
        message_ << ": ";
        append_both_ends(Characters(name.get()));
    } else if (is_bytes(name.get())) {
        const std::string_view path = bytes_of(name.get());
        message_ << ": " << std::string_view(path.data(), std::min<size_t>(path.size(), kHead));
    }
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
    const Reference traceback = traceback_of(exception);
    if (traceback.get() == nullptr) return false;
    auto* frame = member<Object*>(traceback.get(), kFrame);
    if (may_move_meanwhile(frame)) return false;
    // A generator or a coroutine, such as the one that runs IPython's cells, forgets its caller as it ends.
    constexpr long kCanSuspend = 0x20 | 0x80 | 0x200;
    const Reference flags = attribute(Reference(api.PyFrame_GetCode(frame)).get(), "co_flags");
    if (!flags.is_a(api.PyLong_Type) || (api.PyLong_AsLong(flags.get()) & kCanSuspend) != 0) return false;
    const Reference caller = attribute(frame, "f_back");
    return caller.get() != nullptr && type_name_of(caller.get()) == "NoneType";
}

void Description::read_traceback(Object* exception, size_t most_entries) {
    Reference entry = traceback_of(exception);
    for (size_t length = 1; entry.get() != nullptr; entry = next_of(entry.get()), ++length) {
        if (length > most_entries) return drop_frames();
        auto* frame = member<Object*>(entry.get(), kFrame);
        if (may_move_meanwhile(frame)) continue;
        auto& slot = frames_[depth_++ % kMostFrames];
        api.Py_DecRef(std::exchange(slot.code, api.PyFrame_GetCode(frame)));
        slot.position = member<int>(entry.get(), kPosition);
    }
}

void Description::read(Object* exception, size_t most_entries) {
    read_message(exception, true);
    read_file_name(exception);
    read_remote_traceback(exception);
    read_traceback(exception, most_entries);
}

void Description::drop_frames() {
    for (auto& frame : std::span(frames_, std::min(std::exchange(depth_, 0), kMostFrames)))
        api.Py_DecRef(std::exchange(frame.code, nullptr));
}

void Description::clear() {
    message_.clear();
    drop_frames();
}

format::StackId Description::store_stack() const {
    using format::StackId;
    const auto whole = unsigned(std::min(depth_, kMostFrames));
    const auto intern = [&](unsigned count, shim::Growth growth) -> std::optional<StackId> {
        StackId stack =
            count < whole ? shim::extend_stack(StackId::none, shim::CodeId::cut_short) : StackId::none;
        for (size_t i = depth_ - count; i < depth_; ++i) {
            const auto& frame = frames_[i % kMostFrames];
            const uint64_t node = describe_frame(frame.code, frame.position);
            if (node == 0) continue;
            stack = shim::extend_stack(stack, format::kPythonFrame, node, growth);
            if (stack == StackId::none) return std::nullopt;
        }
        return stack;
    };
    return shim::intern_what_fits(shim::kInterpretedRations, whole, intern);
}

}  // namespace gputrace::interposers::python
