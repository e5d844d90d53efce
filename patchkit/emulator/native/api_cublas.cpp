// The matrix products of cuBLAS, on OpenBLAS. For any narrower type, it multiplies and adds in float32.
#include <dlfcn.h>
#include <library_types.h>

#include <vector>

#include "api.h"
#include "memory.h"
#include "settings.h"
#include "streams.h"

using namespace emulator;

namespace {

// As cublas_api.h has them. That header would bring all of CUDA's half types with it.
enum Status {
    success = 0,
    not_initialized = 1,
    invalid_value = 7,
    execution_failed = 13,
    not_supported = 15
};
enum Compute {
    in_f16 = 64,
    in_f16_pedantic,
    in_f32 = 68,
    in_f32_pedantic,
    fast_f16 = 74,
    fast_bf16,
    fast_tf32 = 77
};

struct Handle {
    cudaStream_t stream = nullptr;
    void * workspace = nullptr;
    size_t workspace_size = 0;
};

constexpr int column_major = 102, as_is = 111, upper = 121, non_unit = 131, left = 141;  // CBLAS's numbers

template <class... Arguments> void blas(const char * name, Arguments... arguments) {
    static void * library = settings().blas.empty() ? nullptr : dlopen(settings().blas.c_str(), RTLD_NOW);
    void * function = library ? dlsym(library, (std::string("scipy_cblas_") + name).c_str()) : nullptr;
    if (!function) report::lacks("cuBLAS, for which it needs the Python package scipy-openblas32");
    ((void (*)(Arguments...)) function)(arguments...);
}

Status refuse(Status status) { return report::refused("a call of cuBLAS"), status; }

char * reach(u64 address, size_t size) {
    const Region region = memory::find(address);
    if (region.holds(address, size)) return region.at(address);
    report::fault("out-of-bounds", "an argument of cuBLAS does not lie within an allocation", "[]", "[]");
    return nullptr;
}

// One matrix of each batch: at a stride from the first, or where an array on the device says.
struct Matrices {
    const void * start;
    cudaDataType type;
    int pitch;
    s64 stride = 0;
    bool is_indirect = false;
    int rows = 0, columns = 0;

    size_t element() const { return type == CUDA_R_64F ? 8 : type == CUDA_R_32F ? 4 : 2; }

    bool shape(int down, int across, bool transposed = false) {
        if (type != CUDA_R_64F && type != CUDA_R_32F && type != CUDA_R_16F && type != CUDA_R_16BF)
            report::lacks("cuBLAS on the type " + std::to_string(type));
        rows = transposed ? across : down, columns = transposed ? down : across;
        return rows >= 0 && columns >= 0 && pitch >= max(rows, 1);
    }

    template <class Visit> void each(HostAccesses & accesses, int batch, Manner manner, Visit visit) const {
        if (!rows || !columns) return;
        const char * pointer = is_indirect ? reach(u64(start) + 8 * batch, 8) : nullptr;
        if (pointer) accesses.note((const char *) start + 8 * batch, 8, plain);
        const u64 address = !is_indirect ? u64(start) + batch * stride * element()
                            : pointer    ? *(u64 *) pointer
                                         : 0;
        if (address % element())
            return report::fault("misaligned", "an argument of cuBLAS is not aligned to its type", "[]",
                                 "[]");
        char * data = reach(address, (size_t(pitch) * (columns - 1) + rows) * element());
        for (size_t column = 0; data && column < size_t(columns); ++column) {
            accesses.note((const char *) address + column * pitch * element(), rows * element(), manner);
            for (int row = 0; row < rows; ++row)
                visit(data + (column * pitch + row) * element(), column * rows + row);
        }
    }

    template <class F = f32> std::vector<F> read(HostAccesses & accesses, int batch) const {
        std::vector<F> values(size_t(rows) * columns, bit_cast<f32>(poison));
        each(accesses, batch, plain, [&](char * at, size_t i) {
            values[i] = element() > 2        ? *(F *) at
                        : type == CUDA_R_16F ? Format<f16>::to_f32(*(u16 *) at)
                                             : Format<bf16>::to_f32(*(u16 *) at);
        });
        return values;
    }

