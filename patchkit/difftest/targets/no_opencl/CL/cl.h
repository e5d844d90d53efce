// The part of OpenCL that ggml's OpenVINO backend names, with no platform behind it.
// The functions are weak, so a library that is loaded earlier can stand in for them.
#pragma once

#include <stddef.h>
#include <stdint.h>

typedef int32_t  cl_int;
typedef uint32_t cl_uint, cl_bool, cl_platform_info, cl_device_info, cl_context_info, cl_command_queue_info;
typedef uint64_t cl_ulong, cl_device_type, cl_queue_properties;
typedef intptr_t cl_context_properties;

typedef struct _cl_platform_id *   cl_platform_id;
typedef struct _cl_device_id *     cl_device_id;
typedef struct _cl_context *       cl_context;
typedef struct _cl_command_queue * cl_command_queue;
typedef struct _cl_event *         cl_event;
typedef struct _cl_mem *           cl_mem;

#define CL_API_CALL
#define CL_CALLBACK
#define CL_SUCCESS                   0
#define CL_DEVICE_NOT_FOUND          (-1)
#define CL_OUT_OF_RESOURCES          (-5)
#define CL_INVALID_VALUE             (-30)
#define CL_INVALID_PLATFORM          (-32)
#define CL_FALSE                     0
#define CL_TRUE                      1
#define CL_DEVICE_TYPE_GPU           (1 << 2)
#define CL_QUEUE_PROFILING_ENABLE    (1 << 1)
#define CL_PLATFORM_NAME             0x0902
#define CL_PLATFORM_VENDOR           0x0903
#define CL_DEVICE_VENDOR_ID          0x1001
#define CL_DEVICE_MAX_MEM_ALLOC_SIZE 0x1010
#define CL_DEVICE_NAME               0x102B
#define CL_DEVICE_VENDOR             0x102C
#define CL_DEVICE_PLATFORM           0x1031
#define CL_CONTEXT_DEVICES           0x1081
#define CL_CONTEXT_PLATFORM          0x1084
#define CL_QUEUE_CONTEXT             0x1090
#define CL_QUEUE_DEVICE              0x1091
#define CL_QUEUE_PROPERTIES          0x1093

#define NO_OPENCL extern "C" inline __attribute__((weak, noinline, visibility("default")))

NO_OPENCL cl_int clGetPlatformIDs(cl_uint, cl_platform_id *, cl_uint * count) {
    if (count) *count = 0;
    return -1001;  // what a loader with no driver returns
}

NO_OPENCL cl_context clCreateContext(const cl_context_properties *, cl_uint, const cl_device_id *,
                                     void (*)(const char *, const void *, size_t, void *), void *, cl_int * status) {
    if (status) *status = CL_INVALID_PLATFORM;
    return nullptr;
}

NO_OPENCL cl_command_queue clCreateCommandQueueWithProperties(cl_context, cl_device_id, const cl_queue_properties *,
                                                              cl_int * status) {
    if (status) *status = CL_INVALID_VALUE;
    return nullptr;
}

NO_OPENCL cl_int clGetPlatformInfo(cl_platform_id, cl_platform_info, size_t, void *, size_t *) { return CL_INVALID_PLATFORM; }
NO_OPENCL cl_int clGetDeviceIDs(cl_platform_id, cl_device_type, cl_uint, cl_device_id *, cl_uint *) { return CL_INVALID_PLATFORM; }
NO_OPENCL cl_int clGetDeviceInfo(cl_device_id, cl_device_info, size_t, void *, size_t *) { return CL_INVALID_VALUE; }
NO_OPENCL cl_int clGetContextInfo(cl_context, cl_context_info, size_t, void *, size_t *) { return CL_INVALID_VALUE; }
NO_OPENCL cl_int clGetCommandQueueInfo(cl_command_queue, cl_command_queue_info, size_t, void *, size_t *) { return CL_INVALID_VALUE; }
NO_OPENCL cl_int clReleaseContext(cl_context) { return CL_INVALID_VALUE; }
NO_OPENCL cl_int clReleaseCommandQueue(cl_command_queue) { return CL_INVALID_VALUE; }
NO_OPENCL cl_int clFinish(cl_command_queue) { return CL_INVALID_VALUE; }
NO_OPENCL void * clGetExtensionFunctionAddressForPlatform(cl_platform_id, const char *) { return nullptr; }
