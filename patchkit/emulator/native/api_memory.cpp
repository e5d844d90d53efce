// The CUDA runtime: allocating, copying and setting memory.
#include <cstdlib>
#include <cstring>

#include "api.h"
#include "memory.h"
#include "streams.h"

using namespace emulator;

namespace {

// Kernels reach these at the host's addresses.
struct Mapped {
    cudaMemoryType type;
    bool is_registered;  // and so the program's to free
};

auto & mapped = *new std::map<u64, Mapped>;

bool is_known(const void * pointer, size_t size = 1) {
    return memory::find(u64(pointer)).holds(u64(pointer), size);
}

cudaMemoryType type_of(const void * pointer) {
    if (!is_known(pointer)) return cudaMemoryTypeUnregistered;
    return memory::is_on_device(u64(pointer)) ? cudaMemoryTypeDevice
                                              : mapped[memory::find(u64(pointer)).start].type;
}

// Where the host finds these bytes, or null if they are not all there.
char * reach(const void * pointer, size_t size, bool must_be_known) {
    if (is_known(pointer, size)) return memory::find(u64(pointer)).at(u64(pointer));
    return must_be_known || is_known(pointer) || memory::is_on_device(u64(pointer)) ? nullptr
                                                                                    : (char *) pointer;
}

cudaError_t allocate_mapped(void ** pointer, size_t size, cudaMemoryType type) {
    return call([&] {
        if (const cudaError_t refusal = pointer ? unless_capturing(true) : cudaErrorInvalidValue)
            return refusal;
        if (!size) return *pointer = nullptr, cudaSuccess;
        if (size > memory::available() || !(*pointer = HostPages::allocate(size)))
            return cudaErrorMemoryAllocation;
        memory::pin(memset(*pointer, u8(poison), size), size, true), mapped[u64(*pointer)] = {type, false};
        return cudaSuccess;
    });
}

bool unmap(void * pointer, cudaMemoryType type, bool is_registered) {
    const auto found = mapped.find(u64(pointer));
    if (found == mapped.end() || found->second.type != type || found->second.is_registered != is_registered)
        return false;
    return memory::unpin(pointer), mapped.erase(found), true;
}

// To free memory is to wait for the device.
template <class Release> cudaError_t free_with(void * pointer, Release release) {
    return call([&] {
        if (const cudaError_t error = pointer ? unless_capturing(true) ?: wait_for_device() : cudaSuccess)
            return error;
        return !pointer || release() ? cudaSuccess : cudaErrorInvalidValue;
    });
}

// Each call returns when "API synchronization behavior" in the runtime's manual says.
cudaError_t copy(void * to, size_t to_pitch, const void * from, size_t from_pitch, size_t width,
                 size_t height, cudaMemcpyKind kind, cudaStream_t stream, bool is_async) {
    return call([&] {
        if (u32(kind) > cudaMemcpyDefault) return cudaErrorInvalidMemcpyDirection;
        if (!width || !height) return cudaSuccess;
        if (width > to_pitch || width > from_pitch) return cudaErrorInvalidPitchValue;
        const bool within = kind == cudaMemcpyDeviceToDevice;
        const size_t to_size = to_pitch * (height - 1) + width, from_size = from_pitch * (height - 1) + width;
        if (!reach(to, to_size, within || kind == cudaMemcpyHostToDevice) ||
            !reach(from, from_size, within || kind == cudaMemcpyDeviceToHost))
            return cudaErrorInvalidValue;
        if ((type_of(to) == cudaMemoryTypeDevice && (kind == cudaMemcpyHostToHost || kind == cudaMemcpyDeviceToHost)) ||
            (type_of(from) == cudaMemoryTypeDevice && (kind == cudaMemcpyHostToHost || kind == cudaMemcpyHostToDevice)))
            report::unchecked("a way to tell what a copy does whose kind takes the device's memory for the host's");
        const bool is_on_device =
            type_of(to) == cudaMemoryTypeDevice && type_of(from) == cudaMemoryTypeDevice;
        const bool is_staged = !is_known(from) && type_of(to) == cudaMemoryTypeDevice;
        const Returns returns = is_staged && !is_async                         ? Returns::once_started
                                : !is_known(to) || !(is_async || is_on_device) ? Returns::synchronized
                                : is_known(from)                               ? Returns::at_once
                                                                               : Returns::once_done;
        if (is_staged) check_pageable(host_thread().known);  // CUDA may read it before the stream's turn
        const bool is_unwatched = (!is_known(to) || !is_known(from)) && is_capturing(stream);
        const auto work = [=](HostAccesses & accesses) {
            if (is_unwatched)
                report::cannot_tell("a way to find the host's races on pageable memory that a graph copies");
            char *target = reach(to, to_size, false), *source = reach(from, from_size, false);
            if (!target || !source)
                return report::fault("out-of-bounds", "a copy uses freed memory", "[]", "[]");
            for (size_t row = 0; row < height; ++row)
                accesses.note((const char *) from + row * from_pitch, width, plain);
            if (to != from) accesses.start_part();
            for (size_t row = 0; row < height; ++row) {
                accesses.note((char *) to + row * to_pitch, width, writing);
                memmove(target + row * to_pitch, source + row * from_pitch, width);
            }
        };
        return enqueue(stream, at_once("a copy", work, {type_of(to), type_of(from)}), returns);
    });
}

cudaError_t set(void * pointer, size_t pitch, int value, size_t width, size_t height, cudaStream_t stream,
                bool is_async) {
    return call([&] {
        const size_t size = pitch * (height - 1) + width;
        if (!width || !height) return cudaSuccess;
        if (width > pitch || !is_known(pointer, size)) return cudaErrorInvalidValue;
        const auto work = [=](HostAccesses & accesses) {
            char * target = reach(pointer, size, true);
            if (!target) return report::fault("out-of-bounds", "a memset uses freed memory", "[]", "[]");
            for (size_t row = 0; row < height; ++row) {
                accesses.note((char *) pointer + row * pitch, width, writing);
                memset(target + row * pitch, value, width);
            }
        };
        const bool waits = !is_async && type_of(pointer) == cudaMemoryTypeHost;
        const auto shape = height > 1 ? std::vector<size_t>{pitch, width, height} : std::vector<size_t>{};
        return enqueue(stream, at_once("a memset", work, shape), waits ? Returns::synchronized : Returns::at_once);
    });
}

cudaError_t copy_symbol(const void * symbol, size_t offset, void * other, size_t size, cudaMemcpyKind kind,
                        cudaMemcpyKind usual, cudaStream_t stream, bool is_async) {
    char * address;
    if (const cudaError_t error = cudaGetSymbolAddress((void **) &address, symbol)) return error;
    if (kind != usual && kind != cudaMemcpyDeviceToDevice && kind != cudaMemcpyDefault)
        return refuse(cudaErrorInvalidMemcpyDirection);
    void *to = address + offset, *from = other;
    if (usual == cudaMemcpyDeviceToHost) std::swap(to, from);
    return copy(to, size, from, size, size, 1, kind, stream, is_async);
}

}  // namespace

