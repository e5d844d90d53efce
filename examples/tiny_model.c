// A small language model with random weights, built as llama.cpp builds one. It runs on the first device that ggml has.
#include "ggml-alloc.h"
#include "ggml-backend.h"
#include "ggml.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum { WORDS = 96, WIDTH = 64, HEADS = 2, HEAD = WIDTH / HEADS, HIDDEN = 83, CONTEXT = 32, PROMPT = 5 };

static struct ggml_tensor *embeddings, *norm, *wq, *wk, *wv, *up, *down, *keys, *values;

static struct ggml_context * new_context(void) {
    return ggml_init((struct ggml_init_params){.mem_size = 1 << 20, .no_alloc = true});
}

static void fill(struct ggml_tensor * tensor) {
    static float numbers[WORDS * WORDS], stored[WORDS * WORDS];
    for (int i = 0; i < ggml_nelements(tensor); i++) {
        numbers[i] = (rand() / (float) RAND_MAX - 0.5f) / 2;
    }
    ggml_quantize_chunk(tensor->type, numbers, stored, 0, ggml_nrows(tensor), tensor->ne[0], NULL);
    ggml_backend_tensor_set(tensor, stored, 0, ggml_nbytes(tensor));
}

static struct ggml_tensor * attention(struct ggml_context * c, struct ggml_cgraph * graph, struct ggml_tensor * x,
                                      struct ggml_tensor * positions, struct ggml_tensor * mask) {
    const int n = x->ne[1];
    struct ggml_tensor * q = ggml_rope(c, ggml_reshape_3d(c, ggml_mul_mat(c, wq, x), HEAD, HEADS, n), positions, HEAD, 0);
    struct ggml_tensor * k = ggml_rope(c, ggml_reshape_3d(c, ggml_mul_mat(c, wk, x), HEAD, HEADS, n), positions, HEAD, 0);
    ggml_build_forward_expand(graph, ggml_set_rows(c, keys, ggml_reshape_2d(c, k, WIDTH, n), positions));
    ggml_build_forward_expand(graph, ggml_set_rows(c, values, ggml_mul_mat(c, wv, x), positions));
    k = ggml_permute(c, ggml_reshape_3d(c, keys, HEAD, HEADS, CONTEXT), 0, 2, 1, 3);
    struct ggml_tensor * v = ggml_cont(c, ggml_permute(c, ggml_reshape_3d(c, values, HEAD, HEADS, CONTEXT), 1, 2, 0, 3));
    struct ggml_tensor * scores = ggml_mul_mat(c, k, ggml_permute(c, q, 0, 2, 1, 3));
    scores = ggml_set_name(ggml_soft_max_ext(c, scores, mask, 1 / sqrtf(HEAD), 0), "scores");
    return ggml_cont_2d(c, ggml_permute(c, ggml_mul_mat(c, v, scores), 0, 2, 1, 3), WIDTH, n);
}

static int next_token(ggml_backend_sched_t scheduler, const int * text, int first, int n) {
    struct ggml_context * c = new_context();
    struct ggml_cgraph * graph = ggml_new_graph(c);
    struct ggml_tensor * tokens = ggml_new_tensor_1d(c, GGML_TYPE_I32, n), * positions = ggml_dup_tensor(c, tokens);
    struct ggml_tensor * mask = ggml_new_tensor_2d(c, GGML_TYPE_F32, CONTEXT, n);
    ggml_set_input(tokens), ggml_set_input(positions), ggml_set_input(mask);

    struct ggml_tensor * x = ggml_get_rows(c, embeddings, tokens);
    struct ggml_tensor * normed = ggml_set_name(ggml_mul(c, ggml_rms_norm(c, x, 1e-5f), norm), "normed");
    x = ggml_add(c, x, attention(c, graph, normed, positions, mask));
    struct ggml_tensor * hidden = ggml_set_name(ggml_silu(c, ggml_set_name(ggml_mul_mat(c, up, x), "ffn_up")), "ffn_silu");
    x = ggml_add(c, x, ggml_set_name(ggml_mul_mat(c, down, hidden), "ffn_down"));
    struct ggml_tensor * logits = ggml_set_name(ggml_mul_mat(c, embeddings, x), "logits");
    ggml_set_output(logits);
    ggml_build_forward_expand(graph, logits);

    int places[PROMPT];
    float causal[PROMPT][CONTEXT], last[WORDS];
    for (int row = 0; row < n; row++) {
        places[row] = first + row;
        for (int column = 0; column < CONTEXT; column++) {
            causal[row][column] = column <= places[row] ? 0 : -INFINITY;
        }
    }
    ggml_backend_sched_reset(scheduler);
    ggml_backend_sched_alloc_graph(scheduler, graph);
    ggml_backend_tensor_set(tokens, text + first, 0, ggml_nbytes(tokens));
    ggml_backend_tensor_set(positions, places, 0, ggml_nbytes(positions));
    ggml_backend_tensor_set(mask, causal, 0, ggml_nbytes(mask));
    if (ggml_backend_sched_graph_compute(scheduler, graph) != GGML_STATUS_SUCCESS) {
        exit(1);
    }
    ggml_backend_tensor_get(logits, last, (n - 1) * sizeof last, sizeof last);
    ggml_free(c);
    int best = 0;
    for (int word = 1; word < WORDS; word++) {
        best = last[word] > last[best] ? word : best;
    }
    return best;
}

int main(void) {
    ggml_backend_t backends[] = {ggml_backend_dev_init(ggml_backend_dev_get(0), NULL), ggml_backend_init_by_name("CPU", NULL)};
    struct ggml_context * model = new_context(), * cache = new_context();
    embeddings = ggml_new_tensor_2d(model, GGML_TYPE_F16, WIDTH, WORDS);
    norm = ggml_new_tensor_1d(model, GGML_TYPE_F32, WIDTH);
    wq = ggml_new_tensor_2d(model, GGML_TYPE_Q8_0, WIDTH, WIDTH);
    wk = ggml_dup_tensor(model, wq), wv = ggml_dup_tensor(model, wq);
    up = ggml_new_tensor_2d(model, GGML_TYPE_F16, WIDTH, HIDDEN);
    down = ggml_new_tensor_2d(model, GGML_TYPE_F32, HIDDEN, WIDTH);
    ggml_backend_buffer_set_usage(ggml_backend_alloc_ctx_tensors(model, backends[0]), GGML_BACKEND_BUFFER_USAGE_WEIGHTS);
    for (struct ggml_tensor * it = ggml_get_first_tensor(model); it; it = ggml_get_next_tensor(model, it)) {
        fill(it);
    }
    keys = ggml_new_tensor_2d(cache, GGML_TYPE_F16, WIDTH, CONTEXT), values = ggml_dup_tensor(cache, keys);
    ggml_backend_buffer_clear(ggml_backend_alloc_ctx_tensors(cache, backends[0]), 0);

    ggml_backend_sched_t scheduler = ggml_backend_sched_new(backends, NULL, 2, GGML_DEFAULT_GRAPH_SIZE, false, true);
    int text[CONTEXT] = {3, 14, 15, 92, 65};
    for (int first = 0, end = PROMPT; end < PROMPT + 3; first = end++) {
        text[end] = next_token(scheduler, text, first, end - first);
        printf("%d ", text[end]);
    }
    puts("");
    return 0;
}
