// The CUDA runtime: arrays, and the textures and surfaces that are made of them or of plain memory.
#include "api.h"
#include "report.h"
#include "textures.h"

using namespace emulator;

namespace {

auto & arrays = *new std::map<cudaArray_const_t, Array>;

bool is_valid(const cudaChannelFormatDesc & it) {
    if (it.f > cudaChannelFormatKindFloat) report::lacks("textures of the kind " + std::to_string(it.f));
    const bool has_size = it.x == 32 || it.x == 16 || (it.x == 8 && it.f != cudaChannelFormatKindFloat);
    return has_size && it.z == it.w && (it.z ? it.y == it.x && it.z == it.x : !it.y || it.y == it.x);
}

// Null unless this many bytes and rows lie there.
char * window(cudaArray_const_t handle, cudaPos at, size_t width, size_t height, size_t & pitch) {
    const std::lock_guard hold(api_lock);
    if (!arrays.count(handle)) return nullptr;
    const Array & it = arrays[handle];
    const bool fits =
        at.x + width <= (pitch = it.pitch) && at.y + height <= it.extent.height && at.z < it.extent.depth;
    return fits ? it.start + (at.z * it.extent.height + at.y) * pitch + at.x : nullptr;
}

cudaError_t add_texture(unsigned long long * handle, const cudaResourceDesc & resource, cudaTextureDesc how,
                        unsigned flags) {
    Array array;
    if (resource.resType == cudaResourceTypeArray) {
        if (!arrays.count(resource.res.array.array)) return cudaErrorInvalidResourceHandle;
        array = arrays[resource.res.array.array];
    } else if (const auto & it = resource.res.pitch2D; resource.resType == cudaResourceTypePitch2D) {
        array = {(char *) it.devPtr, it.pitchInBytes, {it.width, it.height, 1}, it.desc};
    } else if (const auto & it = resource.res.linear; resource.resType == cudaResourceTypeLinear) {
        array = {(char *) it.devPtr, 0, {0, 1, 1}, it.desc}, how.addressMode[0] = cudaAddressModeBorder;
        array.extent.width = it.sizeInBytes / max(array.texel_size(), 1u);
    } else {
        report::lacks("mipmaps");
    }
    for (const f32 part : how.borderColor)
        if (part || how.sRGB) report::lacks("textures with sRGB, or a border that is not zero");
    const bool is_float = array.format.f == cudaChannelFormatKindFloat,
               is_scaled = how.readMode == cudaReadModeNormalizedFloat;
    if (!is_valid(array.format)) return cudaErrorInvalidChannelDescriptor;
    if (is_scaled && array.format.x == 32) return cudaErrorInvalidNormSetting;
    if (how.filterMode == cudaFilterModeLinear && !is_float && !is_scaled)
        return cudaErrorInvalidFilterSetting;
    const bool is_aligned =
        u64(array.start) % 512 == 0 && (resource.resType != cudaResourceTypePitch2D || array.pitch % 32 == 0);
    if (!is_aligned || !array.extent.width || !array.extent.height || flags & ~array.flags)
        return cudaErrorInvalidValue;
    return textures[*handle = new_key()] = {array, how}, cudaSuccess;
}

}  // namespace

