// The CUDA runtime: registering kernels, as nvcc's host code does from static constructors, and launching
// them.
#include <cstring>

#include "api.h"
#include "kernels.h"
#include "memory.h"
#include "report.h"

using namespace emulator;

namespace {

// By the address of its host function, and by its own, which is its handle.
std::map<const void *, Kernel *> & kernels() {
    static auto & known = *new std::map<const void *, Kernel *>;
    return known;
}

struct Symbol {
    Module * module;
    std::string name;
};

std::map<const void *, Symbol> & symbols() {
    static auto & known = *new std::map<const void *, Symbol>;
    return known;
}

Region variable_of(Module & module, const std::string & name) {
    if (!module.variables.count(name)) {
        const Program program = module.translate(name);
        if (program.variables.empty()) report::lacks(program.texts.back());
        module.address_of(program.variables[0]);
    }
    return memory::find(module.variables[name]);
}

template <class Body> cudaError_t with_symbol(const void * symbol, Body body) {
    return call([&] {
        if (!symbols().count(symbol)) return cudaErrorInvalidSymbol;
        auto & [module, name] = symbols()[symbol];
        return body(variable_of(*module, name)), cudaSuccess;
    });
}

Kernel * add_kernel(Module & module, const char * name) {
    Kernel * kernel = new Kernel(module, name);
    return kernels()[kernel] = kernel;
}

std::string_view whole(const char * image) {
    struct Header {
        u32 magic;
        u16 version, size;
        u64 contents;
    } header = {};
    if (!strncmp(image, "\x50\xed\x55\xba", 4)) memcpy(&header, image, sizeof header);
    return header.magic ? std::string_view(image, header.size + header.contents) : image;
}

template <class Body> cudaError_t with_kernel(const void * function, Body body) {
    return call([&] {
        const auto found = kernels().find(function);
        return found == kernels().end() ? cudaErrorInvalidResourceHandle : body(*found->second);
    });
}

cudaError_t launch(const void * function, const cudaLaunchConfig_t & config, bool is_cooperative,
                   void ** arguments, bool starts_early = false) {
    return with_kernel(function, [&](Kernel & kernel) {
        return kernel.launch(config, is_cooperative, starts_early, arguments);
    });
}

thread_local auto & configurations = *new std::vector<cudaLaunchConfig_t>;  // a handler may launch at exit

}  // namespace

void emulator::reset_variables() {
    for (const auto & [function, kernel] : kernels()) kernel->reset();
    for (const auto & [address, symbol] : symbols()) symbol.module->variables.clear();
}

extern "C" {

void ** __cudaRegisterFatBinary(void * wrapper) {
    struct Wrapper {
        u32 magic, version;
        const char * image;
    };
    return (void **) new Module{whole(((Wrapper *) wrapper)->image)};
}

void __cudaRegisterFunction(void ** module, const char * function, char *, const char * name, int, uint3 *,
                            uint3 *, dim3 *, dim3 *, int *) {
    const std::lock_guard hold(api_lock);
    kernels()[function] = add_kernel(*(Module *) module, name);
    report::note_program(report::Deed::registered);
}

void __cudaRegisterVar(void ** module, char * symbol, char *, const char * name, int, size_t, int, int) {
    const std::lock_guard hold(api_lock);
    symbols()[symbol] = {(Module *) module, name};
}

cudaError_t cudaGetSymbolAddress(void ** address, const void * symbol) {
    return with_symbol(symbol, [&](const Region & region) { *address = (void *) region.start; });
}

cudaError_t cudaGetSymbolSize(size_t * size, const void * symbol) {
    return with_symbol(symbol, [&](const Region & region) { *size = region.size; });
}

void __cudaRegisterFatBinaryEnd(void **) {}
void __cudaUnregisterFatBinary(void **) {}

unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared, cudaStream_t stream) {
    configurations.push_back({grid, block, shared, stream, nullptr, 0});
    return 0;
}

cudaError_t __cudaPopCallConfiguration(dim3 * grid, dim3 * block, size_t * shared, cudaStream_t * stream) {
    if (configurations.empty()) return refuse(cudaErrorMissingConfiguration);
    const cudaLaunchConfig_t config = configurations.back();
    configurations.pop_back();
    *grid = config.gridDim, *block = config.blockDim, *shared = config.dynamicSmemBytes,
    *stream = config.stream;
    return cudaSuccess;
}

