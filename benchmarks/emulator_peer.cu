// See emulator_peer.py. Each figure is the least CPU time of several launches, taken in turns.
#define CL_TARGET_OPENCL_VERSION 200
#include <CL/cl.h>
#include <cooperative_groups.h>

#include <algorithm>
#include <cstdio>
#include <ctime>
#include <vector>

constexpr int n = 256, rounds = 7;

#define BODY                                                                            \
    SHARED float left[16][16], right[16][16];                                           \
    float sum = 0;                                                                      \
    for (int start = 0; start < n; start += 16) {                                       \
        left[Y][X] = a[ROW * n + start + X], right[Y][X] = b[(start + Y) * n + COLUMN]; \
        BARRIER;                                                                        \
        for (int k = 0; k < 16; ++k) sum += left[Y][k] * right[k][X];                   \
        BARRIER;                                                                        \
    }                                                                                   \
    c[ROW * n + COLUMN] = sum;
#define QUOTED(...) #__VA_ARGS__
#define TEXT(...) QUOTED(__VA_ARGS__)

const char * opencl =
    "kernel void product(global float * a, global float * b, global float * c, int n) {" TEXT(BODY) "}";
const char * options =
    "-DSHARED=local -DBARRIER=barrier(CLK_LOCAL_MEM_FENCE) -DX=get_local_id(0) "
    "-DY=get_local_id(1) -DCOLUMN=get_global_id(0) -DROW=get_global_id(1)";

#define SHARED __shared__
#define BARRIER __syncthreads()
#define X threadIdx.x
#define Y threadIdx.y
#define COLUMN (16 * blockIdx.x + X)
#define ROW (16 * blockIdx.y + Y)
__global__ void product(const float * a, const float * b, float * c, int n){BODY}

__global__ void meet() {
    cooperative_groups::this_grid().sync(), cooperative_groups::this_grid().sync();
}

template <class Run> void keep_least(double & least, Run run) {
    const clock_t start = clock();
    run();
    least = std::min(least, double(clock() - start) / CLOCKS_PER_SEC);
}

int main() {
    std::vector<float> input(n * n), ours(n * n), theirs(n * n);
    for (int i = 0; i < n * n; ++i) input[i] = i % 7;
    const size_t bytes = n * n * sizeof(float), all[] = {n, n}, group[] = {16, 16};

    cl_platform_id platform;
    cl_device_id device;
    if (clGetPlatformIDs(1, &platform, nullptr) ||
        clGetDeviceIDs(platform, CL_DEVICE_TYPE_CPU, 1, &device, nullptr))
        return fputs("PoCL was not found\n", stderr), 1;
    const cl_context context = clCreateContext(nullptr, 1, &device, nullptr, nullptr, nullptr);
    const cl_command_queue queue = clCreateCommandQueueWithProperties(context, device, nullptr, nullptr);
    const cl_program program = clCreateProgramWithSource(context, 1, &opencl, nullptr, nullptr);
    clBuildProgram(program, 1, &device, options, nullptr, nullptr);
    const cl_kernel kernel = clCreateKernel(program, "product", nullptr);
    cl_mem buffers[3];
    float * arrays[3];
    for (int i = 0; i < 3; ++i) {
        buffers[i] = clCreateBuffer(context, CL_MEM_COPY_HOST_PTR, bytes, input.data(), nullptr);
        clSetKernelArg(kernel, i, sizeof(cl_mem), &buffers[i]);
        cudaMalloc(&arrays[i], bytes), cudaMemcpy(arrays[i], input.data(), bytes, cudaMemcpyHostToDevice);
    }
    clSetKernelArg(kernel, 3, sizeof n, &n);

    double pocl = 1e9, emulator = 1e9;
    for (int round = 0; round < rounds; ++round) {
        keep_least(
            pocl, [&] { clEnqueueNDRangeKernel(queue, kernel, 2, 0, all, group, 0, 0, 0), clFinish(queue); });
        keep_least(emulator, [&] {
            product<<<dim3(n / 16, n / 16), dim3(16, 16)>>>(arrays[0], arrays[1], arrays[2], n);
            cudaDeviceSynchronize();
        });
    }
    clEnqueueReadBuffer(queue, buffers[2], true, 0, bytes, theirs.data(), 0, nullptr, nullptr);
    cudaMemcpy(ours.data(), arrays[2], bytes, cudaMemcpyDeviceToHost);
    if (ours != theirs) return fputs("the products differ\n", stderr), 1;
    printf("PoCL %.4f s, the emulator %.4f s: %.1f times as long\n", pocl, emulator, emulator / pocl);

    for (const int blocks : {528, 1056, 2112, 4224}) {
        double least = 1e9;
        for (int round = 0; round < 3; ++round)
            keep_least(least, [&] {
                cudaLaunchCooperativeKernel((void *) meet, blocks, 64, nullptr), cudaDeviceSynchronize();
            });
        printf("two grid.sync() of %d blocks: %.4f s\n", blocks, least);
    }
    return cudaGetLastError();
}