extern "C" {

cudaChannelFormatDesc cudaCreateChannelDesc(int x, int y, int z, int w, cudaChannelFormatKind kind) {
    return {x, y, z, w, kind};
}

cudaError_t cudaMalloc3DArray(cudaArray_t * handle, const cudaChannelFormatDesc * format, cudaExtent extent,
                              unsigned flags) {
    Array it = {nullptr,
                0,
                {extent.width, max<size_t>(extent.height, 1), max<size_t>(extent.depth, 1)},
                *format,
                flags};
    if (!is_valid(*format)) return refuse(cudaErrorInvalidChannelDescriptor);
    if (!(it.pitch = extent.width * it.texel_size())) return refuse(cudaErrorInvalidValue);
    return cudaMalloc((void **) &it.start, it.pitch * it.extent.height * it.extent.depth)
               ?: call([&] { return arrays[*handle = cudaArray_t(it.start)] = it, cudaSuccess; });
}

cudaError_t cudaMallocArray(cudaArray_t * handle, const cudaChannelFormatDesc * format, size_t width,
                            size_t height, unsigned flags) {
    return cudaMalloc3DArray(handle, format, {width, height, 0}, flags);
}

cudaError_t cudaGetChannelDesc(cudaChannelFormatDesc * format, cudaArray_const_t handle) {
    return call(
        [&] { return arrays.count(handle) ? answer(format, arrays[handle].format) : cudaErrorInvalidValue; });
}

cudaError_t cudaFreeArray(cudaArray_t handle) {
    return call([&] { return !handle || arrays.erase(handle) ? cudaSuccess : cudaErrorInvalidValue; })
               ?: cudaFree(handle);
}

cudaError_t cudaMemcpy2DToArray(cudaArray_t array, size_t x, size_t y, const void * from, size_t from_pitch,
                                size_t width, size_t height, cudaMemcpyKind kind) {
    size_t pitch;
    char * to = window(array, {x, y}, width, height, pitch);
    return to ? cudaMemcpy2D(to, pitch, from, from_pitch, width, height, kind)
              : refuse(cudaErrorInvalidValue);
}

cudaError_t cudaMemcpy2DFromArray(void * to, size_t to_pitch, cudaArray_const_t array, size_t x, size_t y,
                                  size_t width, size_t height, cudaMemcpyKind kind) {
    size_t pitch;
    char * from = window(array, {x, y}, width, height, pitch);
    return from ? cudaMemcpy2D(to, to_pitch, from, pitch, width, height, kind)
                : refuse(cudaErrorInvalidValue);
}

cudaError_t cudaMemcpyToArray(cudaArray_t array, size_t x, size_t y, const void * from, size_t size,
                              cudaMemcpyKind kind) {
    size_t pitch;
    char * to = window(array, {x, y}, 1, 1, pitch);
    return to ? cudaMemcpy(to, from, size, kind) : refuse(cudaErrorInvalidValue);
}

cudaError_t cudaMemcpy3D(const cudaMemcpy3DParms * it) {
    const auto texel_of = [](cudaArray_t array) {
        const std::lock_guard hold(api_lock);
        return arrays.count(array) ? arrays[array].texel_size() : 1;
    };
    const size_t width = it->extent.width * texel_of(it->dstArray ?: it->srcArray),
                 height = it->extent.height;
    const auto layer = [&](cudaArray_t array, const cudaPitchedPtr & plain, cudaPos at, size_t z,
                           size_t & pitch) {
        if (array) return window(array, {at.x * texel_of(array), at.y, at.z + z}, width, height, pitch);
        return (char *) plain.ptr + ((at.z + z) * plain.ysize + at.y) * (pitch = plain.pitch) + at.x;
    };
    for (size_t z = 0, to_pitch, from_pitch; z < it->extent.depth; ++z) {
        char *to = layer(it->dstArray, it->dstPtr, it->dstPos, z, to_pitch),
             *from = layer(it->srcArray, it->srcPtr, it->srcPos, z, from_pitch);
        if (!to || !from) return refuse(cudaErrorInvalidValue);
        if (const cudaError_t error = cudaMemcpy2D(to, to_pitch, from, from_pitch, width, height, it->kind))
            return error;
    }
    return cudaSuccess;
}

cudaError_t cudaCreateTextureObject(cudaTextureObject_t * handle, const cudaResourceDesc * resource,
                                    const cudaTextureDesc * how, const cudaResourceViewDesc * view) {
    if (view) report::lacks("views of a texture");
    return call([&] { return add_texture(handle, *resource, *how, 0); });
}

cudaError_t cudaCreateSurfaceObject(cudaSurfaceObject_t * handle, const cudaResourceDesc * resource) {
    return call([&] { return add_texture(handle, *resource, {}, cudaArraySurfaceLoadStore); });
}

cudaError_t cudaDestroyTextureObject(cudaTextureObject_t handle) {
    return call([&] { return !handle || textures.erase(handle) ? cudaSuccess : cudaErrorInvalidValue; });
}

cudaError_t cudaDestroySurfaceObject(cudaSurfaceObject_t handle) { return cudaDestroyTextureObject(handle); }
}
