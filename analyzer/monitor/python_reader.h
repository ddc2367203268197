// Python stacks of another process. Its frames can change meanwhile, so every pointer is checked.
#pragma once

#include <map>
#include <optional>

#include "analyzer/monitor/remote.h"
#include "analyzer/symbols/interleave.h"
#include "analyzer/symbols/own_code.h"
#include "shim/format/file.h"

namespace gputrace::monitor {

// For PythonReader::member(), and the same from 3.9 to 3.15: in an object, and in its type.
inline constexpr size_t kType = 8;
inline constexpr size_t kObjectHeader = 16;
inline constexpr size_t kTypeSize = 32;

// From 3.14, the low bits of a frame's references.
inline constexpr uint64_t kReferenceTags = 3;

struct PythonFrame {
    Frame frame;
    bool is_entry = false;
    uint64_t locals = 0;  // and after them its stack of values
    uint64_t slots = 0;
    uint64_t globals = 0;
    int64_t offset = 0;  // of its instruction
    uint64_t code = 0;
    uint64_t code_end = 0;   // from 3.11, with its instructions
    uint64_t variables = 0;  // how many of the slots
};

class PythonReader {
public:
    // `header` is that of the image in which the interpreter was started.
    PythonReader(const Remote& memory, const format::FileHeader& header, symbols::OwnCode own_code);

    // The state of the thread with this pthread_t, or 0.
    uint64_t find_state(uint64_t handle);

    // Innermost first.
    std::vector<PythonFrame> frames(uint64_t state);

    // Of one that is suspended. Its slots are those in use, and end with what it awaits.
    std::optional<PythonFrame> frame_of_coroutine(uint64_t coroutine);

    // As sys.exception() gives it to that thread; or 0, or None.
    uint64_t handled_exception(uint64_t state) const;

    Stack traceback_of(uint64_t exception);

    // A local one that no inner function shares; or 0.
    uint64_t variable(const PythonFrame& frame, std::string_view name) const;

    // For a str.
    std::string text_at(uint64_t address) const;

    // In a module's dict; or 0.
    uint64_t look_up(uint64_t dictionary, std::string_view name) const;

    // Where a dict keeps its keys and values: an address, and a number of words.
    std::pair<uint64_t, size_t> entries_of(uint64_t dictionary) const;

    std::vector<uint64_t> items_of_tuple(uint64_t tuple, uint64_t most) const;

    // The address, and the word, of what lies at this offset in a build with a GIL.
    uint64_t place_of(uint64_t object, size_t offset) const {
        return object + variant_.header_growth + offset;
    }
    uint64_t member(uint64_t object, size_t offset) const { return memory_.word(place_of(object, offset)); }

    const symbols::OwnCode& own_code() const { return own_code_; }
    size_t header_size() const { return place_of(0, kObjectHeader); }
    bool is_free_threaded() const { return variant_.is_free_threaded(); }
    uint64_t address_in_interpreter() const { return code_type_; }
    uint64_t version() const { return version_; }

private:
    struct Code {
        std::string name;
        std::string file;
        int first_line = 0;
        std::string lines;
        uint64_t slots = 0;
        uint64_t bytes = 0;
        uint64_t variables = 0;
    };

    void list_states();
    const Code* code_at(uint64_t address);
    std::optional<PythonFrame> frame_at(uint64_t frame);
    uint64_t instructions_of(uint64_t frame, uint64_t code) const;
    Frame place_in(const Code& code, int64_t offset) const;

    const Remote& memory_;
    symbols::OwnCode own_code_;
    format::PythonLayout layout_;
    format::PythonVariant variant_;
    uint64_t code_type_;
    uint64_t version_;
    uint64_t runtime_;
    std::optional<std::map<uint64_t, uint64_t>> states_;  // by pthread_t
    std::map<uint64_t, Code> codes_;
};

symbols::Path path_of(const std::vector<PythonFrame>& frames);

}  // namespace gputrace::monitor
