#include "kernels.h"

#include <cuda_occupancy.h>

#include <algorithm>
#include <cstring>
#include <fstream>
#include <utility>

#include "api.h"
#include "memory.h"
#include "settings.h"
#include "streams.h"

namespace emulator {
namespace {

void run_translator(std::string_view image, const std::string & name, const std::string & path) {
    const report::Busy busy;
    FILE * pipe = popen(settings().translator.c_str(), "w");
    if (pipe) {
        fprintf(pipe, "%s\n%d\n%s\n", name.c_str(), settings().architecture, path.c_str());
        fwrite(image.data(), 1, image.size(), pipe);
    }
    if (!pipe || pclose(pipe)) report::defect("could not translate " + name);
}

bool fits(dim3 size, const int * most) {
    return size.x - 1 < u32(most[0]) && size.y - 1 < u32(most[1]) && size.z - 1 < u32(most[2]);
}

}  // namespace

cudaDeviceProp device_properties() {
    const Settings & chosen = settings();
    cudaDeviceProp device = {};
    chosen.device_name.copy(device.name, sizeof device.name - 1);
    device.major = chosen.architecture / 10, device.minor = chosen.architecture % 10;
    device.totalGlobalMem = memory::total(), device.totalConstMem = 64 << 10;
    device.multiProcessorCount = chosen.multiprocessors;
    device.maxThreadsPerMultiProcessor = chosen.resident_threads;
    device.maxBlocksPerMultiProcessor = chosen.resident_blocks;
    device.sharedMemPerBlock = 48 << 10, device.sharedMemPerMultiprocessor = chosen.shared_bytes;
    device.reservedSharedMemPerBlock = chosen.reserved_shared;
    device.sharedMemPerBlockOptin = chosen.shared_bytes - chosen.reserved_shared;
    device.regsPerBlock = device.regsPerMultiprocessor = 64 << 10;
    device.warpSize = 32;
    device.maxThreadsPerBlock = device.maxThreadsDim[0] = device.maxThreadsDim[1] = 1024,
    device.maxThreadsDim[2] = 64;
    device.maxGridSize[0] = highest<s32>, device.maxGridSize[1] = device.maxGridSize[2] = 65535;
    device.cooperativeLaunch = device.unifiedAddressing = device.canMapHostMemory = 1;
    device.concurrentKernels = device.managedMemory = device.concurrentManagedAccess = 1;
    device.l2CacheSize = chosen.l2_bytes, device.memoryBusWidth = chosen.bus_bits,
    device.asyncEngineCount = 2;
    device.persistingL2CacheMaxSize = device.major >= 8 ? chosen.l2_bytes / 8 * 5 : 0;
    device.memPitch = highest<s32>, device.textureAlignment = 512, device.texturePitchAlignment = 32;
    device.maxTexture1D = device.maxTexture2D[0] = 1 << 17, device.maxTexture2D[1] = 1 << 16;
    std::fill_n(device.maxTexture3D, 3, 1 << 14), device.surfaceAlignment = 512;
    device.maxTexture1DLayered[0] = device.maxTexture2DLayered[0] = device.maxTexture2DLayered[1] = 1 << 15;
    device.maxTexture1DLayered[1] = device.maxTexture2DLayered[2] = 1 << 11;
    return device;
}

Program Module::translate(const std::string & name) {
    if (!digest) digest = std::hash<std::string_view>()(image);
    const std::string key = std::to_string(digest) + "-" + std::to_string(std::hash<std::string>()(name));
    const std::string path =
        settings().cache + "/kernels/" + key + "-" + std::to_string(settings().architecture);
    std::ifstream file(path);
    if (!file) run_translator(image, name, path), file.open(path);
    const report::Busy busy;
    return Program(file);
}

u64 Module::address_of(const Variable & variable) {
    u64 & address = variables[variable.name];
    if (!address) address = memory::allocate_variable(variable.size, variable.initial, variable.is_constant);
    return address;
}

const Program & Kernel::program() {
    if (!translated) translated.reset(new Program(module.translate(name)));
    return *translated;
}

void Kernel::fill_constants() {
    constants.resize(translated->constant_bytes);
    for (const Constant & constant : translated->constants) {
        u64 value = constant.value;
        if (constant.variable >= 0) value += module.address_of(translated->variables[constant.variable]);
        EACH_LANE(lane) memcpy(&constants[constant.at + lane * constant.size], &value, constant.size);
    }
}

cudaFuncAttributes Kernel::attributes() {
    const Program & code = program();
    const cudaDeviceProp device = device_properties();
    cudaFuncAttributes found = {};
    // Each quarter of a multiprocessor gives its warps registers, in units of 8 for a thread.
    const u32 warps = device.regsPerBlock / 4 / (32 * ((max(code.hardware_registers, 1u) + 7) / 8 * 8)) * 4;
    found.maxThreadsPerBlock =
        min<u32>(32 * warps, code.max_threads ? code.max_threads : device.maxThreadsPerBlock);
    found.numRegs = code.hardware_registers;
    found.sharedSizeBytes = code.static_shared;
    found.maxDynamicSharedSizeBytes =
        dynamic_limit < 0 ? device.sharedMemPerBlock - code.static_shared : dynamic_limit;
    found.ptxVersion = found.binaryVersion = settings().architecture;
    return found;
}

cudaError_t Kernel::allow_dynamic_shared(int bytes) {
    if (bytes < 0 || bytes + program().static_shared > device_properties().sharedMemPerBlockOptin)
        return cudaErrorInvalidValue;
    dynamic_limit = bytes;
    return cudaSuccess;
}

int Kernel::resident_blocks(int threads, size_t dynamic_shared) {
    const cudaOccDeviceProp device = device_properties();
    const cudaOccFuncAttributes function = attributes();
    const cudaOccDeviceState state;
    cudaOccResult result = {};
    cudaOccMaxActiveBlocksPerMultiprocessor(&result, &device, &function, &state, threads, dynamic_shared);
    return result.activeBlocksPerMultiprocessor;
}

std::vector<void *> Kernel::arguments_in(char * buffer) {
    std::vector<void *> arguments;
    for (const Span & span : program().parameters) arguments.push_back(buffer + span.start);
    return arguments;
}

void Kernel::report_refusal(cudaError_t error) {
    const std::string message = "a launch was refused with " + std::string(cudaGetErrorName(error));
    report::failed("launch", message + ", and the program never asked for the error",
                   place_of(&program(), 0));
}

cudaError_t Kernel::launch(const cudaLaunchConfig_t & config, bool is_cooperative, bool starts_early,
                           void ** arguments) {
    const cudaDeviceProp device = device_properties();
    const dim3 grid = config.gridDim, block = config.blockDim;
    const u32 threads = block.x * block.y * block.z;
    if (!fits(grid, device.maxGridSize) || !fits(block, device.maxThreadsDim) ||
        threads > u32(device.maxThreadsPerBlock))
        return CUDART_VERSION < 13000 ? cudaErrorInvalidConfiguration : cudaErrorInvalidValue;
    const Program & code = program();
    if (!code.refusal.empty()) return fputs(code.refusal.c_str(), stderr), cudaErrorInvalidPtx;
    const cudaFuncAttributes limits = attributes();
    const u32 * required = code.required_threads;
    if (required[0] && (required[0] != block.x || required[1] != block.y || required[2] != block.z))
        return cudaErrorInvalidValue;
    if ((code.max_threads && threads > code.max_threads) ||
        config.dynamicSmemBytes > size_t(limits.maxDynamicSharedSizeBytes))
        return cudaErrorInvalidValue;
    if (threads > u32(limits.maxThreadsPerBlock)) return cudaErrorLaunchOutOfResources;
    const u32 resident = device.multiProcessorCount * resident_blocks(threads, config.dynamicSmemBytes);
    if (is_cooperative && u64(grid.x) * grid.y * grid.z > resident) return cudaErrorCooperativeLaunchTooLarge;

    if (constants.empty()) fill_constants();
    std::string parameters(code.parameter_bytes, '\0');
    for (const Span & span : code.parameters) memcpy(&parameters[span.start], *arguments++, span.size);
    Launch launch = {
        code, constants.data(), parameters, {grid.x, grid.y, grid.z}, {block.x, block.y, block.z}};
    launch.dynamic_shared = config.dynamicSmemBytes, launch.resident_blocks = resident;
    launch.is_cooperative = is_cooperative;
    const auto work = [this, launch, grid = std::shared_ptr<Grid>()](Task & task, bool can_wait) mutable {
        const report::Busy busy;
        if (!std::exchange(was_launched, true)) report::launched(name);
        if (!grid) {
            grid = std::make_shared<Grid>(launch, task);
            if (launch.program.can_order) grid->try_other_order();
        }
        const Progress progress = grid->run(can_wait);
        if (progress == Progress::done) grid->report(), kernel_failure = cudaError_t(grid->error);
        return progress;
    };
    return enqueue(config.stream, {work, "a kernel", {is_cooperative}}, Returns::at_once, starts_early);
}

}  // namespace emulator
