// A graph with two streams and cuBLAS in it. It prints 2 by 2 matrices, a column at a time.
#include <cublas_v2.h>
#include <cuda_fp16.h>

#include <cstdio>

template <class T> T * upload(std::initializer_list<T> values) {
    T * device;
    cudaMalloc(&device, values.size() * sizeof(T));
    cudaMemcpy(device, values.begin(), values.size() * sizeof(T), cudaMemcpyHostToDevice);
    return device;
}

template <class T> void show(const char * what, const T * device) {
    T values[4];
    cudaDeviceSynchronize();
    cudaMemcpy(values, device, sizeof values, cudaMemcpyDeviceToHost);
    printf("%s: %g %g %g %g\n", what, float(values[0]), float(values[1]), float(values[2]), float(values[3]));
}

__global__ void add(float * x, float n) { x[threadIdx.x] += n; }

int main() {
    cudaStream_t first, second;
    cudaEvent_t fork, join;
    cudaGraph_t graph;
    cudaGraphExec_t instance;
    cublasHandle_t blas;
    cudaStreamCreate(&first), cudaStreamCreate(&second), cudaEventCreate(&fork), cudaEventCreate(&join);
    cublasCreate(&blas), cublasSetStream(blas, first), cublasSetWorkspace(blas, nullptr, 0);
    const float one = 1, zero = 0;
    float *a = upload<float>({1, 2, 99, 3, 4}), *b = upload<float>({5, 6, 7, 8}),
          *c = upload<float>({NAN, 0, 0, 0});

    cublasSgemm(blas, CUBLAS_OP_N, CUBLAS_OP_N, 2, 2, 2, &one, a, 3, b, 2, &zero, c, 2);
    show("product", c);
    printf("too small a pitch: %d\n",
           cublasSgemm(blas, CUBLAS_OP_N, CUBLAS_OP_N, 2, 2, 2, &one, a, 1, b, 2, &zero, c, 2));

    cudaStreamBeginCapture(first, cudaStreamCaptureModeRelaxed);
    cudaMemsetAsync(c, 0, 16, first);
    cudaEventRecord(fork, first), cudaStreamWaitEvent(second, fork);
    add<<<1, 4, 0, second>>>(b, 1);
    cudaEventRecord(join, second), cudaStreamWaitEvent(first, join);
    cublasSgemm(blas, CUBLAS_OP_T, CUBLAS_OP_N, 2, 2, 2, &one, a, 3, b, 2, &one, c, 2);
    cudaStreamEndCapture(first, &graph);
    show("captured, not run", b);
    cudaGraphInstantiate(&instance, graph);
    cudaGraphLaunch(instance, first), cudaGraphLaunch(instance, first);
    show("run twice", c);

    const half two = 2, none = 0;
    half *rows = upload<half>({1, 2, 3, 4}), *outer = upload<half>({0, 0, 0, 0});
    cublasGemmStridedBatchedEx(blas, CUBLAS_OP_N, CUBLAS_OP_N, 2, 1, 1, &two, rows, CUDA_R_16F, 2, 2, rows,
                               CUDA_R_16F, 1, 1, &none, outer, CUDA_R_16F, 2, 2, 2, CUBLAS_COMPUTE_16F,
                               CUBLAS_GEMM_DEFAULT);
    show("batches of halves", outer);

    float *triangle = upload<float>({2, 99, 1, 4}), *sides = upload<float>({2, 4, 13, 18});
    cublasStrsmBatched(blas, CUBLAS_SIDE_RIGHT, CUBLAS_FILL_MODE_UPPER, CUBLAS_OP_N, CUBLAS_DIAG_NON_UNIT, 2,
                       2, &one, upload<const float *>({triangle}), 2, upload<float *>({sides}), 2, 1);
    show("solved", sides);
}
