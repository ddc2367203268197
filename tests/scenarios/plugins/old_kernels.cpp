// A library whose device code is too old for the simulated device: headers for sm_30, sm_75 and PTX.
#include "tests/scenarios/fatbin_headers.h"

[[gnu::used, gnu::section(".nv_fatbin")]] static constexpr Fatbin<3> kDeviceCode{
    .images = {
        {.kind = 2, .architecture = 30}, {.kind = 2, .architecture = 75}, {.kind = 1, .architecture = 75}}};

extern "C" void create_handle(void (*compile)()) {
    compile();
    asm volatile("");  // keeps this frame on the stack
}
