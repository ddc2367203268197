// As pybind11's guards do, from functions that no unwinding may leave.
#include <unistd.h>

extern "C" void keep_taking_the_gil(int (*take)(), void (*release)(int)) noexcept {
    for (;; usleep(1000)) release(take());
}
