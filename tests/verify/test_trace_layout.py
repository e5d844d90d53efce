"""Faults that leave each node right on its own operands, and what must not pass for one."""

import pytest
from support import edit, run, write_files

from patchkit.difftest.tracing.layout import misordered
from patchkit.graphs.nodes import TensorInfo

ALLOC, BACKEND, CPU = (f"ggml/src/{it}" for it in ("ggml-alloc.c", "ggml-backend.cpp", "ggml-cpu/ggml-cpu.c"))
GGML = "ggml/src/ggml.c"
LAYOUT = "the graph's layout"
PROGRAM = """\
#include "ggml-alloc.h"
#include "ggml-cpu.h"
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

typedef struct ggml_tensor * T;
static T fill(T it) {
    for (int i = 0; i < ggml_nelements(it); i++) ggml_set_f32_1d(it, i, 1 + rand() / (float) RAND_MAX);
    return it;
}

int main(int argc, char ** argv) {
    if (!strcmp(argv[1], "unseeded")) srand(getpid());
    if (!strcmp(argv[1], "watched")) puts(getenv("PATCHKIT_TRACE_MODE"));
    printf("%g\\n", ggml_fp16_to_fp32(0x3c00));
    ggml_backend_t cpu = ggml_backend_cpu_init();
    struct ggml_context * model = ggml_init((struct ggml_init_params){1 << 20, NULL, true});
    struct ggml_context * c = ggml_init((struct ggml_init_params){1 << 20, NULL, true});
    T bias = ggml_new_tensor_1d(model, GGML_TYPE_F32, 4);
    T cache = ggml_set_name(ggml_new_tensor_2d(model, GGML_TYPE_F32, 9, 4), "cache");
    ggml_backend_alloc_ctx_tensors(model, cpu), fill(bias), fill(cache);
    T x = ggml_new_tensor_1d(c, GGML_TYPE_F32, 9), z = ggml_set_name(ggml_dup_tensor(c, x), "z");
    ggml_set_input(x), ggml_set_input(z);
    struct ggml_cgraph * graph = ggml_new_graph(c);
    T row = ggml_set_name(ggml_view_1d(c, cache, 9, cache->nb[1]), "row");
    ggml_build_forward_expand(graph, ggml_set_name(ggml_cpy(c, ggml_sqr(c, x), row), "store"));
    ggml_build_forward_expand(graph, ggml_set_name(ggml_sub(c, x, z), "difference"));
    ggml_build_forward_expand(graph, ggml_set_name(ggml_add(c, ggml_mul_mat(c, cache, z), bias), "y"));
    ggml_backend_sched_t scheduler = ggml_backend_sched_new(&cpu, NULL, 1, 64, false, true);
    ggml_gallocr_t allocator = ggml_gallocr_new(ggml_backend_cpu_buffer_type());
    const bool is_direct = !strcmp(argv[1], "gallocr");
    is_direct ? ggml_gallocr_alloc_graph(allocator, graph) : ggml_backend_sched_alloc_graph(scheduler, graph);
    for (int i = 0; i < 3; i++) {
        fill(x), fill(z);
        if (is_direct) ggml_backend_graph_compute(cpu, graph);
        else ggml_backend_sched_graph_compute(scheduler, graph);
        unsigned bits;  // as a sampler, which the least change of a result may lead elsewhere
        ggml_backend_tensor_get(ggml_graph_node(graph, -1), &bits, 0, 4);
        printf("%u\\n", bits * !strcmp(argv[1], "samples"));
        if (!strcmp(argv[1], "samples")) srand(bits);
    }
}
"""
IN_A_CONTEXT = """\
#include "ggml-cpu.h"

int main(void) {
    struct ggml_context * c = ggml_init((struct ggml_init_params){.mem_size = 1 << 20});
    struct ggml_tensor * early = ggml_sqr(c, ggml_set_f32(ggml_new_tensor_1d(c, GGML_TYPE_F32, 7), 3));
    struct ggml_cgraph * graph = ggml_new_graph(c);
    ggml_build_forward_expand(graph, ggml_neg(c, ggml_cos(c, early)));
    struct ggml_tensor * state = ggml_set_zero(ggml_dup_tensor(c, early));
    state->extra = ggml_set_zero(ggml_dup_tensor(c, state));
    ggml_build_forward_expand(graph, ggml_cpy(c, ggml_abs(c, early->src[0]), state));
    ggml_build_forward_expand(graph, ggml_transpose(c, ggml_sin(c, early->src[0])));
    return ggml_graph_compute_with_ctx(c, graph, 1);
}
"""
# Its nodes are SQR, the view, the store, SUB, MUL_MAT and ADD.
CHANGES = """\
    struct ggml_tensor ** n = graph->nodes, * store = n[2];
    if (HAS("late")) n[2] = n[3], n[3] = n[4], n[4] = store;
    if (HAS("harmless")) n[2] = n[3], n[3] = store;
    if (HAS("pruned")) store->flags = 0;
    if (HAS("rewritten")) n[3]->op = GGML_OP_DIV;
"""
KERNELS = """\
            static bool was_whole;  // as a cache that other graphs empty, which watched passes are
            static float remembered;
            static int times;
            float * y = node->data;
            ggml_barrier(state->threadpool);
            if (HAS("stale") && !params.ith && node->op == GGML_OP_MUL_MAT) {
                if (was_whole && cgraph->n_nodes == 6) y[0] = remembered;
                was_whole = cgraph->n_nodes == 6, remembered = y[0];
            }
            if (HAS("rounding") && !params.ith && node->op == GGML_OP_ADD) y[0] *= 1 + ++times % 7 * 1e-7f;
            if (HAS("kernel") && !params.ith && node->op == GGML_OP_MUL_MAT) y[0] *= 1 + 3e-7f;
            if (HAS("followed") && !params.ith && node->op == GGML_OP_SUB) *y += node_n + 1 < cgraph->n_nodes;
"""


