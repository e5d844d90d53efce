// What the emulator keeps in a CUtensorMap, which is opaque to programs.
#pragma once

#include "numbers.h"

namespace emulator {

struct TensorMap {
    static constexpr u32 encoded = 0x70616d74;

    u64 address;
    u32 unused;  // programs clear bit 85, to work around a fault of some drivers
    u32 marker;
    u64 sizes[5], strides[4];  // fastest axis first, which has no stride
    u16 box[5];
    u8 rank, element, swizzle;  // the last two in bytes
};

}  // namespace emulator
