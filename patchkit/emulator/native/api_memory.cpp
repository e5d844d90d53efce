// The CUDA runtime: allocating, copying and setting memory.
#include <cstdlib>
#include <cstring>

#include "api.h"
#include "memory.h"

using namespace emulator;

namespace {

// Where the host finds these bytes, or null if they are not all there.
char * reach(const void * pointer, size_t size, bool must_be_known) {
    const u64 address = u64(pointer);
    if (!must_be_known && !memory::is_on_device(address)) return (char *) pointer;
    const Region region = memory::find(address);
    return region.holds(address, size) ? region.at(address) : nullptr;
}

cudaError_t copy(void * to, size_t to_pitch, const void * from, size_t from_pitch, size_t width,
                 size_t height, cudaMemcpyKind kind, cudaStream_t stream = nullptr) {
    return call([&] {
        if (!width || !height) return cudaSuccess;
        if (width > to_pitch || width > from_pitch) return cudaErrorInvalidPitchValue;
        const bool within = kind == cudaMemcpyDeviceToDevice;
        char * target = reach(to, to_pitch * (height - 1) + width, within || kind == cudaMemcpyHostToDevice);
        char * source =
            reach(from, from_pitch * (height - 1) + width, within || kind == cudaMemcpyDeviceToHost);
        if (!target || !source) return cudaErrorInvalidValue;
        return enqueue(stream, [=] {
            for (size_t row = 0; row < height; ++row)
                memmove(target + row * to_pitch, source + row * from_pitch, width);
        });
    });
}

}  // namespace

extern "C" {

cudaError_t cudaMalloc(void ** pointer, size_t size) {
    return call([&] {
        if (const cudaError_t refusal = unless_capturing(true)) return refusal;
        *pointer = size ? (void *) memory::allocate(size) : nullptr;
        return *pointer || !size ? cudaSuccess : cudaErrorMemoryAllocation;
    });
}

cudaError_t cudaFree(void * pointer) {
    return call(
        [&] { return !pointer || memory::release(u64(pointer)) ? cudaSuccess : cudaErrorInvalidValue; });
}

cudaError_t cudaMallocHost(void ** pointer, size_t size) {
    return call([&] {
        if (size > memory::available() || posix_memalign(pointer, 512, size))
            return cudaErrorMemoryAllocation;
        memory::pin(memset(*pointer, u8(poison), size), size);
        return cudaSuccess;
    });
}

cudaError_t cudaHostAlloc(void ** pointer, size_t size, unsigned) { return cudaMallocHost(pointer, size); }

cudaError_t cudaFreeHost(void * pointer) {
    return call([&] {
        return !pointer || memory::unpin(pointer) ? (free(pointer), cudaSuccess) : cudaErrorInvalidValue;
    });
}

cudaError_t cudaMemGetInfo(size_t * available, size_t * total) {
    return call([&] { return *available = memory::available(), *total = memory::total(), cudaSuccess; });
}

cudaError_t cudaMemcpy(void * to, const void * from, size_t size, cudaMemcpyKind kind) {
    return copy(to, size, from, size, size, 1, kind);
}

cudaError_t cudaMemcpyAsync(void * to, const void * from, size_t size, cudaMemcpyKind kind,
                            cudaStream_t stream) {
    return copy(to, size, from, size, size, 1, kind, stream);
}

cudaError_t cudaMemcpy2D(void * to, size_t to_pitch, const void * from, size_t from_pitch, size_t width,
                         size_t height, cudaMemcpyKind kind) {
    return copy(to, to_pitch, from, from_pitch, width, height, kind);
}

cudaError_t cudaMemcpy2DAsync(void * to, size_t to_pitch, const void * from, size_t from_pitch, size_t width,
                              size_t height, cudaMemcpyKind kind, cudaStream_t stream) {
    return copy(to, to_pitch, from, from_pitch, width, height, kind, stream);
}

cudaError_t cudaMemsetAsync(void * pointer, int value, size_t size, cudaStream_t stream) {
    return call([&] {
        char * target = reach(pointer, size, true);
        if (!target) return size ? cudaErrorInvalidValue : cudaSuccess;
        return enqueue(stream, [=] { memset(target, value, size); });
    });
}

cudaError_t cudaMemset(void * pointer, int value, size_t size) {
    return cudaMemsetAsync(pointer, value, size);
}
}
