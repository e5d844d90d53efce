// The CUDA runtime: the device, and errors.
#include <cstdio>
#include <utility>

#include "api.h"
#include "kernels.h"
#include "report.h"

using namespace emulator;

namespace {

struct Error {
    cudaError_t code;
    const char *name, *text;
};

Error describe(cudaError_t code) {
#define ERROR(name, text) \
    {                     \
        name, #name, text \
    }
    static const Error errors[] = {
        ERROR(cudaSuccess, "no error"),
        ERROR(cudaErrorInvalidValue, "invalid argument"),
        ERROR(cudaErrorMemoryAllocation, "out of memory"),
        ERROR(cudaErrorInvalidConfiguration, "invalid configuration argument"),
        ERROR(cudaErrorInvalidPitchValue, "invalid pitch argument"),
        ERROR(cudaErrorMissingConfiguration, "__global__ function call is not configured"),
        ERROR(cudaErrorInvalidDevice, "invalid device ordinal"),
        ERROR(cudaErrorInvalidResourceHandle, "invalid resource handle"),
        ERROR(cudaErrorLaunchOutOfResources, "too many resources requested for launch"),
        ERROR(cudaErrorIllegalState, "the operation cannot be performed in the present state"),
        ERROR(cudaErrorStreamCaptureUnsupported, "operation not permitted when stream is capturing"),
        ERROR(cudaErrorCapturedEvent,
              "operation not permitted on an event last recorded in a capturing stream"),
        ERROR(cudaErrorGraphExecUpdateFailure, "the graph update was not performed"),
        ERROR(cudaErrorAssert, "device-side assert triggered"),
        ERROR(cudaErrorLaunchFailure, "unspecified launch failure"),
        ERROR(cudaErrorCooperativeLaunchTooLarge, "too many blocks in cooperative launch"),
    };
    for (const Error & error : errors)
        if (error.code == code) return error;
    return {code, "unrecognized error code", "unrecognized error code"};
}

int attribute_of(const cudaDeviceProp & device, cudaDeviceAttr attribute) {
    switch (attribute) {
        case cudaDevAttrComputeCapabilityMajor: return device.major;
        case cudaDevAttrComputeCapabilityMinor: return device.minor;
        case cudaDevAttrCooperativeLaunch: return device.cooperativeLaunch;
        case cudaDevAttrMaxBlockDimX: return device.maxThreadsDim[0];
        case cudaDevAttrMaxBlockDimY: return device.maxThreadsDim[1];
        case cudaDevAttrMaxBlockDimZ: return device.maxThreadsDim[2];
        case cudaDevAttrMaxBlocksPerMultiprocessor: return device.maxBlocksPerMultiProcessor;
        case cudaDevAttrMaxGridDimX: return device.maxGridSize[0];
        case cudaDevAttrMaxGridDimY: return device.maxGridSize[1];
        case cudaDevAttrMaxGridDimZ: return device.maxGridSize[2];
        case cudaDevAttrMaxRegistersPerBlock: return device.regsPerBlock;
        case cudaDevAttrMaxSharedMemoryPerBlock: return device.sharedMemPerBlock;
        case cudaDevAttrMaxSharedMemoryPerBlockOptin: return device.sharedMemPerBlockOptin;
        case cudaDevAttrMaxSharedMemoryPerMultiprocessor: return device.sharedMemPerMultiprocessor;
        case cudaDevAttrMaxThreadsPerBlock: return device.maxThreadsPerBlock;
        case cudaDevAttrMaxThreadsPerMultiProcessor: return device.maxThreadsPerMultiProcessor;
        case cudaDevAttrMultiProcessorCount: return device.multiProcessorCount;
        case cudaDevAttrUnifiedAddressing: return device.unifiedAddressing;
        case cudaDevAttrWarpSize: return device.warpSize;
        default: report::lacks("the attribute " + std::to_string(attribute) + " of cudaDeviceGetAttribute");
    }
}

template <class Body> cudaError_t on_device(int device, Body body) {
    return call([&] { return device ? cudaErrorInvalidDevice : (body(), cudaSuccess); });
}

}  // namespace

extern "C" {

cudaError_t cudaGetLastError() { return std::exchange(last_error, cudaSuccess); }
cudaError_t cudaPeekAtLastError() { return last_error; }
const char * cudaGetErrorName(cudaError_t code) { return describe(code).name; }
const char * cudaGetErrorString(cudaError_t code) { return describe(code).text; }

cudaError_t cudaRuntimeGetVersion(int * version) { return answer(version, CUDART_VERSION); }
cudaError_t cudaGetDeviceCount(int * count) { return answer(count, 1); }
cudaError_t cudaGetDevice(int * device) { return *device = 0, cudaSuccess; }
cudaError_t cudaSetDevice(int device) {
    return on_device(device, [] {});
}
cudaError_t cudaDeviceSynchronize() {
    return call([] { return unless_capturing(false); });
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp * properties, int device) {
    return on_device(device, [&] { *properties = device_properties(); });
}

cudaError_t cudaDeviceGetAttribute(int * value, cudaDeviceAttr attribute, int device) {
    return on_device(device, [&] { *value = attribute_of(device_properties(), attribute); });
}

cudaError_t cudaDeviceGetPCIBusId(char * text, int size, int device) {
    return on_device(device, [&] { snprintf(text, size, "0000:00:00.0"); });
}
}
