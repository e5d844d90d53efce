// Small programs, of which `streams NAME` runs one.
#include <cublas_v2.h>

#include "programs.h"

static int *x, *y, *pinned;
static cudaStream_t a, b, blocking;
static cudaEvent_t event, joined;
static cudaGraph_t graph;

__global__ void fill(int * to) { to[threadIdx.x] = threadIdx.x; }
__global__ void move(int * to, const int * from) { to[threadIdx.x] = from[threadIdx.x]; }
__global__ void answer(volatile int * flags, int asked) {
    while (flags[0] != asked) {}
    flags[1] = asked;
}

__global__ void relay(int * to, const int * from, bool triggers_first, bool waits) {
    if (triggers_first) cudaTriggerProgrammaticLaunchCompletion();
    if (waits) cudaGridDependencySynchronize();
    if (to) to[threadIdx.x] = from[threadIdx.x];
}

static void launch_early(int * to, bool triggers_first, bool waits) {
    cudaLaunchAttribute early = {cudaLaunchAttributeProgrammaticStreamSerialization};
    early.val.programmaticStreamSerializationAllowed = 1;
    const cudaLaunchConfig_t config = {1, 32, 0, a, &early, 1};
    cudaLaunchKernelEx(&config, relay, to, x, triggers_first, waits);
}

static void wait(cudaStream_t waiting, cudaStream_t awaited, cudaEvent_t by = event) {
    cudaEventRecord(by, awaited), cudaStreamWaitEvent(waiting, by);
}

static void run_graph(bool waits) {
    cudaGraphExec_t instance;
    cudaStreamBeginCapture(a, cudaStreamCaptureModeGlobal), wait(b, a);
    fill<<<1, 32, 0, a>>>(x);
    if (waits) wait(b, a);
    move<<<1, 32, 0, b>>>(y, x);
    wait(a, b, joined);
    WANT(cudaSuccess, cudaStreamEndCapture(a, &graph));
    cudaGraphInstantiate(&instance, graph), cudaGraphLaunch(instance, a), cudaGraphLaunch(instance, b);
}

PROGRAM(race_between_streams) { fill<<<1, 32, 0, a>>>(x), move<<<1, 32, 0, b>>>(y, x); }
PROGRAM(race_with_a_copy) {
    move<<<1, 32, 0, a>>>(y, x), cudaMemcpyAsync(x, pinned, 4, cudaMemcpyDefault, b);
}
PROGRAM(race_with_the_legacy_stream) { cudaMemset(x, 0, 128), move<<<1, 32, 0, a>>>(y, x); }
PROGRAM(race_with_a_copy_from_pageable_memory) {
    cudaMemcpy(x, &failed, 1, cudaMemcpyDefault), move<<<1, 32, 0, a>>>(y, x);
}
PROGRAM(race_with_an_allocation) { cudaMallocAsync(&x, 128, a), fill<<<1, 32, 0, b>>>(x); }
PROGRAM(race_between_branches_of_a_graph) { run_graph(false); }
PROGRAM(race_of_a_kernel_that_starts_early) { fill<<<1, 32, 0, a>>>(x), launch_early(y, false, false); }

PROGRAM(race_with_the_kernel_before_last) {
    fill<<<1, 32, 0, a>>>(x), launch_early(nullptr, true, true), launch_early(y, false, false);
}

PROGRAM(race_after_an_event_that_came_too_soon) {
    wait(b, a), fill<<<1, 32, 0, a>>>(x), move<<<1, 32, 0, b>>>(y, x);
}

PROGRAM(barrier_at_a_flag_that_no_stream_sets) { answer<<<1, 1, 0, a>>>(x, 7); }

PROGRAM(correct_with_an_event) { fill<<<1, 32, 0, a>>>(x), wait(b, a), move<<<1, 32, 0, b>>>(y, x); }
PROGRAM(correct_on_a_blocking_stream) {
    cudaMemset(x, 0, 128), move<<<1, 32, 0, blocking>>>(y, x), fill<<<1, 32>>>(y);
}
PROGRAM(correct_in_a_graph) { run_graph(true); }
PROGRAM(correct_when_an_early_kernel_waits) { fill<<<1, 32, 0, a>>>(x), launch_early(y, true, true); }

PROGRAM(correct_after_a_kernel_that_waited_first) {
    fill<<<1, 32, 0, a>>>(x), launch_early(nullptr, false, true), launch_early(y, false, false);
}

