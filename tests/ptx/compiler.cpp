// Stands in for the driver's PTX compiler: only its file's name is NVIDIA's. It computes for a minute.
#include <cstdint>
#include <ctime>

extern "C" uint64_t simulated_compile() {
    volatile uint64_t state = 1;
    for (const time_t end = time(nullptr) + 60; time(nullptr) < end;) {
        for (int i = 0; i < 1'000'000; ++i) state = state * 6364136223846793005 + 1;
    }
    return state;
}
