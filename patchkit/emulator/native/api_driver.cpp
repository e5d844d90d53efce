// The driver's API, as far as the runtime has its like. The two number their errors and attributes alike.
#include <cuda.h>
#include <dlfcn.h>

#include <algorithm>
#include <fstream>
#include <iterator>
#include <vector>

#include "api.h"
#include "kernels.h"
#include "report.h"

extern "C" CUresult cuDriverGetVersion(int * version) {
    return version ? (*version = CUDA_VERSION, CUDA_SUCCESS) : CUDA_ERROR_INVALID_VALUE;
}

#if CUDART_VERSION >= 13000
using namespace emulator;

namespace {

// All contexts are one, but a thread must have one.
const CUcontext primary = CUcontext(1);
thread_local auto & contexts = *new std::vector<CUcontext>;
std::atomic<bool> is_initialized = false;
std::atomic<u64> last_context = 1;

CUcontext current() { return !contexts.empty() ? contexts.back() : has_used_runtime ? primary : nullptr; }

// What the runtime keeps for the thread stays as it was.
template <class Body> CUresult driver(bool needs_context, Body body) {
    if (!is_initialized && !has_used_runtime) return CUDA_ERROR_NOT_INITIALIZED;
    if (needs_context && !current()) return CUDA_ERROR_INVALID_CONTEXT;
    const auto kept = std::pair(last_error, has_used_runtime);
    const int error = body();
    std::tie(last_error, has_used_runtime) = kept;
    return CUresult(error);
}

#define ANYWHERE(...) return driver(false, [&] { return __VA_ARGS__; })
#define IN_CONTEXT(...) return driver(true, [&] { return __VA_ARGS__; })

cudaError_t unless_absent(CUdevice device) { return device ? cudaErrorInvalidDevice : cudaSuccess; }

// Nothing is compiled until a launch, so each log is empty.
void apply(unsigned count, const CUjit_option * options, void ** values) {
    for (unsigned i = 0; i < count; ++i) switch (options[i]) {
            case CU_JIT_INFO_LOG_BUFFER:
            case CU_JIT_ERROR_LOG_BUFFER: values[i] && (*(char *) values[i] = 0); break;
            case CU_JIT_WALL_TIME: report::invented_time(); [[fallthrough]];
            case CU_JIT_INFO_LOG_BUFFER_SIZE_BYTES:
            case CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES: values[i] = nullptr; break;
            case CU_JIT_LOG_VERBOSE:
            case CU_JIT_OPTIMIZATION_LEVEL:
            case CU_JIT_MAX_REGISTERS: break;
            default: report::lacks("the option " + std::to_string(options[i]) + " of the driver's compiler");
        }
}

template <class... Arguments> int nvrtc(const char * name, Arguments... arguments) {
    void * library = dlopen(("libnvrtc.so." + std::to_string(CUDART_VERSION / 1000)).c_str(), RTLD_NOW);
    void * function = library ? dlsym(library, name) : nullptr;
    if (!function) report::lacks("this version of NVRTC");
    return ((int (*)(Arguments...)) function)(arguments...);
}

}  // namespace

