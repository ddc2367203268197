// Stands in for cuBLAS 10: the headers of machine code for sm_30 to sm_75, and of PTX for any later GPU.
#include <cstdint>

namespace {

struct Image {
    uint16_t kind;  // 1 for PTX, 2 for machine code
    uint16_t version = 0x101;
    uint32_t header_size = 32;
    uint64_t size = 0;
    uint32_t unused[3] = {};
    uint32_t architecture;
};

constexpr Image image(uint16_t kind, uint32_t architecture) {
    return {.kind = kind, .architecture = architecture};
}

struct Fatbin {
    uint32_t magic = 0xba55ed50;
    uint16_t version = 1;
    uint16_t header_size = 16;
    uint64_t size = 5 * sizeof(Image);
    Image images[5] = {image(2, 30), image(2, 50), image(2, 60), image(2, 75), image(1, 75)};
};

[[gnu::used, gnu::section(".nv_fatbin")]] constexpr Fatbin kFatbin;

}  // namespace

extern "C" uint64_t simulated_compile();

extern "C" int cublasCreate_v2(void** handle) {
    static uint64_t compiled = simulated_compile();
    *handle = &compiled;
    return 0;
}
