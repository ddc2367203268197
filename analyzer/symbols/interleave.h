// Merges a native stack with the Python stack that it was running.
#pragma once

#include <vector>

#include "analyzer/symbols/frame.h"

namespace gputrace::symbols {

// One node of a recorded stack.
struct Step {
    std::vector<Frame> frames;
    // A native call of the evaluator, or the outermost Python frame of those that such a call runs.
    bool is_boundary = false;
    bool is_interpreter = false;
};

struct Path {
    std::vector<Step> steps;  // innermost first
    bool is_cut_short = false;
};

Stack flatten(const Path& path);

// Each call of the evaluator gives way to its Python frames, and the interpreter's other frames go.
Stack interleave(const Path& native, const Path& python);

// For a frame in the module that holds the interpreter, which may be a program that embeds it.
bool is_interpreter_s_own(const Frame& frame);

}  // namespace gputrace::symbols
