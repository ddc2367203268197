// Python stacks of another process. Its frames can change meanwhile, so every pointer is checked.
#pragma once

#include <map>

#include "analyzer/monitor/remote.h"
#include "analyzer/symbols/interleave.h"
#include "shim/format/file.h"

namespace gputrace::monitor {

struct PythonFrame {
    Frame frame;
    bool is_entry = false;
    uint64_t locals = 0;  // and after them its stack of values
    uint64_t slots = 0;
    uint64_t globals = 0;
    int64_t offset = 0;  // of its instruction
};

class PythonReader {
public:
    // `header` is that of the image in which the interpreter was started.
    PythonReader(const Remote& memory, const format::FileHeader& header);

    // The state of the thread with this pthread_t, or 0.
    uint64_t find_state(uint64_t handle) const;

    // Innermost first.
    std::vector<PythonFrame> frames(uint64_t state);

    // Where a dict keeps its keys and values: an address, and a number of words.
    std::pair<uint64_t, size_t> entries_of(uint64_t dictionary) const;

    uint64_t address_in_interpreter() const { return code_type_; }

private:
    struct Code {
        std::string name;
        std::string file;
        int first_line = 0;
        std::string lines;
        uint64_t slots = 0;
    };

    const Code* code_at(uint64_t address);
    std::string text_at(uint64_t address) const;

    const Remote& memory_;
    format::PythonLayout layout_;
    uint64_t code_type_;
    uint64_t version_;
    std::map<uint64_t, Code> codes_;
};

symbols::Path path_of(const std::vector<PythonFrame>& frames);

// The line of the instruction at this byte, from a code object's table.
int python_line(uint64_t minor_version, std::string_view table, int first_line, int64_t offset);

}  // namespace gputrace::monitor
