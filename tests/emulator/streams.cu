// Small programs, of which `streams NAME` runs one.
#include <cublas_v2.h>
#include <cuda.h>

#include <cstring>
#include <thread>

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

static void build_graph(bool has_edge) {
    cudaGraphNode_t first, second;
    cudaGraphExec_t instance;
    void *to_x[] = {&x}, *x_to_y[] = {&y, &x}, *x_to_host[] = {&pinned, &x};
    cudaKernelNodeParams filling = {(void *) fill, 1, 32, 0, to_x}, moving = {(void *) move, 1, 2, 0, x_to_y};
    cudaGraphCreate(&graph, 0), cudaGraphAddKernelNode(&first, graph, nullptr, 0, &filling);
    cudaGraphAddKernelNode(&second, graph, &first, has_edge, &moving), cudaGraphInstantiate(&instance, graph);
    moving.kernelParams = x_to_host, cudaGraphExecKernelNodeSetParams(instance, second, &moving);
    cudaGraphLaunch(instance, a), cudaStreamSynchronize(a), WANT(1, pinned[1]);
}

PROGRAM(correct_in_a_graph_with_an_edge) { build_graph(true); }
PROGRAM(race_in_a_graph_with_no_edge) { build_graph(false); }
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

__global__ void delay(long cycles) {
    for (const long start = clock64(); clock64() - start < cycles;) {}
}

PROGRAM(correct_with_a_delay) { delay<<<1, 1>>>(1e8); }

PROGRAM(correct_through_the_driver) {
    const char * ptx =
        ".version 8.0\n.target sm_75\n.address_size 64\n.visible .global .u32 kept;\n"
        ".visible .entry keep(.param .u8 pad, .param .u32 value)\n"
        "{ .reg .u32 r; ld.param.u32 r, [value]; st.global.u32 [kept], r; ret; }";
    CUmodule module;
    CUfunction keep;
    CUdeviceptr kept;
    int packed[] = {0, 7}, found;
    size_t size = sizeof packed;
    void *listed[] = {packed, &size}, *extra[] = {CU_LAUNCH_PARAM_BUFFER_POINTER, packed,
                                                  CU_LAUNCH_PARAM_BUFFER_SIZE, &size, CU_LAUNCH_PARAM_END};
    CUlinkState linker;
    char log[] = "stale";
    CUjit_option options[] = {CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};
    void *values[] = {log, (void *) sizeof log}, *image;
    cuInit(0), cuLinkCreate(2, options, values, &linker);
    cuLinkAddData(linker, CU_JIT_INPUT_PTX, (void *) ptx, strlen(ptx) + 1, "", 0, nullptr, nullptr);
    cuLinkComplete(linker, &image, nullptr), WANT(0, log[0]);
    cuModuleLoadData(&module, image), cuLinkDestroy(linker), cuModuleGetGlobal(&kept, nullptr, module, "kept");
    WANT(CUDA_ERROR_NOT_FOUND, cuModuleGetFunction(&keep, module, "kee")),
        cuModuleGetFunction(&keep, module, "keep");
    cuLaunchKernel(keep, 1, 1, 1, 1, 1, 1, 0, nullptr, listed, nullptr), cuMemcpyDtoH(&found, kept, 4),
        WANT(8, found);
    cuLaunchKernel(keep, 1, 1, 1, 1, 1, 1, 0, nullptr, nullptr, extra), cuMemcpyDtoH(&found, kept, 4),
        WANT(7, found);
    std::thread([&] { WANT(CUDA_ERROR_INVALID_CONTEXT, cuMemAlloc(&kept, 4)); }).join();
    WANT(cudaSuccess, cudaGetLastError());
}

// Its two rows are 0 1 2 3 and 4 5 6 7.
static cudaTextureObject_t texture(cudaTextureAddressMode mode, cudaTextureFilterMode filter) {
    const float texels[] = {0, 1, 2, 3, 4, 5, 6, 7};
    const cudaChannelFormatDesc format = cudaCreateChannelDesc<float>();
    cudaResourceDesc resource = {cudaResourceTypeArray};
    cudaTextureDesc how = {{mode, mode}, filter};
    cudaTextureObject_t made;
    how.normalizedCoords = true, cudaMallocArray(&resource.res.array.array, &format, 4, 2);
    cudaMemcpy2DToArray(resource.res.array.array, 0, 0, texels, 16, 16, 2, cudaMemcpyHostToDevice);
    return cudaCreateTextureObject(&made, &resource, &how, nullptr), made;
}