extern "C" {

CUresult cuInit(unsigned flags) {
    return flags ? CUDA_ERROR_INVALID_VALUE : (is_initialized = true, CUDA_SUCCESS);
}
CUresult cuGetErrorString(CUresult error, const char ** text) {
    return *text = cudaGetErrorString(cudaError_t(error)), CUDA_SUCCESS;
}

CUresult cuProfilerStart() { return CUDA_SUCCESS; }
CUresult cuProfilerStop() { return CUDA_SUCCESS; }
CUresult cuDeviceGetCount(int * count) { ANYWHERE(cudaGetDeviceCount(count)); }
CUresult cuDeviceGet(CUdevice * device, int number) { ANYWHERE(unless_absent(*device = number)); }
CUresult cuDeviceTotalMem(size_t * bytes, CUdevice device) {
    ANYWHERE(unless_absent(device) ?: answer(bytes, memory::total()));
}
CUresult cuDeviceGetName(char * name, int size, CUdevice device) {
    ANYWHERE(snprintf(name, size, "%s", device_properties().name), unless_absent(device));
}
CUresult cuDeviceGetAttribute(int * value, CUdevice_attribute attribute, CUdevice device) {
    ANYWHERE(cudaDeviceGetAttribute(value, cudaDeviceAttr(attribute), device));
}

CUresult cuDevicePrimaryCtxRetain(CUcontext * context, CUdevice device) {
    ANYWHERE(*context = primary, unless_absent(device));
}
CUresult cuDevicePrimaryCtxRelease(CUdevice device) { ANYWHERE(unless_absent(device)); }
CUresult cuCtxCreate(CUcontext * context, CUctxCreateParams *, unsigned, CUdevice device) {
    ANYWHERE(int(unless_absent(device)) ?: int(cuCtxPushCurrent(*context = CUcontext(++last_context))));
}
CUresult cuCtxDestroy(CUcontext context) {
    ANYWHERE(context == current() && cuCtxSetCurrent(nullptr), cudaDeviceSynchronize());
}
CUresult cuCtxGetCurrent(CUcontext * context) { ANYWHERE(*context = current(), 0); }
CUresult cuCtxGetDevice(CUdevice * device) { IN_CONTEXT(cudaGetDevice(device)); }
CUresult cuCtxPushCurrent(CUcontext context) { ANYWHERE(contexts.push_back(context), 0); }
CUresult cuCtxSynchronize() { IN_CONTEXT(cudaDeviceSynchronize()); }

CUresult cuCtxPopCurrent(CUcontext * context) {
    if (context) *context = current();
    IN_CONTEXT(cuCtxSetCurrent(nullptr));
}

CUresult cuCtxSetCurrent(CUcontext context) {
    if (!contexts.empty()) contexts.pop_back();
    return context ? cuCtxPushCurrent(context) : CUDA_SUCCESS;
}

CUresult cuMemAlloc(CUdeviceptr * at, size_t size) {
    IN_CONTEXT(size ? cudaMalloc((void **) at, size) : cudaErrorInvalidValue);
}
CUresult cuMemFree(CUdeviceptr at) { IN_CONTEXT(cudaFree((void *) at)); }
CUresult cuMemAllocHost(void ** at, size_t size) { IN_CONTEXT(cudaMallocHost(at, size)); }
CUresult cuMemFreeHost(void * at) { IN_CONTEXT(cudaFreeHost(at)); }
CUresult cuMemsetD8(CUdeviceptr at, u8 value, size_t size) {
    IN_CONTEXT(cudaMemset((void *) at, value, size));
}
CUresult cuMemcpyHtoD(CUdeviceptr to, const void * from, size_t size) {
    IN_CONTEXT(cudaMemcpy((void *) to, from, size, cudaMemcpyHostToDevice));
}
CUresult cuMemcpyDtoH(void * to, CUdeviceptr from, size_t size) {
    IN_CONTEXT(cudaMemcpy(to, (void *) from, size, cudaMemcpyDeviceToHost));
}
CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void * from, size_t size, CUstream stream) {
    IN_CONTEXT(cudaMemcpyAsync((void *) to, from, size, cudaMemcpyHostToDevice, stream));
}
CUresult cuMemcpyDtoHAsync(void * to, CUdeviceptr from, size_t size, CUstream stream) {
    IN_CONTEXT(cudaMemcpyAsync(to, (void *) from, size, cudaMemcpyDeviceToHost, stream));
}

CUresult cuArrayCreate(CUarray * array, const CUDA_ARRAY_DESCRIPTOR * it) {
    const int format = it->Format, channels = it->NumChannels;
    if (format > CU_AD_FORMAT_FLOAT) report::lacks("arrays of the format " + std::to_string(format));
    // The unsigned formats are 1 to 3, the signed ones 8 to 10, and the floats their own number of bits.
    const int bits = format >= 16 ? format : format >= 8 ? 1 << (format - 5) : 4 << format;
    const cudaChannelFormatDesc parts = {bits, bits * (channels > 1), bits * (channels > 2),
                                         bits * (channels > 3),
                                         format >= 16  ? cudaChannelFormatKindFloat
                                         : format >= 8 ? cudaChannelFormatKindSigned
                                                       : cudaChannelFormatKindUnsigned};
    IN_CONTEXT(cudaMallocArray((cudaArray_t *) array, &parts, it->Width, it->Height));
}
CUresult cuArrayDestroy(CUarray array) { IN_CONTEXT(cudaFreeArray(cudaArray_t(array))); }