cudaError_t __cudaGetKernel(const void ** handle, const void * function) {
    *handle = function;
    return cudaSuccess;
}

cudaError_t cudaLaunchKernel(const void * function, dim3 grid, dim3 block, void ** arguments, size_t shared,
                             cudaStream_t stream) {
    return launch(function, {grid, block, shared, stream, nullptr, 0}, false, arguments);
}

// This is `<<<...>>>`, which drops the result.
cudaError_t __cudaLaunchKernel(const void * function, dim3 grid, dim3 block, void ** arguments, size_t shared,
                               cudaStream_t stream) {
    const cudaError_t error = cudaLaunchKernel(function, grid, block, arguments, shared, stream);
    if (!error || kernel_failure) return error;
    with_kernel(function, [&](Kernel & kernel) { return kernel.report_refusal(error), cudaSuccess; });
    return error;
}

cudaError_t cudaLaunchCooperativeKernel(const void * function, dim3 grid, dim3 block, void ** arguments,
                                        size_t shared, cudaStream_t stream) {
    return launch(function, {grid, block, shared, stream, nullptr, 0}, true, arguments);
}

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t * config, const void * function, void ** arguments) {
    bool is_cooperative = false, starts_early = false;
    for (const cudaLaunchAttribute * it = config->attrs; it < config->attrs + config->numAttrs; ++it) {
        if (it->id == cudaLaunchAttributeCooperative)
            is_cooperative = it->val.cooperative;
        else if (it->id == cudaLaunchAttributeProgrammaticStreamSerialization)
            starts_early = it->val.programmaticStreamSerializationAllowed;
        else
            report::lacks("the launch attribute " + std::to_string(it->id) + " of cudaLaunchKernelEx");
    }
    return launch(function, *config, is_cooperative, arguments, starts_early);
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes * attributes, const void * function) {
    return with_kernel(function,
                       [&](Kernel & kernel) { return *attributes = kernel.attributes(), cudaSuccess; });
}

cudaError_t cudaFuncSetAttribute(const void * function, cudaFuncAttribute attribute, int value) {
    if (attribute == cudaFuncAttributePreferredSharedMemoryCarveout) return nothing_to_do();
    if (attribute != cudaFuncAttributeMaxDynamicSharedMemorySize)
        report::lacks("the attribute " + std::to_string(attribute) + " of cudaFuncSetAttribute");
    return with_kernel(function, [&](Kernel & kernel) { return kernel.allow_dynamic_shared(value); });
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int * blocks, const void * function, int threads,
                                                          size_t shared) {
    return with_kernel(
        function, [&](Kernel & it) { return *blocks = it.resident_blocks(threads, shared), cudaSuccess; });
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int * blocks, const void * function,
                                                                   int threads, size_t shared, unsigned) {
    return cudaOccupancyMaxActiveBlocksPerMultiprocessor(blocks, function, threads, shared);
}

#if CUDART_VERSION >= 12080
cudaError_t cudaLibraryLoadData(cudaLibrary_t * library, const void * image, cudaJitOption *, void **,
                                unsigned, cudaLibraryOption *, void **, unsigned) {
    return answer(library, new Module{*new std::string(whole((const char *) image))});
}

cudaError_t cudaLibraryGetKernel(cudaKernel_t * kernel, cudaLibrary_t library, const char * name) {
    Module & module = *(Module *) library;
    const auto has = [&](const std::string & text) { return module.image.find(text) != text.npos; };
    if (has(".address_size") && !has(std::string(".entry ") + name + "(") &&
        !has(std::string(".entry ") + name + " "))
        return refuse(cudaErrorSymbolNotFound);
    return call([&] { return *kernel = cudaKernel_t(add_kernel(module, name)), cudaSuccess; });
}

cudaError_t cudaLibraryGetGlobal(void ** address, size_t * size, cudaLibrary_t library, const char * name) {
    return call([&] {
        const Region region = variable_of(*(Module *) library, name);
        if (address) *address = (void *) region.start;
        if (size) *size = region.size;
        return cudaSuccess;
    });
}
#endif
}