extern "C" {

cudaError_t cudaMalloc(void ** pointer, size_t size) {
    return call([&] {
        if (const cudaError_t refusal = pointer ? unless_capturing(true) : cudaErrorInvalidValue)
            return refusal;
        *pointer = size ? (void *) memory::allocate(size) : nullptr;
        return *pointer || !size ? cudaSuccess : cudaErrorMemoryAllocation;
    });
}

cudaError_t cudaMallocPitch(void ** pointer, size_t * pitch, size_t width, size_t height) {
    return cudaMalloc(pointer, (*pitch = (width + 511) / 512 * 512) * height);
}

static auto & of_streams = *new std::set<void *>;  // from cudaMallocAsync. To free those waits for nothing

cudaError_t cudaFree(void * pointer) {
    if (const std::lock_guard hold(checker_lock); of_streams.erase(pointer)) {
        const Region region = memory::find(u64(pointer));
        if (region.data)
            region.shadow->access_by_host(host_thread(), 0, region.size, region.size, writing, true);
        return memory::release(region.start) ? cudaSuccess : refuse(cudaErrorInvalidValue);
    }
    return free_with(pointer, [&] {
        return memory::release(u64(pointer)) || unmap(pointer, cudaMemoryTypeManaged, false);
    });
}

cudaError_t cudaMallocAsync(void ** pointer, size_t size, cudaStream_t stream) {
    cudaStreamCaptureStatus status;
    if (const cudaError_t error = cudaStreamIsCapturing(stream, &status)) return error;
    if (status) report::lacks("cudaMallocAsync in a capture");
    return call([&] {
        void * made = *pointer = (void *) memory::allocate(size);
        if (made) of_streams.insert(made);
        const auto work = [=](HostAccesses & accesses) { accesses.note(made, size, writing); };
        return made ? enqueue(stream, at_once("cudaMallocAsync", work)) : cudaErrorMemoryAllocation;
    });
}

cudaError_t cudaFreeAsync(void * pointer, cudaStream_t stream) {
    return call([&] {
        const Region region = memory::find(u64(pointer));
        if (!pointer) return cudaSuccess;
        if (!region.data || region.start != u64(pointer) || !memory::is_on_device(region.start))
            return cudaErrorInvalidValue;
        of_streams.erase(pointer);
        return enqueue(stream, at_once("cudaFreeAsync", [=](HostAccesses & accesses) {
                           accesses.note(pointer, region.size, writing), memory::release(region.start);
                       }));
    });
}

// There is one pool, which keeps nothing.
cudaError_t cudaDeviceGetDefaultMemPool(cudaMemPool_t * pool, int device) {
    return device ? refuse(cudaErrorInvalidDevice) : answer(pool, 1);
}

cudaError_t cudaMemPoolSetAttribute(cudaMemPool_t, cudaMemPoolAttr, void *) { return nothing_to_do(); }

// Where the host and the device may use managed memory at once, this is a hint.
cudaError_t cudaStreamAttachMemAsync(cudaStream_t, void * pointer, size_t, unsigned) {
    return call(
        [&] { return type_of(pointer) == cudaMemoryTypeManaged ? cudaSuccess : cudaErrorInvalidValue; });
}

cudaError_t cudaMallocManaged(void ** pointer, size_t size, unsigned flags) {
    if (flags != cudaMemAttachGlobal && flags != cudaMemAttachHost) return refuse(cudaErrorInvalidValue);
    return allocate_mapped(pointer, size, cudaMemoryTypeManaged);
}

cudaError_t cudaMallocHost(void ** pointer, size_t size) {
    return allocate_mapped(pointer, size, cudaMemoryTypeHost);
}
cudaError_t cudaHostAlloc(void ** pointer, size_t size, unsigned) { return cudaMallocHost(pointer, size); }

cudaError_t cudaFreeHost(void * pointer) {
    return free_with(pointer, [&] { return unmap(pointer, cudaMemoryTypeHost, false); });
}

cudaError_t cudaHostRegister(void * pointer, size_t size, unsigned flags) {
    return call([&] {
        if (!pointer || !size || memory::is_on_device(u64(pointer))) return cudaErrorInvalidValue;
        const Region last = memory::find(u64(pointer) + size - 1);
        if (last.start + last.size > u64(pointer)) return cudaErrorHostMemoryAlreadyRegistered;
        memory::pin(pointer, size, false, flags & cudaHostRegisterReadOnly);
        return mapped[u64(pointer)] = {cudaMemoryTypeHost, true}, cudaSuccess;
    });
}

cudaError_t cudaHostUnregister(void * pointer) {
    return call([&] {
        return wait_for_device()
                   ?: unmap(pointer, cudaMemoryTypeHost, true) ? cudaSuccess
                                                               : cudaErrorHostMemoryNotRegistered;
    });
}

cudaError_t cudaHostGetDevicePointer(void ** on_device, void * pointer, unsigned) {
    return call([&] {
        return *on_device = pointer,
               type_of(pointer) == cudaMemoryTypeHost ? cudaSuccess : cudaErrorInvalidValue;
    });
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes * attributes, const void * pointer) {
    return call([&] {
        const cudaMemoryType type = type_of(pointer);
        void * address = const_cast<void *>(pointer);
        *attributes = {type, 0, type ? address : nullptr, type == cudaMemoryTypeDevice ? nullptr : address};
        return cudaSuccess;
    });
}

cudaError_t cudaMemGetInfo(size_t * available, size_t * total) {
    report::note_program(report::Deed::asked);
    return call([&] { return *available = memory::available(), *total = memory::total(), cudaSuccess; });
}

cudaError_t cudaMemcpy(void * to, const void * from, size_t size, cudaMemcpyKind kind) {
    return copy(to, size, from, size, size, 1, kind, nullptr, false);
}

cudaError_t cudaMemcpyAsync(void * to, const void * from, size_t size, cudaMemcpyKind kind,
                            cudaStream_t stream) {
    return copy(to, size, from, size, size, 1, kind, stream, true);
}

cudaError_t cudaMemcpy2D(void * to, size_t to_pitch, const void * from, size_t from_pitch, size_t width,
                         size_t height, cudaMemcpyKind kind) {
    return copy(to, to_pitch, from, from_pitch, width, height, kind, nullptr, false);
}

cudaError_t cudaMemcpy2DAsync(void * to, size_t to_pitch, const void * from, size_t from_pitch, size_t width,
                              size_t height, cudaMemcpyKind kind, cudaStream_t stream) {
    return copy(to, to_pitch, from, from_pitch, width, height, kind, stream, true);
}

cudaError_t cudaMemcpyToSymbol(const void * symbol, const void * from, size_t size, size_t offset,
                               cudaMemcpyKind kind) {
    return copy_symbol(symbol, offset, (void *) from, size, kind, cudaMemcpyHostToDevice, nullptr, false);
}

cudaError_t cudaMemcpyToSymbolAsync(const void * symbol, const void * from, size_t size, size_t offset,
                                    cudaMemcpyKind kind, cudaStream_t stream) {
    return copy_symbol(symbol, offset, (void *) from, size, kind, cudaMemcpyHostToDevice, stream, true);
}

cudaError_t cudaMemcpyFromSymbol(void * to, const void * symbol, size_t size, size_t offset,
                                 cudaMemcpyKind kind) {
    return copy_symbol(symbol, offset, to, size, kind, cudaMemcpyDeviceToHost, nullptr, false);
}

cudaError_t cudaMemcpyFromSymbolAsync(void * to, const void * symbol, size_t size, size_t offset,
                                      cudaMemcpyKind kind, cudaStream_t stream) {
    return copy_symbol(symbol, offset, to, size, kind, cudaMemcpyDeviceToHost, stream, true);
}

cudaError_t cudaMemset(void * pointer, int value, size_t size) {
    return set(pointer, size, value, size, 1, nullptr, false);
}

cudaError_t cudaMemsetAsync(void * pointer, int value, size_t size, cudaStream_t stream) {
    return set(pointer, size, value, size, 1, stream, true);
}

cudaError_t cudaMemset2D(void * pointer, size_t pitch, int value, size_t width, size_t height) {
    return set(pointer, pitch, value, width, height, nullptr, false);
}

#if CUDART_VERSION >= 13000
static cudaError_t hint(const void * pointer, size_t size, cudaMemLocation place) {
    return call([&] {
        if (!is_known(pointer, size) || type_of(pointer) != cudaMemoryTypeManaged) return cudaErrorInvalidValue;
        return place.type == cudaMemLocationTypeDevice && place.id ? cudaErrorInvalidDevice : cudaSuccess;
    });
}
cudaError_t cudaMemPrefetchAsync(const void * pointer, size_t size, cudaMemLocation to, unsigned, cudaStream_t) {
    return hint(pointer, size, to);
}
cudaError_t cudaMemAdvise(const void * pointer, size_t size, cudaMemoryAdvise advice, cudaMemLocation place) {
    const bool has_place = advice == cudaMemAdviseSetPreferredLocation || advice >= cudaMemAdviseSetAccessedBy;
    return hint(pointer, size, has_place ? place : cudaMemLocation{});
}
#endif
}
