"""`trace` leads to a fault that a patch has planted in one of ggml's CUDA kernels."""

import pytest
from support import ROOT, edit, run, write_files

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("toolkit")]

UNARY = "ggml/src/ggml-cuda/unary.cu"
RIGHT = "    return ggml_cuda_op_silu_single(x);\n"
WRONG = "    return ggml_cuda_op_silu_single(x) + (threadIdx.x == 9);\n"
ON_EMULATOR = "--json", "--backend", "cuda", "--device", "emulated"
TRACE = "trace", "--no-reach", *ON_EMULATOR
RELOADING = (ROOT / "tests/verify/reloading.c").read_text()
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
    words = *TRACE, "--write", whisper.registry / "kernels", "--", "own.c"
    (found,) = run(*words, cwd=whisper.root, status=1).json["findings"]
    assert (found["op"], found["verdict"]) == ("SILU", "regressed")
    whisper.patch("mend", edit(WRONG, RIGHT, UNARY), requires=["planted"], cases=[found["case"]])
    verified = whisper("verify", "mend", "--each", "--no-record", *ON_EMULATOR)
    assert [it["verdict"] for it in verified.json["results"]] == ["fixed"]


def test_a_cache_that_is_keyed_on_an_address(whisper):
    line = "    if (src0->type == GGML_TYPE_F16) {\n        unary_cuda<op>"
    cache = """static const void * key;
        static void * copy;
        if (key != src0_d) {
            cudaMalloc(&copy, ggml_nbytes(src0));
            cudaMemcpyAsync(copy, key = src0_d, ggml_nbytes(src0), cudaMemcpyDeviceToDevice, stream);
        }
        src0_d = copy;\n"""
    whisper.patch("cache", edit(line, cache + line, UNARY))
    write_files(whisper.root, {"own.c": RELOADING})
    (found,) = run(*TRACE, "--", "own.c", "CUDA0", cwd=whisper.root, status=1).json["findings"]
    assert found["verdict"] == "regressed" and "when the program ran unwatched" in found["detail"]
