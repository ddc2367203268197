// What an exception says and where it was raised, read without running any of the program's code.
#pragma once

#include <string_view>

#include "interposers/python/interpreter.h"

namespace gputrace::interposers::python {

bool is_exception(const Object* object);
bool is_integer(const Object* object);

// Not so for one that pytest or a notebook has caught. With the GIL, and outside a Call.
bool has_left_all_frames(Object* exception);

// Its `args`, or null.
Reference arguments_of(Object* exception);

// Where the chain of its causes, and of the first members of groups, ends. It may be `exception` itself.
Reference first_cause_of(Object* exception);

// The one that was being handled when it was raised, or null.
Reference context_of(Object* exception);

// The KeyboardInterrupt that was being handled when this was raised, or null.
Reference interrupt_behind(Object* exception);

inline std::string_view type_name_of(const Object* object) {
    return member<const char*>(type_of(object), kTypeName);
}

// Too large for a stack. All zeros is its initial state.
class Description {
public:
    // With the GIL, and outside a Call. A traceback with more than `most_entries` is left out.
    void read(Object* exception, size_t most_entries = SIZE_MAX);
    // Likewise. It must follow, after the calls below.
    void clear();

    std::string_view message() const { return message_.view(); }

    // Inside the recorder.
    format::StackId store_stack() const;

private:
    static constexpr ptrdiff_t kHead = 500;  // characters
    static constexpr ptrdiff_t kTail = 3500;
    static constexpr size_t kMostFrames = 256;

    void append_both_ends(const Characters& characters);
    void read_command(Object* list);
    void read_message(Object* exception, bool may_wrap);
    void read_file_name(Object* exception);
    void read_remote_traceback(Object* exception);
    void read_traceback(Object* exception, size_t most_entries);
    void drop_frames();

    shim::FixedString<4 * (kHead + kTail) + 16> message_;
    // A ring of the innermost, from the outside in. Each has a reference to its code.
    struct {
        Object* code;
        int position;
    } frames_[kMostFrames]{};
    size_t depth_ = 0;
};

}  // namespace gputrace::interposers::python
