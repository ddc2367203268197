#pragma once

#include <stdexcept>

namespace gputrace {

// Something that the user gave us cannot be used. The message names the cause, and the exit status is 2.
class InputError : public std::runtime_error {
public:
    using std::runtime_error::runtime_error;
};

}  // namespace gputrace