@pytest.fixture
def work(pinned):
    work = pinned("whisper.cpp")

    def plant(name, file, anchor, new):
        work.patch(name, edit(anchor, new.replace("HAS(", '!strcmp(getenv("FAULT"), '), file))

    for name, file, anchor in (
        ("split", BACKEND, "    ggml_backend_sched_split_graph(sched, graph);\n"),
        ("gallocr", ALLOC, "    if (ggml_gallocr_needs_realloc(galloc, graph)) {\n"),
    ):
        plant(name, file, anchor, f'if (!strcmp(getenv("IN"), "{name}")) {{\n{CHANGES}}}\n{anchor}')
    line = "        struct ggml_backend_sched_split * split = &splits[split_id];\n"
    order = "std::copy_n(split->graph.nodes, 6, own), std::swap(own[2], own[4]), split->graph.nodes = own;"
    plant("own", BACKEND, line, f'{line}static ggml_tensor * own[6];\nif (HAS("own") && !*own) {order}\n')
    line = "    tensor->data = (char *)tensor->view_src->data + tensor->view_offs;\n"
    plant("view", BACKEND, line, line.replace(";", ' - 4 * HAS("view");'))
    line = "    size = GGML_PAD(size, talloc->alignment);\n"
    plant("weights", ALLOC, line, f'if (HAS("weights")) size -= size % talloc->alignment;\n{line}')
    line = "    tensor->data = addr;\n"
    early = '(char *) addr - 32 * (HAS("inputs") && !strcmp(tensor->name, "z"))'
    plant("inputs", BACKEND, line, line.replace("addr", early))
    line = "            ggml_compute_forward(&params, node);\n"
    plant("kernels", CPU, line, line + KERNELS)
    line = "    return ggml_sub_impl(ctx, a, b, false);\n"
    plant("swapped", GGML, line, f'if (HAS("swapped")) return ggml_sub_impl(ctx, b, a, false);\n{line}')
    line = "    return ggml_sqr_impl(ctx, a, false);\n"
    plant("product", GGML, line, f'if (HAS("product")) return ggml_mul(ctx, a, a);\n{line}')
    line = "    return ggml_cos_impl(ctx, a, false);\n"
    shared = 'struct ggml_tensor * y = ggml_cos_impl(ctx, a, false);\nif (HAS("shared")) y->data = a->data;\n'
    plant("shared", GGML, line, f"{shared}return y;\n")
    line = "    return GGML_FP16_TO_FP32(x);\n"
    plant("half", GGML, line, line.replace(";", ' + HAS("half");'))
    line = "    return ggml_cpy_impl(ctx, a, b);\n"
    elsewhere = 'if (HAS("copy")) b = ggml_dup_tensor(ctx, b);\nif (HAS("twin")) b = b->extra;\n'
    plant("skipped", GGML, line, f'if (HAS("skipped")) return a;\n{elsewhere}{line}')
    line = "    result->op     = GGML_OP_TRANSPOSE;\n"
    plant("shape", GGML, line, f'{line}if (HAS("shape")) result->ne[0] = 7, result->ne[1] = 1;\n')
    write_files(work.root, {"own.c": PROGRAM, "context.c": IN_A_CONTEXT})
    return work


