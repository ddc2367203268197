// What a stack is doing with a PyTorch model.
#pragma once

#include "analyzer/symbols/frame.h"

namespace gputrace {

// Setting up is building, moving or loading it, or making an optimizer's state for it. A constructor
// outside PyTorch may be a layer's, or any other class's.
enum class ModelPhase { none, set_up, constructor, forward, backward };

// By the innermost frame that tells.
ModelPhase model_phase(const Stack& stack);

// Whether it is inside a function that is named for generating text.
bool is_generating(const Stack& stack);

}  // namespace gputrace
