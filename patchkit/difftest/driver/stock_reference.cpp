// Preloaded into test-backend-ops, which holds a backend against the CPU's. That would hold a patched CPU
// kernel against itself, so this gives it the stock build's CPU backend instead.

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

extern "C" void * ggml_backend_init_by_type(int, const char *) {
    // DEEPBIND: it must call its own kernels, and not their patched namesakes that are loaded already.
    void * stock = dlopen(getenv("PATCHKIT_STOCK_CPU"), RTLD_NOW | RTLD_LOCAL | RTLD_DEEPBIND);
    void * init  = stock ? dlsym(stock, "ggml_backend_cpu_init") : nullptr;
    fprintf(stderr, "%s\n", init ? "the reference is stock" : dlerror());
    return init ? reinterpret_cast<void * (*)()>(init)() : nullptr;
}