CUresult cuMemcpy2D(const CUDA_MEMCPY2D * it) {
    if (it->srcMemoryType == CU_MEMORYTYPE_ARRAY || it->dstMemoryType != CU_MEMORYTYPE_ARRAY)
        report::lacks("cuMemcpy2D but from plain memory to an array");
    const char * from =
        it->srcMemoryType == CU_MEMORYTYPE_HOST ? (char *) it->srcHost : (char *) it->srcDevice;
    IN_CONTEXT(cudaMemcpy2DToArray(cudaArray_t(it->dstArray), it->dstXInBytes, it->dstY,
                                   from + it->srcY * it->srcPitch + it->srcXInBytes, it->srcPitch,
                                   it->WidthInBytes, it->Height, cudaMemcpyDefault));
}

CUresult cuTexObjectCreate(CUtexObject * texture, const CUDA_RESOURCE_DESC * resource,
                           const CUDA_TEXTURE_DESC * given, const CUDA_RESOURCE_VIEW_DESC * view) {
    if (resource->resType != CU_RESOURCE_TYPE_ARRAY) report::lacks("cuTexObjectCreate but for an array");
    const cudaResourceDesc array = {cudaResourceTypeArray, {{cudaArray_t(resource->res.array.hArray)}}};
    cudaChannelFormatDesc format;
    cudaTextureDesc how = {};
    if (cudaGetChannelDesc(&format, array.res.array.array)) return CUDA_ERROR_INVALID_HANDLE;
    for (int axis : {0, 1, 2}) how.addressMode[axis] = cudaTextureAddressMode(given->addressMode[axis]);
    std::copy_n(given->borderColor, 4, how.borderColor),
        how.filterMode = cudaTextureFilterMode(given->filterMode);
    how.normalizedCoords = bool(given->flags & CU_TRSF_NORMALIZED_COORDINATES),
    how.sRGB = given->flags & CU_TRSF_SRGB;
    if (format.f != cudaChannelFormatKindFloat && format.x < 32 && !(given->flags & CU_TRSF_READ_AS_INTEGER))
        how.readMode = cudaReadModeNormalizedFloat;
    IN_CONTEXT(cudaCreateTextureObject(texture, &array, &how, (const cudaResourceViewDesc *) view));
}
CUresult cuTexObjectDestroy(CUtexObject texture) { IN_CONTEXT(cudaDestroyTextureObject(texture)); }

CUresult cuStreamCreate(CUstream * stream, unsigned flags) {
    IN_CONTEXT(cudaStreamCreateWithFlags(stream, flags));
}
CUresult cuStreamSynchronize(CUstream stream) { IN_CONTEXT(cudaStreamSynchronize(stream)); }
CUresult cuStreamDestroy(CUstream stream) { IN_CONTEXT(cudaStreamDestroy(stream)); }

CUresult cuModuleLoadData(CUmodule * module, const void * image) {
    IN_CONTEXT(
        cudaLibraryLoadData((cudaLibrary_t *) module, image, nullptr, nullptr, 0, nullptr, nullptr, 0));
}

CUresult cuModuleLoad(CUmodule * module, const char * path) {
    std::ifstream file(path, std::ios::binary);
    const std::string image(std::istreambuf_iterator<char>(file), {});
    return file ? cuModuleLoadData(module, image.c_str()) : CUDA_ERROR_FILE_NOT_FOUND;
}

CUresult cuModuleLoadDataEx(CUmodule * module, const void * image, unsigned count, CUjit_option * options,
                            void ** values) {
    return apply(count, options, values), cuModuleLoadData(module, image);
}

