// A container of device code whose images are empty.
#pragma once

#include <cstdint>

struct FatbinImage {
    uint16_t kind = 0;
    uint16_t version = 0x101;
    uint32_t header_size = sizeof(FatbinImage);
    uint64_t size = 0;
    uint32_t unused[3] = {};
    uint32_t architecture = 0;
};

template <unsigned Count>
struct Fatbin {
    uint32_t magic = 0xba55ed50;
    uint16_t version = 1;
    uint16_t header_size = 16;
    uint64_t size = Count * sizeof(FatbinImage);
    FatbinImage images[Count];
};
