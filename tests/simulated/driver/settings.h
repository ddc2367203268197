// The SIMULATED_CUDA_* variables, which are read at the first call, and CUDA_VISIBLE_DEVICES.
#pragma once

#include "tests/simulated/driver/state.h"

namespace simulated {

struct Settings {
    int cards;
    size_t capacity;
    size_t used_elsewhere;
    size_t context_bytes;
};

const Settings& settings();
std::vector<int> visible_cards();
CUuuid uuid_of_card(int card);

// Counts a call of that exported function, stalls if it is due to, and returns the error that is due.
CUresult inject_faults(const char* symbol);

}  // namespace simulated
