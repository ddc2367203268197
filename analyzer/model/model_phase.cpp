#include "analyzer/model/model_phase.h"

#include <algorithm>
#include <string_view>

namespace gputrace {
namespace {

struct Sign {
    std::string_view function;
    std::string_view in_path;
    ModelPhase phase;
};

constexpr Sign kSigns[] = {
    {"__init__", "/torch/nn/", ModelPhase::set_up},
    {"__init__", "", ModelPhase::constructor},
    {"_apply", "/torch/nn/", ModelPhase::set_up},
    {"load_state_dict", "/torch/", ModelPhase::set_up},
    {"load", "/torch/serialization.py", ModelPhase::set_up},
    {"load_file", "/safetensors/", ModelPhase::set_up},
    {"from_pretrained", "", ModelPhase::set_up},
    {"_init_group", "/torch/optim/", ModelPhase::set_up},
    {"_call_impl", "/torch/nn/", ModelPhase::forward},
};

}  // namespace

ModelPhase model_phase(const Stack& stack) {
    if (std::ranges::none_of(stack.frames, [](const Frame& frame) {
            return frame.module.find("libc10") != std::string::npos;
        }))
        return ModelPhase::none;
    for (const Frame& frame : stack.frames) {
        if (frame.function.starts_with("torch::autograd::Engine::evaluate_function"))
            return ModelPhase::backward;
        for (const Sign& sign : kSigns) {
            if (frame.is_python && frame.function == sign.function &&
                frame.file.find(sign.in_path) != std::string::npos)
                return sign.phase;
        }
    }
    return ModelPhase::none;
}

bool is_generating(const Stack& stack) {
    return std::ranges::any_of(stack.frames, [](const Frame& frame) {
        return frame.is_python && frame.function.find("generate") != std::string::npos;
    });
}

}  // namespace gputrace
