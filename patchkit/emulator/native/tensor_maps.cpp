// The CUDA driver's encoder of tensor maps, with the checks that cuda.h lists.
#include "tensor_maps.h"

#include <cuda.h>

#include <cstring>

#include "report.h"
#include "settings.h"

using namespace emulator;

extern "C" {

CUresult cuTensorMapEncodeTiled(CUtensorMap * result, CUtensorMapDataType type, cuuint32_t rank,
                                void * address, const cuuint64_t * sizes, const cuuint64_t * strides,
                                const cuuint32_t * box, const cuuint32_t * steps,
                                CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
                                CUtensorMapL2promotion promotion, CUtensorMapFloatOOBfill fill) {
    static_assert(sizeof(TensorMap) <= sizeof(CUtensorMap));
    static const u8 elements[] = {1, 2, 4, 4, 8, 8, 2,
                                  4, 8, 2, 4, 4, 4};  // by type; three packed ones follow
    constexpr u32 last_type = 15, last_swizzle = 6;   // an older cuda.h has no names for them
    const auto lacks = [](const std::string & what) { report::lacks("tensor maps " + what); };

    if (settings().architecture < 90) lacks("before sm_90");
    if (!result || u64(result) % 64 || !sizes || !box || !steps || rank - 1 >= 5 || (rank > 1 && !strides) ||
        u32(type) > last_type || u32(interleave) > CU_TENSOR_MAP_INTERLEAVE_32B ||
        u32(swizzle) > last_swizzle || u32(promotion) > CU_TENSOR_MAP_L2_PROMOTION_L2_256B ||
        u32(fill) > CU_TENSOR_MAP_FLOAT_OOB_FILL_NAN_REQUEST_ZERO_FMA)
        return CUDA_ERROR_INVALID_VALUE;
    if (u32(type) >= sizeof elements) lacks("of packed 4-bit or 6-bit values");

    const bool is_wide = interleave == CU_TENSOR_MAP_INTERLEAVE_32B;
    const u32 alignment = is_wide ? 32 : 16, row = box[0] * elements[type];
    const u32 span = swizzle ? 16 << min<u32>(swizzle, CU_TENSOR_MAP_SWIZZLE_128B) : 0;
    bool is_valid = u64(address) % alignment == 0 && (!fill || type >= CU_TENSOR_MAP_DATA_TYPE_FLOAT16);
    is_valid &= interleave ? rank >= 3 && (!is_wide || span == 32) : row % 16 == 0 && (!span || row <= span);
    TensorMap map = {u64(address), 0, TensorMap::encoded, {}, {}, {}, u8(rank), elements[type], u8(span)};
    bool skips = false;
    for (u32 axis = 0; axis < rank; ++axis) {
        is_valid &= sizes[axis] - 1 < u64(1) << 32 && box[axis] - 1 < 256 && steps[axis] - 1 < 8;
        map.sizes[axis] = sizes[axis], map.box[axis] = box[axis], skips |= steps[axis] > 1;
        if (!axis) continue;
        const u64 stride = map.strides[axis - 1] = strides[axis - 1];
        is_valid &= stride % alignment == 0 && stride < u64(1) << 40;
    }
    if (!is_valid) return CUDA_ERROR_INVALID_VALUE;

    if (type >= CU_TENSOR_MAP_DATA_TYPE_FLOAT32_FTZ) lacks("that flush to zero or round to tf32");
    if (interleave) lacks("with an interleave");
    if (swizzle > CU_TENSOR_MAP_SWIZZLE_128B) lacks("that swizzle chunks of more than 16 bytes");
    if (span > row) lacks("whose swizzle is wider than the box's rows");
    if (fill) lacks("that fill with NaN");
    if (skips) lacks("with element strides");
    memcpy(memset(result, 0, sizeof *result), &map, sizeof map);
    return CUDA_SUCCESS;
}
}
