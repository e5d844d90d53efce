// The CUDA runtime: the device, and errors.
#include <cstdio>
#include <utility>

#include "api.h"
#include "kernels.h"
#include "memory.h"
#include "settings.h"
#include "streams.h"

using namespace emulator;

namespace {

int attribute_of(const cudaDeviceProp & device, cudaDeviceAttr attribute) {
#define IS(name, value) \
    case cudaDevAttr##name: return value
    switch (attribute) {
        IS(AsyncEngineCount, device.asyncEngineCount);
        IS(CanMapHostMemory, device.canMapHostMemory);
        IS(ClockRate, 1000 * settings().megahertz);
        IS(ComputeCapabilityMajor, device.major);
        IS(ComputeCapabilityMinor, device.minor);
        IS(ComputeMode, cudaComputeModeDefault);
        IS(ComputePreemptionSupported, device.computePreemptionSupported);
        IS(ConcurrentKernels, device.concurrentKernels);
        IS(ConcurrentManagedAccess, device.concurrentManagedAccess);
        IS(CooperativeLaunch, device.cooperativeLaunch);
        IS(EccEnabled, device.ECCEnabled);
        IS(GlobalMemoryBusWidth, device.memoryBusWidth);
        IS(GpuOverlap, 1);
        IS(HostNativeAtomicSupported, device.hostNativeAtomicSupported);
        IS(Integrated, device.integrated);
        IS(KernelExecTimeout, 0);
        IS(L2CacheSize, device.l2CacheSize);
        IS(ManagedMemory, device.managedMemory);
        IS(MaxBlockDimX, device.maxThreadsDim[0]);
        IS(MaxBlockDimY, device.maxThreadsDim[1]);
        IS(MaxBlockDimZ, device.maxThreadsDim[2]);
        IS(MaxBlocksPerMultiprocessor, device.maxBlocksPerMultiProcessor);
        IS(MaxGridDimX, device.maxGridSize[0]);
        IS(MaxGridDimY, device.maxGridSize[1]);
        IS(MaxGridDimZ, device.maxGridSize[2]);
        IS(MaxPitch, device.memPitch);
        IS(MaxRegistersPerBlock, device.regsPerBlock);
        IS(MaxRegistersPerMultiprocessor, device.regsPerMultiprocessor);
        IS(MaxSharedMemoryPerBlock, device.sharedMemPerBlock);
        IS(MaxSharedMemoryPerBlockOptin, device.sharedMemPerBlockOptin);
        IS(MaxSharedMemoryPerMultiprocessor, device.sharedMemPerMultiprocessor);
        IS(MaxTexture1DLayeredLayers, device.maxTexture1DLayered[1]);
        IS(MaxTexture1DLayeredWidth, device.maxTexture1DLayered[0]);
        IS(MaxTexture1DWidth, device.maxTexture1D);
        IS(MaxTexture2DHeight, device.maxTexture2D[1]);
        IS(MaxTexture2DLayeredHeight, device.maxTexture2DLayered[1]);
        IS(MaxTexture2DLayeredLayers, device.maxTexture2DLayered[2]);
        IS(MaxTexture2DLayeredWidth, device.maxTexture2DLayered[0]);
        IS(MaxTexture2DWidth, device.maxTexture2D[0]);
        IS(MaxTexture3DDepth, device.maxTexture3D[2]);
        IS(MaxTexture3DHeight, device.maxTexture3D[1]);
        IS(MaxTexture3DWidth, device.maxTexture3D[0]);
        IS(MaxThreadsPerBlock, device.maxThreadsPerBlock);
        IS(MaxThreadsPerMultiProcessor, device.maxThreadsPerMultiProcessor);
        IS(MemoryClockRate, 1000 * settings().memory_megahertz);
        IS(MemoryPoolsSupported, 1);
        IS(MultiProcessorCount, device.multiProcessorCount);
        IS(PageableMemoryAccess, device.pageableMemoryAccess);
        IS(PciBusId, device.pciBusID);
        IS(PciDeviceId, device.pciDeviceID);
        IS(PciDomainId, device.pciDomainID);
        IS(ReservedSharedMemoryPerBlock, device.reservedSharedMemPerBlock);
        IS(SurfaceAlignment, device.surfaceAlignment);
        IS(TccDriver, device.tccDriver);
        IS(TextureAlignment, device.textureAlignment);
        IS(TotalConstantMemory, device.totalConstMem);
        IS(UnifiedAddressing, device.unifiedAddressing);
        IS(WarpSize, device.warpSize);
        case cudaDeviceAttr(96): return 0;  // launches on several devices, whose name CUDA 13 dropped
        default: report::lacks("the attribute " + std::to_string(attribute) + " of cudaDeviceGetAttribute");
    }
}

template <class Body> cudaError_t on_device(int device, Body body) {
    report::note_program(report::Deed::asked);
    return call([&] { return device ? cudaErrorInvalidDevice : (body(), cudaSuccess); });
}

}  // namespace

extern "C" {

cudaError_t cudaPeekAtLastError() {
    if (last_error) report::noticed();
    return last_error;
}

cudaError_t cudaGetLastError() { return cudaPeekAtLastError(), std::exchange(last_error, cudaSuccess); }

cudaError_t cudaRuntimeGetVersion(int * version) { return answer(version, CUDART_VERSION); }
cudaError_t cudaDriverGetVersion(int * version) { return answer(version, CUDART_VERSION); }
cudaError_t cudaGetDeviceCount(int * count) {
    return report::note_program(report::Deed::asked), answer(count, 1);
}
cudaError_t cudaGetDevice(int * device) { return *device = 0, cudaSuccess; }
cudaError_t cudaSetDevice(int device) {
    return on_device(device, [] {});
}
cudaError_t cudaDeviceSynchronize() {
    return call([] { return unless_capturing(false) ?: wait_for_device(); });
}

cudaError_t cudaDeviceReset() {
    const std::lock_guard hold(api_lock);
    wait_for_device(), memory::release_all(), reset_variables();
    return last_error = kernel_failure = cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp * properties, int device) {
    return on_device(device, [&] { *properties = device_properties(); });
}

cudaError_t cudaDeviceGetAttribute(int * value, cudaDeviceAttr attribute, int device) {
    return on_device(device, [&] { *value = attribute_of(device_properties(), attribute); });
}

cudaError_t cudaDeviceGetPCIBusId(char * text, int size, int device) {
    return on_device(device, [&] { snprintf(text, size, "0000:00:00.0"); });
}

cudaError_t cudaDeviceGetStreamPriorityRange(int * least, int * greatest) {
    return answer(least, 0) ?: answer(greatest, 0);
}

// These only tune, or speak to a profiler.
cudaError_t cudaSetDeviceFlags(unsigned) { return nothing_to_do(); }
cudaError_t cudaDeviceSetLimit(cudaLimit, size_t) { return nothing_to_do(); }
cudaError_t cudaDeviceSetCacheConfig(cudaFuncCache) { return nothing_to_do(); }
cudaError_t cudaFuncSetCacheConfig(const void *, cudaFuncCache) { return nothing_to_do(); }
cudaError_t cudaProfilerStart() { return nothing_to_do(); }
cudaError_t cudaProfilerStop() { return nothing_to_do(); }
}
