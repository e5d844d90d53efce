"""`trace` leads to a fault that a patch has planted in one of ggml's CUDA kernels."""

import pytest
from support import edit, run, write_files

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("toolkit")]

UNARY = "ggml/src/ggml-cuda/unary.cu"
RIGHT = "    return ggml_cuda_op_silu_single(x);\n"
WRONG = "    return ggml_cuda_op_silu_single(x) + (threadIdx.x == 9);\n"
PROGRAM = """\
#include "ggml-alloc.h"
#include "ggml-backend.h"

int main(void) {
    ggml_backend_t gpu = ggml_backend_init_by_type(GGML_BACKEND_DEVICE_TYPE_GPU, NULL);
    struct ggml_context * c = ggml_init((struct ggml_init_params){1 << 20, NULL, true});
    struct ggml_tensor * x = ggml_new_tensor_1d(c, GGML_TYPE_F32, 64);
    struct ggml_cgraph * graph = ggml_new_graph(c);
    ggml_build_forward_expand(graph, ggml_silu(c, ggml_neg(c, x)));
    ggml_backend_alloc_ctx_tensors(c, gpu);
    float values[64];
    for (int i = 0; i < 64; i++) values[i] = i / 9.0f;
    ggml_backend_tensor_set(x, values, 0, sizeof values);
    return ggml_backend_graph_compute(gpu, graph);
}
"""


def test_a_planted_fault_is_found_at_its_node(whisper):
    whisper.patch("planted", edit(RIGHT, WRONG, UNARY))
    write_files(whisper.root, {"own.c": PROGRAM})
    words = "trace", "--no-reach", "--json", "--backend", "cuda", "--device", "emulated", "--", "own.c"
    (found,) = run(*words, cwd=whisper.root, status=1).json["findings"]
    assert (found["op"], found["verdict"]) == ("SILU", "regressed")
