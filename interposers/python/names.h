// The names of Python functions, in the trace's text.
#pragma once

#include <string_view>

#include "shim/format/file.h"

namespace gputrace::interposers::python {

struct StoredName {
    format::TextId text;  // none if the file cannot grow
    bool is_stand_in;     // there are too many
};

// `text` is a function's name, a newline and its file.
StoredName store_name(std::string_view text);

}  // namespace gputrace::interposers::python