    template <class F> void write(HostAccesses & accesses, int batch, const std::vector<F> & values) const {
        each(accesses, batch, writing, [&](char * at, size_t i) {
            if (element() > 2)
                *(F *) at = values[i];
            else
                *(u16 *) at =
                    type == CUDA_R_16F ? Format<f16>::pack(values[i]) : Format<bf16>::pack(values[i]);
        });
    }
};

template <class Body> Status for_each_batch(Handle * handle, bool is_valid, int batches, Body body) {
    if (!handle) return refuse(not_initialized);
    if (!is_valid || batches < 0) return refuse(invalid_value);
    const auto work = [=, own = *handle](HostAccesses & accesses) {
        [[maybe_unused]] static const bool once = (report::launched("cuBLAS"), true);
        const report::Busy busy;
        if (own.workspace_size && reach(u64(own.workspace), own.workspace_size))
            accesses.note(own.workspace, 1, writing);
        for (int batch = 0; batch < batches; ++batch) accesses.start_part(), body(accesses, batch);
    };
    return call([&] { return enqueue(handle->stream, at_once("cuBLAS", work)); }) ? execution_failed
                                                                                  : success;
}

template <class F = f32> Status multiply(Handle * handle, int op_a, int op_b, int m, int n, int k,
                                         const void * alpha, Matrices a, Matrices b, const void * beta,
                                         Matrices c, int batches = 1, int compute = in_f32) {
    const bool is_half = compute == in_f16 || compute == in_f16_pedantic;
    if (a.type != b.type) return refuse(not_supported);
    if (sizeof(F) == 4 && (a.type == CUDA_R_64F || c.type == CUDA_R_64F))
        report::lacks("cublasGemmEx on doubles");
    if (!is_half && compute != in_f32 && compute != in_f32_pedantic &&
        (compute < fast_f16 || compute > fast_tf32))
        report::lacks("cuBLAS with the compute type " + std::to_string(compute));
    const auto scalar = [&](const void * at) {
        return is_half ? Format<f16>::to_f32(*(u16 *) at) : *(F *) at;
    };
    const F scale = scalar(alpha), kept = scalar(beta);
    const bool is_valid =
        a.shape(m, k, op_a) && b.shape(k, n, op_b) && c.shape(m, n) && u32(op_a) < 3 && u32(op_b) < 3;
    // The table of types under cublasGemmEx in the manual.
    const bool is_listed =
        is_half ? a.type == CUDA_R_16F && c.type == a.type : c.type == CUDA_R_32F || c.type == a.type;
    if (is_valid && !is_listed) return refuse(not_supported);
    return for_each_batch(handle, is_valid, batches, [=](HostAccesses & accesses, int batch) {
        const std::vector<F> first = a.read<F>(accesses, batch), second = b.read<F>(accesses, batch);
        accesses.start_part();
        std::vector<F> sums = kept ? c.read<F>(accesses, batch) : std::vector<F>(size_t(m) * n);
        blas(sizeof(F) == 4 ? "sgemm" : "dgemm", column_major, as_is + bool(op_a), as_is + bool(op_b), m, n,
             k, scale, first.data(), max(a.rows, 1), second.data(), max(b.rows, 1), kept, sums.data(),
             max(m, 1));
        c.write(accesses, batch, sums);
    });
}

using Pointer = const void *;
constexpr cudaDataType floats = CUDA_R_32F;
template <class F> constexpr cudaDataType type_of = sizeof(F) == 4 ? floats : CUDA_R_64F;

}  // namespace

