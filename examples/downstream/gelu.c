// Prints how far ggml's GELU on the CPU is from the formula.
#include <math.h>
#include <stdio.h>

#include "ggml-cpu.h"
#include "ggml.h"

enum { POINTS = 1000 };

int main(void) {
    struct ggml_context * ctx = ggml_init((struct ggml_init_params){ .mem_size = 16 << 20 });
    struct ggml_tensor  * x   = ggml_new_tensor_1d(ctx, GGML_TYPE_F32, POINTS);
    struct ggml_tensor  * y   = ggml_gelu(ctx, x);
    for (int i = 0; i < POINTS; i++) {
        ggml_set_f32_1d(x, i, -6.0f + 12.0f * i / POINTS);
    }

    struct ggml_cgraph * graph = ggml_new_graph(ctx);
    ggml_build_forward_expand(graph, y);
    if (ggml_graph_compute_with_ctx(ctx, graph, 1) != GGML_STATUS_SUCCESS) {
        return 1;
    }

    double worst = 0;
    for (int i = 0; i < POINTS; i++) {
        const double v     = ggml_get_f32_1d(x, i);
        const double exact = 0.5 * v * (1 + tanh(sqrt(2 / acos(-1.0)) * (v + 0.044715 * v * v * v)));
        const double error = fabs(ggml_get_f32_1d(y, i) - exact);
        worst = error <= worst || isnan(worst) ? worst : error;
    }
    printf("largest GELU error: %.1e\n", worst);
    ggml_free(ctx);
    return 0;
}