def trace(work, fault, mode="split", status=1, flags=()):
    words = "trace", "--no-reach", "--json", *flags, "--", "context.c" if mode == "context" else "own.c", mode
    return run(*words, cwd=work.root, env={"FAULT": fault, "IN": mode}, status=status).json


@pytest.mark.slow
@pytest.mark.parametrize(
    "fault, mode, op, node, words",
    [
        ("late", "split", LAYOUT, "store", "put it before MUL_MAT"),
        ("own", "split", LAYOUT, "store", "put it before MUL_MAT"),
        ("view", "split", LAYOUT, "row", "lies -4 bytes from"),
        ("inputs", "split", LAYOUT, "z", "this input overlaps"),
        ("stale", "split", "a whole graph", "", "when the program ran unwatched"),
        ("followed", "split", "SUB+MUL_MAT", "difference", "1 of 9 values are wrong"),
    ],
)
def test_a_finding(work, fault, mode, op, node, words):
    (found,) = [it for it in trace(work, fault, mode)["findings"] if it["op"] == op]
    assert (found["node"], found["verdict"]) == (node, "regressed")
    assert words in found["detail"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "fault, mode, words",
    [
        ("swapped", "split", "built otherwise, from SUB difference on; SUB difference had other values"),
        ("rewritten", "split", "built otherwise, from SUB difference on"),
        ("late", "gallocr", "built otherwise, from CPY store on; ADD y had other values"),
        ("pruned", "split", "built otherwise"),
        ("weights", "split", "other tensors overlapped"),
        ("shared", "context", "other tensors overlapped"),
        ("skipped", "context", "other names, shapes or places"),
        ("copy", "context", "other names, shapes or places"),
        ("twin", "context", "other names, shapes or places"),
        ("shape", "context", "other names, shapes or places"),
        ("half", "split", r"it printed '1\n' in the place of '2\n'"),
    ],
)
def test_a_difference_from_stock_that_no_kernel_explains(work, fault, mode, words):
    done = trace(work, fault, mode, status=3, flags=["--allow-unchecked"])
    assert not (done["findings"] or done["matches_stock"]) and words in done["problems"][0]["detail"]


@pytest.mark.slow
def test_no_patch_is_blamed_without_evidence(work):
    for fault, is_same_graph in ("harmless", False), ("rounding", True), ("product", False):
        done = trace(work, fault, status=0)
        assert (done["nodes"], done["matches_stock"]) == (15, is_same_graph)
    (problem,) = trace(work, "kernel", "samples", status=3)["problems"]  # it prints each bit
    assert problem["kind"] == "unchecked" and "other output on stock" in problem["message"]
    assert not trace(work, "kernel", "samples", status=0, flags=["--allow-unchecked"])["matches_stock"]
    assert not trace(work, "swapped", status=0, flags=["--no-compare"])["matches_stock"]
    done = trace(work, "", "unseeded", status=3)
    assert not done["findings"] and "fixed seed" in done["problems"][0]["hint"]
    (problem,) = trace(work, "", "watched", status=3)["problems"]
    assert problem["detail"] == r"it printed 'results\n' in the place of 'watch\n'"


@pytest.mark.slow
def test_a_label_is_not_reached_by_a_jump_to_another(pinned):
    work, label = pinned("whisper.cpp"), "        case GGML_OP_UNARY:\n"
    work.patch("label", edit(label, f"{label}        case GGML_OP_CLAMP:\n", ALLOC))
    line = "    size = GGML_PAD(size, talloc->alignment);\n"
    work.patch("remark", edit(line, f"// rounded up\n{line}", ALLOC))
    write_files(work.root, {"own.c": PROGRAM})
    done = work("trace", "--json", "--", "own.c", "split")
    assert done.json["patches"] == {"label": "unknown", "remark": "no code"}


@pytest.mark.parametrize("offset, is_wrong", [(0, True), (4, True), (8, False)])
def test_stores_into_other_columns_may_change_places(offset, is_wrong):
    cache = TensorInfo("f32", 1, 4, (4, 4, 1, 1), (4, 16, 64, 64))
    a, b = (
        TensorInfo("f32", 1, 4, (2, 4, 1, 1), cache.nb, "CPY", view_src=cache, view_offs=it)
        for it in (0, offset)
    )
    assert [it for it, _ in misordered([a, b], [b, a])] == [a] * is_wrong
