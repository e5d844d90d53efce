// A stand-in for libcuda.so.1, declared by the real cuda.h. It runs kernels that the host's compiler built
// from their source, one thread after another. It tests the way through CuPy, which the emulator does not take.

#include <cuda.h>
#include <dlfcn.h>
#include <elf.h>
#include <sys/stat.h>

#include <cstdio>
#include <cstring>
#include <utility>
#include <vector>

#define __global__

struct { unsigned x; } threadIdx, blockIdx, blockDim, gridDim;

constexpr int MOST_SHARED = 227 << 10;
static bool failed;

static void __trap() { throw 0; }

#include "accumulate.cu"
#include "probe.cu"

struct CUfunc_st { void * address; void (*call)(void **); int allowed_shared = 48 << 10; };

template <typename... Types, size_t... I>
void call(void (*kernel)(Types...), void ** values, std::index_sequence<I...>) { kernel(*(Types *) values[I]...); }

template <typename... Types>
constexpr auto positions(void (*)(Types...)) { return std::index_sequence_for<Types...>(); }

template <auto... Kernels>
std::vector<CUfunc_st> list() {
    return { { (void *) Kernels, [](void ** values) { call(Kernels, values, positions(Kernels)); } }... };
}

static auto functions = list<accumulate, echo<unsigned short>, poke>();

static CUresult valid(bool holds) { return holds ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE; }

extern "C" int kernel_failed() { return failed; }
CUresult cuGetErrorName(CUresult, const char ** text) { *text = "CUDA_ERROR"; return CUDA_SUCCESS; }
CUresult cuGetErrorString(CUresult, const char ** text) { *text = "refused"; return CUDA_SUCCESS; }
CUresult cuModuleUnload(CUmodule) { return CUDA_SUCCESS; }

// NVIDIA's Python bindings find every function through this one.
CUresult cuGetProcAddress(const char * name, void ** found, int, cuuint64_t, CUdriverProcAddressQueryResult *) {
    *found = dlsym(dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD), name);
    return CUDA_SUCCESS;
}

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
    gridDim.x = grid, blockDim.x = block;
    try {
        for (blockIdx.x = 0; blockIdx.x < grid; blockIdx.x++) {
            for (threadIdx.x = 0; threadIdx.x < block; threadIdx.x++) {
                function->call(values);
            }
        }
    } catch (int) {
        failed = true;
    }
    return CUDA_SUCCESS;
}
