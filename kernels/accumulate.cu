// out[i] += in[i]. A backward pass adds to a gradient and never assigns it, since a tensor may have many users.
// Any launch shape covers any n. The two arrays must not overlap.
extern "C" __global__ void accumulate(float * __restrict__ out, const float * __restrict__ in, size_t n) {
    // The built-in variables are 32 bits wide, so each product is widened first.
    const size_t stride = size_t(gridDim.x) * blockDim.x;
    for (size_t i = size_t(blockIdx.x) * blockDim.x + threadIdx.x; i < n; i += stride) {
        out[i] += in[i];
    }
}
