// A stand-in for libcuda.so.1, declared by the real cuda.h. It runs kernels that the host's compiler built
// from their source, a block's threads taking turns. It tests the runner and the cases, and no GPU code.

#include <cuda.h>
#include <dlfcn.h>
#include <elf.h>
#include <sys/stat.h>
#include <ucontext.h>

#include <cstdio>
#include <cstring>
#include <utility>
#include <vector>

#define __global__
#define __device__
#define __shared__
#define __grid_constant__
#define __launch_bounds__(threads)

struct { unsigned x; } threadIdx, blockIdx, blockDim, gridDim;

// What this driver keeps in a CUtensorMap: of floats, in two dimensions.
struct Map { const char * data; uint64_t size[2], stride; uint32_t box[2]; };

struct Copy {
    Map map; float * target; int32_t corner[2]; uint64_t * barrier;

    size_t bytes() const { return map.box[0] * map.box[1] * sizeof(float); }

    void land() const {
        for (uint64_t i = 0; i < map.box[0] * map.box[1]; i++) {
            const uint64_t x = corner[0] + i % map.box[0], y = corner[1] + i / map.box[0];
            target[i] = x < map.size[0] && y < map.size[1] ? ((const float *) (map.data + y * map.stride))[x] : 0;
        }
    }
};

constexpr int MOST_SHARED = 227 << 10;
alignas(128) char shared[MOST_SHARED] asm("tiles");
static std::vector<Copy> copies;
static ucontext_t scheduler, threads[1024];
static unsigned shared_size, idle_turns, arrivals, syncs;
static bool failed, ended[1024];

static void yield() { swapcontext(&threads[threadIdx.x], &scheduler); }
static void __trap() { failed = true; yield(); }
static void require(bool holds, const char * fault) { if (!holds) { puts(fault); __trap(); } }
static bool is_shared(void * start, size_t size) { return start >= shared && (char *) start + size <= shared + shared_size; }

static void __syncthreads() {
    const unsigned mine = syncs;
    idle_turns = 0;
    if (++arrivals == blockDim.x) { arrivals = 0; syncs++; }
    while (syncs == mine) { yield(); }
}

static float __shfl_xor_sync(unsigned, float value, int distance) {
    static float offered[2][1024];
    float * values = offered[syncs % 2];
    values[threadIdx.x] = value;
    __syncthreads();
    return values[threadIdx.x ^ distance];
}

#include "accumulate.cu"
#include "probe.cu"
#include "tma_weights.cu"

struct CUfunc_st { void * address; void (*call)(void **); int allowed_shared = 48 << 10; };

template <typename... Types, size_t... I>
void call(void (*kernel)(Types...), void ** values, std::index_sequence<I...>) { kernel(*(Types *) values[I]...); }

template <typename... Types>
constexpr auto positions(void (*)(Types...)) { return std::index_sequence_for<Types...>(); }

template <auto... Kernels>
std::vector<CUfunc_st> list() {
    return { { (void *) Kernels, [](void ** values) { call(Kernels, values, positions(Kernels)); } }... };
}

static auto functions = list<
    accumulate, echo<unsigned short>, poke, matvec_plain<1>, matvec_plain<3>,
    matvec_tma<1, 1>, matvec_tma<2, 1>, matvec_tma<3, 1>, matvec_tma<4, 1>,
    matvec_tma<1, 3>, matvec_tma<2, 3>, matvec_tma<3, 3>, matvec_tma<4, 3>>();
static CUfunction launched;
static void ** parameters;