extern "C" {

Status cublasCreate_v2(Handle ** handle) { return *handle = new Handle, success; }
Status cublasDestroy_v2(Handle * handle) { return delete handle, success; }
Status cublasSetStream_v2(Handle * handle, cudaStream_t stream) { return *handle = {stream}, success; }
Status cublasLtCreate(Handle ** handle) { return cublasCreate_v2(handle); }
Status cublasLtDestroy(Handle * handle) { return cublasDestroy_v2(handle); }
Status cublasSetMathMode(Handle *, int) { return success; }  // a mode only allows less precision

Status cublasSetWorkspace_v2(Handle * handle, void * at, size_t size) {
    return u64(at) % 256 ? refuse(invalid_value) : (*handle = {handle->stream, at, at ? size : 0}, success);
}

const char * cublasGetStatusString(Status status) {
    return status == success           ? "success"
           : status == not_initialized ? "the library was not initialized"
           : status == not_supported   ? "the requested functionality is not supported"
           : status == invalid_value   ? "an unsupported value or parameter was passed to the function"
                                       : "the function failed to launch on the GPU";
}

Status cublasSetMatrix(int rows, int columns, int size, Pointer from, int from_pitch, void * to,
                       int to_pitch) {
    const size_t unit = size;
    return cudaMemcpy2D(to, to_pitch * unit, from, from_pitch * unit, rows * unit, columns, cudaMemcpyDefault)
               ? invalid_value
               : success;
}

Status cublasSetVector(int n, int size, Pointer from, int from_step, void * to, int to_step) {
    return cublasSetMatrix(1, n, size, from, from_step, to, to_step);
}

Status cublasGetMatrix(int, int, int, Pointer, int, void *, int) __attribute__((alias("cublasSetMatrix")));
Status cublasGetVector(int, int, Pointer, int, void *, int) __attribute__((alias("cublasSetVector")));

// A vector is a matrix of one row, whose pitch is its step.
#define FOR_TYPE(LETTER, F)                                                                                  \
    Status cublas##LETTER##gemm_v2(Handle * handle, int op_a, int op_b, int m, int n, int k, Pointer alpha,  \
                                   Pointer a, int lda, Pointer b, int ldb, Pointer beta, Pointer c,          \
                                   int ldc) {                                                                \
        return multiply<F>(handle, op_a, op_b, m, n, k, alpha, {a, type_of<F>, lda}, {b, type_of<F>, ldb},   \
                           beta, {c, type_of<F>, ldc});                                                      \
    }                                                                                                        \
    Status cublas##LETTER##gemmBatched(Handle * handle, int op_a, int op_b, int m, int n, int k,             \
                                       Pointer alpha, Pointer a, int lda, Pointer b, int ldb, Pointer beta,  \
                                       Pointer c, int ldc, int batches) {                                    \
        return multiply<F>(handle, op_a, op_b, m, n, k, alpha, {a, type_of<F>, lda, 0, true},                \
                           {b, type_of<F>, ldb, 0, true}, beta, {c, type_of<F>, ldc, 0, true}, batches);     \
    }                                                                                                        \
    Status cublas##LETTER##gemmStridedBatched(Handle * handle, int op_a, int op_b, int m, int n, int k,      \
                                              Pointer alpha, Pointer a, int lda, s64 a_stride, Pointer b,    \
                                              int ldb, s64 b_stride, Pointer beta, Pointer c, int ldc,       \
                                              s64 c_stride, int batches) {                                   \
        return multiply<F>(handle, op_a, op_b, m, n, k, alpha, {a, type_of<F>, lda, a_stride},               \
                           {b, type_of<F>, ldb, b_stride}, beta, {c, type_of<F>, ldc, c_stride}, batches);   \
    }                                                                                                        \
    Status cublas##LETTER##gemv_v2(Handle * handle, int op, int m, int n, Pointer alpha, Pointer a, int lda, \
                                   Pointer x, int x_step, Pointer beta, Pointer y, int y_step) {             \
        if (x_step < 0 || y_step < 0) report::lacks("cuBLAS with a negative step");                          \
        return cublas##LETTER##gemm_v2(handle, 0, !op, 1, op ? n : m, op ? m : n, alpha, x, x_step, a, lda,  \
                                       beta, y, y_step);                                                     \
    }
FOR_TYPE(S, f32)
FOR_TYPE(D, f64)

Status cublasGemmEx(Handle * handle, int op_a, int op_b, int m, int n, int k, Pointer alpha, Pointer a,
                    cudaDataType a_type, int lda, Pointer b, cudaDataType b_type, int ldb, Pointer beta,
                    Pointer c, cudaDataType c_type, int ldc, int compute, int) {
    return multiply(handle, op_a, op_b, m, n, k, alpha, {a, a_type, lda}, {b, b_type, ldb}, beta,
                    {c, c_type, ldc}, 1, compute);
}

Status cublasGemmBatchedEx(Handle * handle, int op_a, int op_b, int m, int n, int k, Pointer alpha, Pointer a,
                           cudaDataType a_type, int lda, Pointer b, cudaDataType b_type, int ldb,
                           Pointer beta, Pointer c, cudaDataType c_type, int ldc, int batches, int compute,
                           int) {
    return multiply(handle, op_a, op_b, m, n, k, alpha, {a, a_type, lda, 0, true}, {b, b_type, ldb, 0, true},
                    beta, {c, c_type, ldc, 0, true}, batches, compute);
}

Status cublasGemmStridedBatchedEx(Handle * handle, int op_a, int op_b, int m, int n, int k, Pointer alpha,
                                  Pointer a, cudaDataType a_type, int lda, s64 a_stride, Pointer b,
                                  cudaDataType b_type, int ldb, s64 b_stride, Pointer beta, Pointer c,
                                  cudaDataType c_type, int ldc, s64 c_stride, int batches, int compute, int) {
    return multiply(handle, op_a, op_b, m, n, k, alpha, {a, a_type, lda, a_stride},
                    {b, b_type, ldb, b_stride}, beta, {c, c_type, ldc, c_stride}, batches, compute);
}

Status cublasStrsmBatched(Handle * handle, int is_right, int is_upper, int op, int is_unit, int m, int n,
                          const f32 * alpha, Pointer triangles, int lda, Pointer sides, int ldb,
                          int batches) {
    Matrices a = {triangles, floats, lda, 0, true}, b = {sides, floats, ldb, 0, true};
    const int order = is_right ? n : m;
    const bool is_valid = a.shape(order, order) && b.shape(m, n);
    return for_each_batch(handle, is_valid, batches, [=, scale = *alpha](HostAccesses & accesses, int batch) {
        std::vector<f32> solved = b.read(accesses, batch);
        blas("strsm", column_major, left + is_right, upper + !is_upper, as_is + bool(op), non_unit + is_unit,
             m, n, scale, a.read(accesses, batch).data(), max(order, 1), solved.data(), max(m, 1));
        b.write(accesses, batch, solved);
    });
}
}
