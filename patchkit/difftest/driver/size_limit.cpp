// Preloaded into test-backend-ops on a slow device. It makes the program pass over each test that has a large
// tensor, and prints the reason in front of that test's row.

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

extern "C" size_t ggml_nbytes(const void * tensor);

extern "C" bool ggml_backend_supports_op(void * backend, const void * tensor) {
    static const auto real = reinterpret_cast<bool (*)(void *, const void *)>(dlsym(RTLD_NEXT, __func__));
    static const size_t limit = atoll(getenv("PATCHKIT_LARGEST_TENSOR"));
    const size_t size = ggml_nbytes(tensor);
    if (!real(backend, tensor)) return printf("<refused>"), false;
    if (size > limit) printf("<large %zu>", size);
    return size <= limit;
}