PROGRAM(correct_when_the_host_and_a_kernel_take_turns) {
    volatile int * flags = pinned;
    for (int turn : {1, 2}) answer<<<1, 1, 0, a>>>(pinned, turn);
    WANT(cudaErrorNotReady, cudaStreamQuery(a));
    for (int turn : {1, 2})
        for (flags[0] = turn; flags[1] != turn;) {}
}

__constant__ int table[32] = {5};
__global__ void look_up(int * to) { *to = table[0] + table[1]; }

PROGRAM(correct_with_symbols_and_managed_memory) {
    int *managed, two = 2, found[2];
    cudaMallocManaged(&managed, 4), cudaMemcpyToSymbol(table, &two, 4, 4);
    look_up<<<1, 1>>>(managed);
    cudaMemcpyFromSymbol(found, table, 8);
    WANT(true, *managed == 7 && found[0] == 5 && found[1] == 2);
    WANT(cudaErrorInvalidValue, cudaMemcpyToSymbol(table, &two, 4, 128));
    WANT(cudaErrorInvalidSymbol, cudaMemcpyToSymbol(two, &two, 4));
}

PROGRAM(correct_errors_of_captures) {
    const auto begin = [](cudaStream_t stream) {
        cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
    };
    const auto is_broken = [](cudaStream_t stream) {
        return cudaStreamEndCapture(stream, &graph) == cudaErrorStreamCaptureInvalidated && !graph;
    };
    begin(a), WANT(cudaErrorStreamCaptureUnsupported, cudaStreamSynchronize(a)), WANT(true, is_broken(a));
    begin(a), WANT(cudaErrorStreamCaptureUnsupported, cudaMalloc(&y, 4)), WANT(true, is_broken(a));
    begin(blocking), WANT(cudaErrorStreamCaptureImplicit, cudaMemset(x, 0, 4)),
        WANT(true, is_broken(blocking));
    begin(a), begin(b), cudaEventRecord(event, a);
    WANT(cudaErrorStreamCaptureMerge, cudaStreamWaitEvent(b, event)), WANT(true, is_broken(b));
    WANT(cudaErrorCapturedEvent, cudaEventQuery(event)), WANT(true, is_broken(a));
    begin(a), wait(b, a), fill<<<1, 32, 0, b>>>(x);
    WANT(cudaErrorStreamCaptureUnjoined, cudaStreamEndCapture(a, &graph));
    WANT(cudaErrorIllegalState, cudaStreamEndCapture(a, &graph));
}

PROGRAM(correct_errors_of_arguments) {
    float time, one = 1;
    WANT(cudaErrorInvalidMemcpyDirection, cudaMemcpy(x, y, 4, cudaMemcpyKind(9)));
    WANT(cudaErrorInvalidResourceHandle, cudaEventElapsedTime(&time, event, joined));
    WANT(cudaErrorHostMemoryAlreadyRegistered, cudaHostRegister(pinned, 4, 0));
    WANT(cudaErrorInvalidValue, cudaFreeHost(x));
    cublasHandle_t blas;
    cublasCreate(&blas);
    const auto multiply = [&](cudaDataType left, cudaDataType right, cudaDataType sums,
                              cublasComputeType_t how) {
        return cublasGemmEx(blas, CUBLAS_OP_N, CUBLAS_OP_N, 2, 2, 2, &one, x, left, 2, x, right, 2, &one, y,
                            sums, 2, how, CUBLAS_GEMM_DEFAULT);
    };
    WANT(CUBLAS_STATUS_NOT_SUPPORTED, multiply(CUDA_R_16F, CUDA_R_32F, CUDA_R_32F, CUBLAS_COMPUTE_32F));
    WANT(CUBLAS_STATUS_NOT_SUPPORTED, multiply(CUDA_R_16BF, CUDA_R_16BF, CUDA_R_16BF, CUBLAS_COMPUTE_16F));
    WANT(CUBLAS_STATUS_NOT_SUPPORTED, multiply(CUDA_R_32F, CUDA_R_32F, CUDA_R_16F, CUBLAS_COMPUTE_32F));
}

int main(int, char ** words) {
    cudaMalloc(&x, 128), cudaMalloc(&y, 128), cudaMallocHost(&pinned, 8), pinned[0] = pinned[1] = 0;
    cudaStreamCreateWithFlags(&a, cudaStreamNonBlocking),
        cudaStreamCreateWithFlags(&b, cudaStreamNonBlocking);
    cudaStreamCreate(&blocking), cudaEventCreate(&event), cudaEventCreate(&joined);
    programs.at(words[1])();
    return cudaDeviceSynchronize() || failed;
}
