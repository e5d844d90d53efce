// The C++ wrappers that OpenVINO's headers name.
#pragma once

#include "cl.h"

#define CL_IMAGE_WIDTH  0x1114
#define CL_IMAGE_HEIGHT 0x1115

namespace cl {

template <typename Handle> struct Wrapper {
    Handle handle;
    Wrapper(Handle handle, bool) : handle(handle) {}
    Handle get() const { return handle; }
};

struct Context : Wrapper<cl_context> { using Wrapper::Wrapper; };
struct Buffer  : Wrapper<cl_mem>     { using Wrapper::Wrapper; };
struct Image2D : Wrapper<cl_mem> {
    using Wrapper::Wrapper;
    template <int> size_t getImageInfo() const { return 0; }
};

}  // namespace cl
