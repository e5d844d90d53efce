// Prints what the runtime answers at each of its limits. It runs on a GPU and on the emulator alike.
#include <cassert>
#include <cstdio>
#include <cstring>

__global__ void idle() {}
__global__ void __launch_bounds__(128) bounded() {}
__global__ void traps() { __trap(); }
__global__ void asserts(int n) { assert(n == 0); }

__global__ void with_static(int * out) {
    __shared__ int values[1024];
    values[threadIdx.x] = threadIdx.x;
    __syncthreads();
    if (out) *out = values[*out];
}

__global__ void many_registers(float * x, int rounds) {
    float values[100] = {};
#pragma unroll 1
    for (int round = 0; round < rounds; ++round) {
#pragma unroll
        for (int i = 0; i < 100; ++i) values[i] = values[i] * x[round] + values[(i + 1) % 100] + x[i];
    }
#pragma unroll
    for (int i = 0; i < 100; ++i) if (rounds) x[i] = values[i];
}

static void say(const char * what, long long answer) { printf("%s: %lld\n", what, answer); }

static void said(const char * what, cudaError_t code) {
    printf("%s: %s\n", what, cudaGetErrorName(code));
    cudaGetLastError();
}

#define LAUNCH(...) (__VA_ARGS__, said(#__VA_ARGS__, cudaGetLastError()))
#define CALL(...) said(#__VA_ARGS__, __VA_ARGS__)

static void launches() {
    const auto dynamic = cudaFuncAttributeMaxDynamicSharedMemorySize;
    LAUNCH(idle<<<dim3(1, 65535), 1>>>());
    LAUNCH(idle<<<dim3(1, 65536), 1>>>());
    LAUNCH(idle<<<dim3(1, 1, 65536), 1>>>());
    LAUNCH(idle<<<1u << 31, 1>>>());
    LAUNCH(idle<<<0, 1>>>());
    LAUNCH(idle<<<1, 0>>>());
    LAUNCH(idle<<<1, 1024>>>());
    LAUNCH(idle<<<1, 1025>>>());
    LAUNCH(idle<<<1, dim3(32, 33)>>>());
    LAUNCH(idle<<<1, dim3(1, 1, 64)>>>());
    LAUNCH(idle<<<1, dim3(1, 1, 65)>>>());
    LAUNCH(bounded<<<1, dim3(32, 4)>>>());
    LAUNCH(bounded<<<1, 129>>>());
    LAUNCH(many_registers<<<1, 256>>>(nullptr, 0));
    LAUNCH(many_registers<<<1, 1024>>>(nullptr, 0));
    LAUNCH(idle<<<1, 1, 49152>>>());
    LAUNCH(idle<<<1, 1, 49153>>>());
    LAUNCH(with_static<<<1, 1, 45056>>>(nullptr));
    LAUNCH(with_static<<<1, 1, 45057>>>(nullptr));
    CALL(cudaFuncSetAttribute(with_static, dynamic, 228353));
    CALL(cudaFuncSetAttribute(with_static, dynamic, 228352));
    LAUNCH(with_static<<<1, 1, 228352>>>(nullptr));
    LAUNCH(with_static<<<1, 1, 228353>>>(nullptr));
    CALL(cudaLaunchCooperativeKernel((void *) idle, 264, 1024, nullptr));
    CALL(cudaLaunchCooperativeKernel((void *) idle, 265, 1024, nullptr));
    CALL(cudaLaunchCooperativeKernel((void *) idle, 1, 1025, nullptr));
    CALL(cudaLaunchKernel((void *) say, 1, 1, nullptr));
    cudaLaunchConfig_t tall = {dim3(1, 65536), dim3(1)}, wide = {dim3(1), dim3(1025)};
    CALL(cudaLaunchKernelEx(&tall, idle));
    CALL(cudaLaunchKernelEx(&wide, idle));
    CALL(cudaDeviceSynchronize());

    int blocks;
    cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, idle, 32, 0);
    say("resident blocks of 32 threads", blocks);
    cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, with_static, 64, 40000);
    say("resident blocks with 44 KB", blocks);
    cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, many_registers, 256, 0);
    say("resident blocks with many registers", blocks);
}

static void memory() {
    char * device, * none, host[256];
    CALL(cudaMalloc(&none, 1ull << 40));
    CALL(cudaMalloc(&none, 0));
    say("an empty allocation is null", !none);
    CALL(cudaMalloc(&device, 100));
    say("an allocation's address modulo 256", (size_t) device % 256);
    CALL(cudaMemcpy(device, host, 100, cudaMemcpyHostToDevice));
    CALL(cudaMemcpy(device, host, 101, cudaMemcpyHostToDevice));
    CALL(cudaMemcpy(host, device + 1, 100, cudaMemcpyDeviceToHost));
    CALL(cudaMemcpy(host, nullptr, 0, cudaMemcpyDeviceToHost));
    CALL(cudaMemcpy(host, nullptr, 1, cudaMemcpyDeviceToHost));
    CALL(cudaMemcpy2D(device, 10, host, 20, 11, 2, cudaMemcpyHostToDevice));
    CALL(cudaMemset(device, 0, 101));
    CALL(cudaMemset(host, 0, 1));
    CALL(cudaFree(device + 4));
    CALL(cudaFree(device));
    CALL(cudaFree(device));
    CALL(cudaFree(nullptr));
    CALL(cudaSetDevice(99));
}

static void properties() {
    cudaDeviceProp device;
    cudaGetDeviceProperties(&device, 0);
#define SHOW(field) say(#field, device.field)
    SHOW(major), SHOW(minor), SHOW(multiProcessorCount), SHOW(warpSize), SHOW(maxThreadsPerBlock);
    SHOW(maxThreadsPerMultiProcessor), SHOW(maxBlocksPerMultiProcessor), SHOW(regsPerBlock);
    SHOW(sharedMemPerBlock), SHOW(sharedMemPerBlockOptin), SHOW(sharedMemPerMultiprocessor);
    SHOW(reservedSharedMemPerBlock), SHOW(cooperativeLaunch), SHOW(maxGridSize[0]), SHOW(maxThreadsDim[2]);
}

int main(int count, char ** words) {
    if (count == 1) {
        launches(), memory(), properties();
        return 0;
    }
    // These spoil the context, so each needs a process of its own.
    if (strcmp(words[1], "trap")) LAUNCH(asserts<<<1, 1>>>(1));
    else LAUNCH(traps<<<1, 1>>>());
    void * device;
    CALL(cudaDeviceSynchronize());
    CALL(cudaMalloc(&device, 1));
}