// One piece of PTX links to itself.
CUresult cuLinkCreate(unsigned count, CUjit_option * options, void ** values, CUlinkState * state) {
    IN_CONTEXT(apply(count, options, values), *state = CUlinkState(new std::string), 0);
}
CUresult cuLinkAddData(CUlinkState state, CUjitInputType type, void * data, size_t size, const char *,
                       unsigned count, CUjit_option * options, void ** values) {
    std::string & ptx = *(std::string *) state;
    if (type != CU_JIT_INPUT_PTX || !ptx.empty()) report::lacks("a way to link more than one piece of PTX");
    IN_CONTEXT(apply(count, options, values), ptx.assign((char *) data, size), 0);
}
CUresult cuLinkComplete(CUlinkState state, void ** image, size_t * size) {
    std::string & ptx = *(std::string *) state;
    IN_CONTEXT(*image = ptx.data(), size && (*size = ptx.size() + 1), 0);
}
CUresult cuLinkDestroy(CUlinkState state) { IN_CONTEXT(delete (std::string *) state, 0); }

CUresult cuModuleUnload(CUmodule) { IN_CONTEXT(0); }
CUresult cuModuleGetFunction(CUfunction * function, CUmodule module, const char * name) {
    IN_CONTEXT(cudaLibraryGetKernel((cudaKernel_t *) function, cudaLibrary_t(module), name));
}
CUresult cuModuleGetGlobal(CUdeviceptr * at, size_t * size, CUmodule module, const char * name) {
    IN_CONTEXT(cudaLibraryGetGlobal((void **) at, size, cudaLibrary_t(module), name));
}

CUresult cuOccupancyMaxPotentialBlockSize(int * blocks, int * threads, CUfunction function,
                                          CUoccupancyB2DSize shared_for, size_t shared, int limit) {
    *blocks = *threads = 0;
    for (int size = min(limit ?: 1024, 1024), each; size > 0; size = (size - 1) / 32 * 32) {
        if (cudaOccupancyMaxActiveBlocksPerMultiprocessor(&each, function, size,
                                                          shared_for ? shared_for(size) : shared))
            return CUDA_ERROR_INVALID_HANDLE;
        each *= device_properties().multiProcessorCount;
        if (each * size > *blocks * *threads) *blocks = each, *threads = size;
    }
    return CUDA_SUCCESS;
}

CUresult cuLaunchKernel(CUfunction function, unsigned x, unsigned y, unsigned z, unsigned block_x,
                        unsigned block_y, unsigned block_z, unsigned shared, CUstream stream,
                        void ** arguments, void ** extra) {
    std::vector<void *> unpacked;
    if (arguments && extra) return CUDA_ERROR_INVALID_VALUE;
    for (; function && extra && *extra != CU_LAUNCH_PARAM_END; extra += 2)
        if (*extra == CU_LAUNCH_PARAM_BUFFER_POINTER)
            call([&] {
                return unpacked = ((Kernel *) function)->arguments_in((char *) extra[1]), cudaSuccess;
            });
    IN_CONTEXT(cudaLaunchKernel(function, {x, y, z}, {block_x, block_y, block_z},
                                arguments ?: unpacked.data(), shared, stream));
}

// NVRTC builds for the emulator, as nvcc does: with lines, and to PTX, which loads wherever a cubin does.
int nvrtcCompileProgram(void * program, int count, const char * const * given) {
    std::vector<const char *> options(given, given + count);
    const auto add = [&](std::string_view option, std::string_view other_name) {
        const auto is_it = [&](const char * it) { return it == option || it == other_name; };
        if (std::none_of(options.begin(), options.end(), is_it)) options.push_back(option.data());
    };
    add("--generate-line-info", "-lineinfo"), add("--no-cache", "-no-cache");  // the cache is the driver's
    return nvrtc("nvrtcCompileProgram", program, int(options.size()), options.data());
}

int nvrtcGetCUBINSize(void * program, size_t * size) { return nvrtc("nvrtcGetPTXSize", program, size); }
int nvrtcGetCUBIN(void * program, char * image) { return nvrtc("nvrtcGetPTX", program, image); }
}
#endif
