// Loads a tiny model twice on the named device. In between, it takes any memory that malloc got back.
#include "ggml-alloc.h"
#include "ggml-backend.h"

#include <stdlib.h>

int main(int argc, char ** argv) {
    ggml_backend_t backend = ggml_backend_init_by_name(argv[1], NULL);
    for (int model = 1; model <= 2; model++) {
        struct ggml_context * c = ggml_init((struct ggml_init_params){1 << 20, NULL, true});
        struct ggml_tensor * x = ggml_new_tensor_1d(c, GGML_TYPE_F32, 1);
        struct ggml_cgraph * graph = ggml_new_graph(c);
        ggml_build_forward_expand(graph, ggml_neg(c, x));
        ggml_backend_buffer_t buffer = ggml_backend_alloc_ctx_tensors(c, backend);
        ggml_backend_tensor_set(x, &(float){model}, 0, sizeof(float));
        ggml_backend_graph_compute(backend, graph);
        ggml_backend_buffer_free(buffer);
        for (int i = 0; i < 100000; i++) *(volatile char *) malloc(1 + i % 300) = 0;
    }
}
