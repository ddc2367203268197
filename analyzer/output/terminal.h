// What a stream leads to. The answer is kept in the stream itself, so copyfmt() passes it to a buffer.
#pragma once

#include <cstddef>
#include <ostream>

namespace gputrace::output {

enum class Colouring { automatic, always, never };

// Whether it is one that understands escape sequences.
bool is_terminal(int descriptor);
size_t terminal_width(int descriptor);

// Automatic colour is for terminals, unless NO_COLOR is set.
void attach(std::ostream& stream, int descriptor, Colouring colouring);

bool has_colour(std::ostream& stream);

// 0 if lines may have any length.
size_t width_of(std::ostream& stream);

}  // namespace gputrace::output
