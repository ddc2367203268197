// Lists the loaded libraries, also those that appear in no stack.
#pragma once

namespace gputrace::shim {

// Adds those that are new since the last time. Takes no lock, and up to milliseconds.
void list_libraries();

}  // namespace gputrace::shim
