// A CUDA runtime, to preload, whose device is the host's memory and whose kernels do nothing.
// It refuses a launch that the real one would refuse for its dimensions.
#include <cstdlib>
#include <cstring>
#include <cuda_runtime_api.h>

static cudaError_t last_error;
static dim3 next_grid, next_block;

static cudaError_t launch(dim3 grid, dim3 block) {
    const bool fits = grid.y <= 65535 && grid.z <= 65535 && block.x * block.y * block.z <= 1024;
    return fits ? cudaSuccess : last_error = cudaErrorInvalidConfiguration;
}

extern "C" {
cudaError_t cudaGetDeviceCount(int * count) { *count = 1; return cudaSuccess; }
cudaError_t cudaGetDevice(int * device) { *device = 0; return cudaSuccess; }
cudaError_t cudaSetDevice(int) { return cudaSuccess; }
cudaError_t cudaDeviceGetAttribute(int * value, cudaDeviceAttr, int) { *value = 0; return cudaSuccess; }
cudaError_t cudaDeviceGetPCIBusId(char *, int, int) { return cudaSuccess; }
cudaError_t cudaGetDeviceProperties(cudaDeviceProp * device, int) {
    *device = {};
    strcpy(device->name, "a stand-in that runs no kernel");
    device->major = 9;
    device->warpSize = 32;
    device->totalGlobalMem = size_t(80) << 30;
    device->sharedMemPerBlockOptin = 227 << 10;
    return cudaSuccess;
}

cudaError_t cudaMalloc(void ** pointer, size_t size) {
    return posix_memalign(pointer, 256, size) ? cudaErrorMemoryAllocation : cudaSuccess;
}
cudaError_t cudaFree(void * pointer) { free(pointer); return cudaSuccess; }
cudaError_t cudaMemsetAsync(void * to, int value, size_t size, cudaStream_t) { memset(to, value, size); return cudaSuccess; }
cudaError_t cudaMemcpyAsync(void * to, const void * from, size_t size, cudaMemcpyKind, cudaStream_t) {
    memcpy(to, from, size);
    return cudaSuccess;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t * stream, unsigned) { *stream = cudaStreamPerThread; return cudaSuccess; }
cudaError_t cudaStreamSynchronize(cudaStream_t) { return cudaSuccess; }
cudaError_t cudaStreamDestroy(cudaStream_t) { return cudaSuccess; }
cudaError_t cudaGetLastError() { const cudaError_t error = last_error; last_error = cudaSuccess; return error; }

cudaError_t cudaFuncSetAttribute(const void *, cudaFuncAttribute, int) { return cudaSuccess; }
cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t * how, const void *, void **) { return launch(how->gridDim, how->blockDim); }

// What nvcc turns kernel<<<grid, block>>>() into.
unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t, void *) { next_grid = grid; next_block = block; return 0; }
cudaError_t __cudaPopCallConfiguration(dim3 * grid, dim3 * block, size_t *, void *) { *grid = next_grid; *block = next_block; return cudaSuccess; }
cudaError_t __cudaGetKernel(void **, const void *) { return cudaSuccess; }
cudaError_t __cudaLaunchKernel(void *, dim3 grid, dim3 block, void **, size_t, cudaStream_t) { return launch(grid, block); }
}
