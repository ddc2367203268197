// Stands in for the driver's PTX compiler, under whose name the test copies it. It never finishes.
#include <cstdint>

extern "C" void compile() {
    for (volatile uint64_t state = 1; state != 0;) state = state * 6364136223846793005 | 1;
}