__global__ void sample(int * to, cudaTextureObject_t from, float x, float y) {
    *to = 100 * tex2D<float>(from, x / 4, y / 2);
}
__global__ void fetch(int * to, cudaTextureObject_t from) {
    to[threadIdx.x] = tex1Dfetch<short2>(from, threadIdx.x).y;
}

static void fetch_from_x(cudaStream_t stream) {
    cudaResourceDesc resource = {cudaResourceTypeLinear};
    const cudaTextureDesc how = {};
    cudaTextureObject_t made;
    resource.res.linear = {x, cudaCreateChannelDesc<short2>(), 4};
    cudaCreateTextureObject(&made, &resource, &how, nullptr);
    cudaMemsetAsync(x, 0xfe, 8, a), fetch<<<1, 2, 0, stream>>>(pinned, made), cudaDeviceSynchronize();
    WANT(true, pinned[0] == short(0xfefe) && pinned[1] == 0);
}

PROGRAM(race_through_a_texture) { fetch_from_x(b); }

PROGRAM(correct_values_of_textures) {
    const auto at = [](cudaTextureObject_t from, float x, float y) {
        return sample<<<1, 1>>>(pinned, from, x, y), cudaDeviceSynchronize(), *pinned;
    };
    fetch_from_x(a);
    WANT(700, at(texture(cudaAddressModeClamp, cudaFilterModePoint), 5.5, 1.5));
    WANT(500, at(texture(cudaAddressModeWrap, cudaFilterModePoint), 5.5, -0.5));
    WANT(200, at(texture(cudaAddressModeMirror, cudaFilterModePoint), 5.5, -0.5));
    WANT(325, at(texture(cudaAddressModeClamp, cudaFilterModeLinear), 1.75, 1));
    WANT(350, at(texture(cudaAddressModeBorder, cudaFilterModeLinear), 4, 1.5));
    WANT(150, at(texture(cudaAddressModeWrap, cudaFilterModeLinear), 0, 0.5));
}

__global__ void sample_integer(int * to, cudaTextureObject_t from) { *to = tex2D<short2>(from, 1, 0).y; }

PROGRAM(correct_values_of_the_drivers_textures) {
    const short texels[] = {0, 0, 0, 0, 0, 0, 32767, -32767};
    const CUDA_ARRAY_DESCRIPTOR format = {2, 1, CU_AD_FORMAT_SIGNED_INT16, 2};
    CUDA_RESOURCE_DESC resource = {CU_RESOURCE_TYPE_ARRAY};
    CUDA_TEXTURE_DESC how = {};
    CUDA_MEMCPY2D copy = {0, 1, CU_MEMORYTYPE_HOST, texels};
    CUtexObject scaled, whole;
    cuArrayCreate(&resource.res.array.hArray, &format), cuTexObjectCreate(&scaled, &resource, &how, nullptr);
    how.flags = CU_TRSF_READ_AS_INTEGER, cuTexObjectCreate(&whole, &resource, &how, nullptr);
    copy.dstMemoryType = CU_MEMORYTYPE_ARRAY, copy.dstArray = resource.res.array.hArray;
    copy.srcPitch = copy.WidthInBytes = 8, copy.Height = 1, WANT(CUDA_SUCCESS, cuMemcpy2D(&copy));
    sample_integer<<<1, 1>>>(pinned, whole), sample<<<1, 1>>>(pinned + 1, scaled, 4, 0),
        cudaDeviceSynchronize();
    WANT(-32767, pinned[0]), WANT(100, pinned[1]);
    WANT(CUDA_SUCCESS, cuTexObjectDestroy(whole)), WANT(CUDA_SUCCESS, cuArrayDestroy(copy.dstArray));
}

PROGRAM(correct_flags_of_a_stream) {
    cudaStream_t stream;
    unsigned flags;
    cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), cudaStreamGetFlags(stream, &flags);
    WANT(cudaStreamNonBlocking, flags);
}

// Batches of 2 by 2 matrices.
static void square(const void * from, int * to, int stride) {
    const float one = 1, zero = 0, *factor = (const float *) from;
    cublasHandle_t blas;
    cublasCreate(&blas);
    cublasSgemmStridedBatched(blas, CUBLAS_OP_N, CUBLAS_OP_N, 2, 2, 2, &one, factor, 2, 0, factor, 2, 0,
                              &zero, (float *) to, 2, stride, 2);
}