static void run_block() {
    static char stacks[1024][1 << 14];
    memset(shared, 0xff, shared_size);
    for (unsigned i = 0; i < blockDim.x; i++) {
        getcontext(&threads[i]);
        threads[i].uc_stack = { stacks[i], 0, sizeof(stacks[i]) };
        threads[i].uc_link = &scheduler;
        ended[i] = false;
        makecontext(&threads[i], [] { launched->call(parameters); ended[threadIdx.x] = true; idle_turns = 0; }, 0);
    }
    for (unsigned left = blockDim.x; left && !failed; failed |= ++idle_turns > 3) {  // idle: a deadlock
        for (threadIdx.x = 0; threadIdx.x < blockDim.x && !failed; threadIdx.x++) {
            if (!ended[threadIdx.x]) {
                swapcontext(&scheduler, &threads[threadIdx.x]);
                left -= ended[threadIdx.x];
            }
        }
    }
    failed |= !copies.empty();  // one outlives its block
}

static CUresult valid(bool holds) { return holds ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE; }

extern "C" int kernel_failed() { return failed; }
CUresult cuGetErrorName(CUresult, const char ** text) { *text = "CUDA_ERROR"; return CUDA_SUCCESS; }
CUresult cuGetErrorString(CUresult, const char ** text) { *text = "refused"; return CUDA_SUCCESS; }
CUresult cuModuleUnload(CUmodule) { return CUDA_SUCCESS; }

CUresult cuModuleLoad(CUmodule * module, const char * path) {
    Elf64_Ehdr header;
    struct stat status;
    *module = CUmodule(1);
    FILE * file = fopen(path, "rb");
    return valid(file && fread(&header, sizeof(header), 1, file) && !fclose(file) && !stat(path, &status) &&
                 header.e_machine == EM_CUDA && header.e_phoff + header.e_phnum * header.e_phentsize <= size_t(status.st_size));
}

// The host's compiler mangles names as NVRTC does.
CUresult cuModuleGetFunction(CUfunction * found, CUmodule, const char * name) {
    for (CUfunc_st & function : functions) {
        if (function.address == dlsym(dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD), name)) {
            *found = &function;
            return CUDA_SUCCESS;
        }
    }
    return CUDA_ERROR_NOT_FOUND;
}

CUresult cuFuncGetAttribute(int * value, CUfunction_attribute which, CUfunction function) {
    *value = which == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES ? function->allowed_shared : 0;
    return CUDA_SUCCESS;
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute which, int value) {
    function->allowed_shared = value;
    return valid(which == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES && value <= MOST_SHARED);
}

CUresult cuLaunchKernel(CUfunction function, unsigned grid, unsigned grid_y, unsigned grid_z, unsigned block,
                        unsigned block_y, unsigned block_z, unsigned bytes, CUstream, void ** values, void **) {
    if (grid_y * grid_z * block_y * block_z != 1 || int(bytes) > function->allowed_shared) {
        return CUDA_ERROR_INVALID_VALUE;
    }
    launched = function, parameters = values, shared_size = bytes, gridDim.x = grid, blockDim.x = block;
    for (blockIdx.x = 0; blockIdx.x < grid && !failed; blockIdx.x++) {
        run_block();
    }
    return CUDA_SUCCESS;
}

CUresult cuTensorMapEncodeTiled(CUtensorMap * map, CUtensorMapDataType type, cuuint32_t rank, void * data,
                                const cuuint64_t * size, const cuuint64_t * strides, const cuuint32_t * box,
                                const cuuint32_t * steps, CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
                                CUtensorMapL2promotion promotion, CUtensorMapFloatOOBfill fill) {
    *reinterpret_cast<Map *>(map) = { (const char *) data, { size[0], size[1] }, strides[0], { box[0], box[1] } };
    return valid(uintptr_t(map) % 64 == 0 && uintptr_t(data) % 16 == 0 && strides[0] % 16 == 0 && rank == 2 &&
                 type == CU_TENSOR_MAP_DATA_TYPE_FLOAT32 && steps[0] == 1 && steps[1] == 1 &&
                 interleave == CU_TENSOR_MAP_INTERLEAVE_NONE && swizzle == CU_TENSOR_MAP_SWIZZLE_NONE &&
                 promotion == CU_TENSOR_MAP_L2_PROMOTION_L2_128B && fill == CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
}
