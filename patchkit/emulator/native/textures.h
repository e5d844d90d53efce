// Textures and surfaces. Their texels are rows in device memory, so every check applies to them.
#pragma once

#include <cuda_runtime_api.h>

#include <map>

#include "warp.h"

namespace emulator {

struct Array {
    char * start;
    size_t pitch;
    cudaExtent extent;  // in texels, and at least 1 each way. Layers, and the faces of a cube, count as depth
    cudaChannelFormatDesc format;
    unsigned flags;

    u32 texel_size() const { return (format.x + format.y + format.z + format.w) / 8; }
};

struct Texture : Array {
    cudaTextureDesc how;
};

inline auto & textures = *new std::map<u64, Texture>;  // and surfaces, by their handles

}  // namespace emulator
