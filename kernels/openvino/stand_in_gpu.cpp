// Preloaded into a case's process: an OpenVINO that lists a GPU, and an OpenCL loader with several platforms.
// Nothing can be computed on it. It prints which platform the backend picks.
//
// STAND_IN_PLATFORMS has a letter for each platform: N for another vendor's GPU, I for Intel's GPU, and C for
// Intel's CPU runtime. With STAND_IN_ONLY_COUNTS, the loader counts its platforms but fails to list them.

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string>
#include <vector>

namespace ov {
struct Core {
    std::vector<std::string> get_available_devices() const;
};

std::vector<std::string> Core::get_available_devices() const {
    return {"CPU", "GPU", "GPU.1"};
}
}  // namespace ov

// A platform, and its device, is a pointer to its letter.
using handle = const char *;

enum : int32_t { SUCCESS = 0, DEVICE_NOT_FOUND = -1, DEVICE_NOT_AVAILABLE = -2, INVALID_VALUE = -30 };
enum : uint32_t { PLATFORM_VENDOR = 0x0903 };

extern "C" {

int32_t clGetPlatformIDs(uint32_t room, handle * platforms, uint32_t * count) {
    if (room && getenv("STAND_IN_ONLY_COUNTS")) {
        return INVALID_VALUE;
    }
    const char * letters = getenv("STAND_IN_PLATFORMS");
    const uint32_t total = letters ? strlen(letters) : 0;
    for (uint32_t i = 0; i < room && i < total; i++) {
        platforms[i] = letters + i;
    }
    if (count) {
        *count = total;
    }
    return total ? SUCCESS : -1001;
}

int32_t clGetPlatformInfo(handle platform, uint32_t what, size_t room, char * value, size_t * size) {
    const char * vendor = *platform == 'N' ? "NVIDIA Corporation" : "Intel(R) Corporation";
    if (what != PLATFORM_VENDOR || (value && room <= strlen(vendor))) {
        return INVALID_VALUE;
    }
    if (value) {
        strcpy(value, vendor);
    }
    if (size) {
        *size = strlen(vendor) + 1;
    }
    return SUCCESS;
}

int32_t clGetDeviceIDs(handle platform, uint64_t, uint32_t room, handle * devices, uint32_t * count) {
    if (*platform == 'C') {
        return DEVICE_NOT_FOUND;
    }
    if (room) {
        devices[0] = platform;
    }
    if (count) {
        *count = 1;
    }
    return SUCCESS;
}

// Fails, so that the backend never hands a context to the real GPU plugin.
void * clCreateContext(const void *, uint32_t, const handle * devices, void *, void *, int32_t * status) {
    printf("stand-in: clCreateContext on %c\n", *devices[0]);
    *status = DEVICE_NOT_AVAILABLE;
    return nullptr;
}

void * clGetExtensionFunctionAddressForPlatform(handle platform, const char * name) {
    printf("stand-in: %s on %c\n", name, *platform);
    return nullptr;
}
}
