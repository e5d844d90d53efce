// test_lines.py finds each line by its comment.
static __device__ __forceinline__ float triple(float x) {
    return x * 3;  // inlined
}

static __device__ __forceinline__ float outer(float x) {
    return triple(x);  // only a call
}

__global__ void launched(float * x, int n) {
    x[0] = outer(x[1]);  // taken
    if (n > 3) {
        x[n] = 7;  // not taken
    }
}

__global__ void idle(float * x) {
    x[0] = 1;  // never launched
}

int main() {
    float * x;
    cudaMalloc(&x, 64);  // on the host
    cudaMemset(x, 0, 64);
    launched<<<1, 1>>>(x, 2);
    return cudaDeviceSynchronize();
}