PROGRAM(correct_products_of_doubles_with_a_vector) {
    const double one = 1, zero = 0, tiny = 0x1p-40, given[] = {1, 2, 3, 4, 5, 6, 1, tiny, 0};
    double *matrix = (double *) x, found[3];
    cublasHandle_t blas;
    cublasCreate(&blas), cublasSetMatrix(3, 3, 8, given, 3, matrix, 3);
    for (const auto op : {CUBLAS_OP_N, CUBLAS_OP_T}) {
        cublasDgemv(blas, op, 2, 3, &one, matrix, 2, matrix + 6, 1, &zero, (double *) y, 2);
        cublasGetVector(3, 8, y, 2, found, 1);
        WANT(true, op ? found[2] == 5 + 6 * tiny : found[1] == 2 + 4 * tiny);
    }
}

PROGRAM(correct_when_batches_share_a_factor) { square(x, y, 4); }
PROGRAM(race_between_batches_in_a_call) { square(x, y, 2); }
PROGRAM(race_of_a_product_with_its_factor_in_a_call) { square(x, x, 4); }
PROGRAM(misaligned_factor_in_a_call) { square((char *) x + 2, y, 4); }
PROGRAM(race_of_a_copy_with_itself_in_a_call) { cudaMemcpy(x + 1, x, 8, cudaMemcpyDefault); }
PROGRAM(race_after_an_ignored_query) {
    fill<<<1, 32, 0, a>>>(x), cudaStreamQuery(a), move<<<1, 32, 0, b>>>(y, x);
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

PROGRAM(race_on_a_workspace_in_a_call) {
    const float one = 1, zero = 0, *factor = (float *) x;
    void * workspace;
    cublasHandle_t blas;
    cudaMalloc(&workspace, 1024), cublasCreate(&blas);
    for (const cudaStream_t stream : {a, b}) {
        cublasSetStream(blas, stream), cublasSetWorkspace(blas, workspace, 1024);
        cublasSgemm(blas, CUBLAS_OP_N, CUBLAS_OP_N, 1, 1, 1, &one, factor, 1, factor, 1, &zero,
                    (float *) y + (stream == b), 1);
    }
}

PROGRAM(correct_errors_of_updates) {
    const auto update = [](auto before, auto after) {
        const auto capture = [](auto body) {
            cudaStreamBeginCapture(a, cudaStreamCaptureModeGlobal), body(), cudaStreamEndCapture(a, &graph);
        };
        cudaGraphExec_t instance;
        cudaGraphExecUpdateResultInfo info;
        capture(before), cudaGraphInstantiate(&instance, graph), capture(after);
        const cudaError_t error = cudaGraphExecUpdate(instance, graph, &info);
        return WANT(info.result ? cudaErrorGraphExecUpdateFailure : cudaSuccess, error), info.result;
    };
    const auto two = [](cudaStream_t second, bool waits) {
        return [=] {
            wait(b, a), fill<<<1, 32, 0, a>>>(x);
            if (waits) wait(b, a);
            fill<<<1, 32, 0, second>>>(y), wait(a, b, joined);
        };
    };
    const auto copy = [](int * from) { return [=] { cudaMemcpyAsync(y, from, 4, cudaMemcpyDefault, a); }; };
    WANT(cudaGraphExecUpdateSuccess, update(two(a, false), two(b, true)));
    WANT(cudaGraphExecUpdateSuccess, update(copy(x), copy(x + 1)));
    WANT(cudaGraphExecUpdateErrorTopologyChanged, update(two(a, false), two(b, false)));
    WANT(cudaGraphExecUpdateErrorNodeTypeChanged, update(copy(x), [] { fill<<<1, 32, 0, a>>>(x); }));
    WANT(cudaGraphExecUpdateErrorParametersChanged, update(copy(x), copy(pinned)));
}

PROGRAM(correct_errors_of_arguments) {
    float time, one = 1;
    WANT(cudaErrorInvalidMemcpyDirection, cudaMemcpy(x, y, 4, cudaMemcpyKind(9)));
    WANT(cudaErrorInvalidResourceHandle, cudaEventElapsedTime(&time, event, joined));
    WANT(cudaErrorHostMemoryAlreadyRegistered, cudaHostRegister(pinned, 4, 0));
    WANT(cudaErrorInvalidValue, cudaFreeHost(x));
    WANT(cudaErrorInvalidValue, cudaMemcpyAsync(pinned, x, 12, cudaMemcpyDefault));
    WANT(cudaErrorInvalidValue, cudaMallocManaged(&y, 4, 0));
    WANT(cudaErrorInvalidValue, cudaMemPrefetchAsync(x, 4, {cudaMemLocationTypeDevice, 0}, 0, a));
    cudaGraphExec_t stale;
    cudaGraphCreate(&graph, 0), cudaGraphInstantiate(&stale, graph), cudaGraphExecDestroy(stale);
    WANT(cudaErrorInvalidValue, cudaGraphLaunch(stale, a));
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
