// The user's source lines, read from the paths that the trace names.
#pragma once

#include <string>
#include <vector>

#include "analyzer/symbols/frame.h"

namespace gputrace::output {

struct Excerpt {
    int first_line = 0;
    std::vector<std::string> lines;  // empty if the file is absent, or too short to be the one that ran
};

// The frame's line, and up to `around` on each side. A trace can name any file and pages get passed on, so
// only what looks like source code is read.
Excerpt excerpt_of(const Frame& frame, int around);

// "docs/hang.py:12", relative to the working directory if it is under that; without a line, the module.
std::string location_of(const Frame& frame);

// With "..." in place of what is past `most` bytes. No character is cut in two.
std::string shortened(const std::string& text, size_t most);

}  // namespace gputrace::output
