"""`trace` and `sweep --nodes` on whisper.cpp's real CPU backend. $FAULT chooses a planted fault."""

import base64
import json
import re
import shutil
import zlib
from array import array

import pytest
from doc_examples import run_examples
from support import ROOT, commit_all, edit, run, write_files

import patchkit

pytestmark = pytest.mark.slow

ARM_TOOLS = "aarch64-linux-gnu-g++", "qemu-aarch64"
CPU = "ggml/src/ggml-cpu/ggml-cpu.c"
AFTER_A_NODE = "        if (state->ith == 0 && cplan->abort_callback &&\n"
FAULTS = """\
        ggml_barrier(state->threadpool);
        if (state->ith == 0 && getenv("FAULT")) {
            const char * fault = getenv("FAULT");
            float * y = cgraph->nodes[node_n]->data, * x = node->src[0] ? node->src[0]->data : NULL;
            const bool is_silu = !strcmp(ggml_op_desc(node), "SILU");
            const bool is_product = node->op == GGML_OP_MUL_MAT;
            const int64_t size = ggml_nelements(node);
            if (!strcmp(fault, "tail") && is_silu && node->ne[0] > 8) y[node->ne[0] - 1] += 1;
            if (!strcmp(fault, "abort") && is_silu) GGML_ABORT("planted");
            if (!strcmp(fault, "named") && !strcmp(node->name, "ffn_down")) y[1] += 1;
            if (!strcmp(fault, "fused") && n_fused) y[0] += 0.1f;
            const bool is_late = node_n > 25 && !strcmp(node->name, "ffn_down");
            static int times;
            if (!strcmp(fault, "whole") && is_late) y[1] += 1e-3f;
            if (!strcmp(fault, "once") && is_late && !times++) y[1] += 1e-3f;
            for (int i = 0; !strcmp(fault, "drift") && is_product && node_n > 25 && i < size; i++) {
                y[i] *= node->src[0]->type == GGML_TYPE_F16 ? 1.0002f : 1;
            }
            for (int i = 0; !strcmp(fault, "half") && is_product && i < size; i++) {
                y[i] *= node->src[0]->type == GGML_TYPE_F16 ? 1.004f : 1;
            }
            for (int i = 0; !strcmp(fault, "erf") && !strcmp(ggml_op_desc(node), "GELU") && i < size; i++) {
                y[i] = x[i] / 2 * (1 + erff(x[i] / sqrtf(2)));
            }
            if (!strcmp(fault, "zero") && !strcmp(ggml_op_desc(node), "NEG")) y[300] = 0;
            if (!strcmp(fault, "threads") && node->op == GGML_OP_SQR && params.nth > 1) y[0] += 1;
            if (!strcmp(fault, "small") && node->op == GGML_OP_SQR) y[5] *= 1.01f;
            if (!strcmp(fault, "row") && is_product) y[0] *= 1.1f;
            if (!strcmp(fault, "operand") && node->op == GGML_OP_RMS_NORM) x[0] += 1;
            if (!strcmp(fault, "in-place") && node->op == GGML_OP_ADD && y == x) y[0] += 1;
            if (!strcmp(fault, "second") && node->op == GGML_OP_ADD && y == node->src[1]->data) y[0] += 1;
            if (!strcmp(fault, "keys") && node->src[1]->ne[1] > 2) y[0] += 1;
            if (!strcmp(fault, "offset") && is_silu && (size_t) x % 16) y[0] += 1;
            if (!strcmp(fault, "secret") && size == 512 && y[300] == 777) y[300] = 0;
            if (!strcmp(fault, "beside") && node->op == GGML_OP_CPY) y[size] += 1;
            if (!strcmp(fault, "between") && node->op == GGML_OP_CPY) y[node->ne[0]] += 1;
            if (!strcmp(fault, "past") && node->op == GGML_OP_SQR) y[size] = 0;
            if (!strcmp(fault, "before") && node->op == GGML_OP_SQR) y[-100] = 0;
            if (!strcmp(fault, "work") && is_product) cplan->work_data[cplan->work_size] = 0;
            static _Atomic int inside;  // as if a kernel kept its scratch values in a static array
            if (!strcmp(fault, "static")) inside++, usleep(300000), y[0] += inside - 1, inside--;
            static float * key, kept;
            if (!strcmp(fault, "address")) kept = key == x ? kept : *y, key = x, *y = kept;
            while (!strcmp(fault, "hang") && is_silu) sleep(1);
            if (!strcmp(fault, "coarse") && is_product && node->src[0]->type == GGML_TYPE_F32) y[0] *= 1.001f;
            for (int i = 0; !strcmp(fault, "large") && node->op == GGML_OP_SQR && i < size; i++) {
                y[i] = y[i] > 1e4f ? 0 : y[i];
            }
            if (!strcmp(fault, "last") && is_product) y[size - 1] += 100;
            if (!strcmp(fault, "far") && is_product && size > 180000) y[180000] = y[180000 - 65536];
            if (!strcmp(fault, "middle") && is_product) y[54321] += 100;
        }
"""
BY_ITSELF = """\
#include "ggml-cpu.h"
#include "sizes.h"
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static void twice(struct ggml_tensor * y, const struct ggml_tensor * x, int ith, int nth, void * unused) {
    *(float *) y->data = 2 * *(float *) x->data;
}

int main(int argc, char ** argv) {
    if (argc < 2) return 0;
    if (!strcmp(argv[1], "usage")) return 2;
    struct ggml_context * c = ggml_init((struct ggml_init_params){.mem_size = 1 << 26});
    struct ggml_tensor * x = ggml_new_tensor_2d(c, GGML_TYPE_F32, COLUMNS, 8), * y;
    for (int i = 0; i < COLUMNS * 8; i++) ((float *) x->data)[i] = i == 300 ? 777 : (i % 17) / 16.0f;
    y = ggml_set_name(ggml_sqr(c, x), "squares");
    if (!strcmp(argv[1], "custom")) y = ggml_map_custom1(c, y, twice, 1, NULL);
    if (!strcmp(argv[1], "overflow")) y = ggml_cast(c, y, GGML_TYPE_F16);
    if (!strcmp(argv[1], "large")) {
        y = ggml_set_f32(ggml_new_tensor_2d(c, GGML_TYPE_F32, COLUMNS, 70001), 1);
        y = ggml_mul_mat(c, y, ggml_view_1d(c, x, COLUMNS, 0));
    }
    if (!strcmp(argv[1], "attention")) {
        y = ggml_set_f32(ggml_new_tensor_2d(c, GGML_TYPE_F32, 8, 4500), 1);
        struct ggml_tensor * mask = ggml_set_f32(ggml_new_tensor_2d(c, GGML_TYPE_F16, 4500, 4500), 0);
        y = ggml_flash_attn_ext(c, ggml_dup(c, y), y, y, mask, 1, 0, 0);
    }
    if (!strcmp(argv[1], "gelu")) y = ggml_gelu(c, ggml_scale(c, x, -4));
    if (!strcmp(argv[1], "product")) {
        y = ggml_mul_mat(c, ggml_set_f32(ggml_new_tensor_2d(c, GGML_TYPE_F16, COLUMNS, 16), 1), x);
    }
    if (!strcmp(argv[1], "cache")) {
        y = ggml_cpy(c, y, ggml_view_1d(c, ggml_set_f32(ggml_new_tensor_1d(c, y->type, 999), 0), 512, 0));
    }
    if (!strcmp(argv[1], "outlier")) {
        float row[COLUMNS] = {[40] = 1, [50] = 1};  // it passes over the outlier, and reads its block
        y = ggml_new_tensor_2d(c, GGML_TYPE_Q8_0, COLUMNS, 16);
        for (int i = 0; i < 16; i++) {
            ggml_quantize_chunk(y->type, row, y->data + i * y->nb[1], 0, 1, COLUMNS, NULL);
        }
        y = ggml_mul_mat(c, y, x);
    }
    if (!strcmp(argv[1], "offset")) y = ggml_silu(c, ggml_view_1d(c, x, 46, 4));
    if (!strcmp(argv[1], "sum")) y = ggml_sum(c, ggml_add(c, x, x));
    if (!strcmp(argv[1], "neg")) y = ggml_neg(c, x);
    if (!strcmp(argv[1], "copy")) y = ggml_dup(c, x);
    if (argc > 2) memset(x->data, 255, 4);  // NaN
    if (!strcmp(argv[1], "columns")) {
        struct ggml_tensor * cache = ggml_set_f32(ggml_new_tensor_2d(c, y->type, 2 * COLUMNS, 8), 0);
        y = ggml_cpy(c, y, ggml_view_2d(c, cache, COLUMNS, 8, cache->nb[1], 0));
    }
    if (!strcmp(argv[1], "late")) {
        if (fork()) return 0;
        sleep(1);
    }
    if (!strcmp(argv[1], "bare") && !fork()) execle(argv[0], argv[0], "sqr", NULL, (char *[]){NULL});
    if (!strcmp(argv[1], "once") && !mkdir("done", 0700)) y = ggml_sum(c, y);
    if (!strcmp(argv[1], "first") && !mkdir("done", 0700)) y = ggml_exp(c, y);
    if (!strcmp(argv[1], "worker") && !fork()) {
        ggml_numa_init(GGML_NUMA_STRATEGY_DISABLED);
        _exit(0);
    }
    if (!strcmp(argv[1], "far")) y = ggml_rope(c, x, ggml_new_i32(c, 100000), COLUMNS, 0);
    while (!strcmp(argv[1], "wait")) sleep(1);
    if (!strcmp(argv[1], "in-place")) y = ggml_scale_inplace(c, ggml_scale_inplace(c, x, 2), 3);
    struct ggml_cgraph * graph = ggml_new_graph(c);
    ggml_build_forward_expand(graph, y);
    ggml_graph_compute_with_ctx(c, graph, 2);
    return !strcmp(argv[1], "fail") || (!strcmp(argv[1], "in-place") && ((float *) x->data)[300] != 6 * 777);
}
"""

TWO_THREADS = """\
#include "ggml-cpu.h"
#include <cstdio>
#include <future>

int main() {
    const auto square = [] {
        ggml_context * c = ggml_init({1 << 20, nullptr, false});
        ggml_cgraph * graph = ggml_new_graph(c);
        ggml_build_forward_expand(graph, ggml_sqr(c, ggml_new_f32(c, 3)));
        ggml_graph_compute_with_ctx(c, graph, 1);
        return ggml_get_f32_1d(ggml_graph_node(graph, 0), 0);
    };
    auto other = std::async(std::launch::async, square);
    const float own = square();
    printf("%g", own + other.get());
}
"""

REPACKED = """\
#include "ggml-alloc.h"
#include "ggml-cpu.h"
#include <cmath>
#include <vector>

int main() {
    ggml_backend_t cpu = ggml_backend_cpu_init();
    ggml_backend_dev_t device = ggml_backend_get_device(cpu);
    auto extra = (ggml_backend_dev_get_extra_bufts_t) ggml_backend_reg_get_proc_address(
        ggml_backend_dev_backend_reg(device), "ggml_backend_dev_get_extra_bufts");
    ggml_backend_buffer_type_t * type = extra(device);
    while (type[1]) type++;  // CPU_REPACK is the last
    ggml_context * model = ggml_init({1 << 20, nullptr, true}), * c = ggml_init({1 << 20, nullptr, false});
    ggml_tensor * w = ggml_new_tensor_2d(model, GGML_TYPE_Q4_0, 64, 16);
    ggml_tensor * x = ggml_new_tensor_2d(c, GGML_TYPE_F32, 64, 16);
    for (int i = 0; i < 64 * 16; i++) ((float *) x->data)[i] = std::sin(i * i);
    std::vector<char> blocks(ggml_nbytes(w));
    ggml_quantize_chunk(w->type, (float *) x->data, blocks.data(), 0, 16, 64, nullptr);
    ggml_backend_alloc_ctx_tensors_from_buft(model, *type);
    ggml_backend_tensor_set(w, blocks.data(), 0, blocks.size());
    ggml_cgraph * graph = ggml_new_graph(c);
    ggml_build_forward_expand(graph, ggml_mul_mat(c, w, x));
    return ggml_backend_graph_compute(cpu, graph);
}
"""

# A second device, made of the CPU's, whose memory the host cannot use. It leaves SQR to the CPU.
TWO_DEVICES = """\
#include "../src/ggml-backend-impl.h"
#include "ggml-alloc.h"
#include "ggml-cpu.h"
#include <stdio.h>
#include <string.h>

static const char * fault;
static bool has(const char * name) { return !strcmp(fault, name); }
static struct ggml_backend_buffer_type type;
static struct ggml_backend_device device;
static struct ggml_tensor * later, * early, * sum;
static enum ggml_status (*on_cpu)(ggml_backend_t, struct ggml_cgraph *);

static void set(ggml_backend_buffer_t _, struct ggml_tensor * it, const void * data, size_t at, size_t size) {
    memcpy((char *) it->data + (has("offsets") ? 0 : at), data, size);
    if (has("overrun") && !strcmp(it->name, "x")) memset((char *) it->data + at + size, 1, 64);
}
static void get(ggml_backend_buffer_t _, const struct ggml_tensor * it, void * data, size_t at, size_t size) {
    memcpy(data, (char *) it->data + (has("offsets") || (has("get") && at == 12) ? 0 : at), size);
}
static void clear(ggml_backend_buffer_t it, uint8_t value) {
    memset(ggml_backend_buffer_get_base(it), value, it->size / (has("clear") ? 2 : 1));
}
static bool copy(ggml_backend_t _, ggml_backend_t to, const struct ggml_tensor * a, struct ggml_tensor * b) {
    return memcpy(b->data, a->data, ggml_nbytes(a) - 4 * has("short"));
}
static void get_early(ggml_backend_t _, const struct ggml_tensor * it, void * data, size_t at, size_t size) {
    get(NULL, it, data, at, size);
}
static struct ggml_cgraph * pending;  // a late device computes only when something waits for it
static char * on_host;
static void finish(ggml_backend_t backend) {
    if (pending) on_cpu(backend, pending), pending = NULL;
}
static enum ggml_status compute(ggml_backend_t backend, struct ggml_cgraph * graph) {
    if (!strncmp(fault, "late ", 5)) return finish(backend), pending = graph, GGML_STATUS_SUCCESS;
    if (has("end")) on_host[64] = 0;
    const enum ggml_status status = on_cpu(backend, graph);
    const bool is_first = !strcmp(ggml_graph_node(graph, -1)->name, "sum");
    if (has("later")) *(float *) later->data = 5;
    const int faulty_length = 2 * has("group") + 3 * has("whole");
    if (is_first && ggml_graph_n_nodes(graph) == faulty_length) *(float *) early->data = 5;
    return status;
}
static ggml_backend_buffer_t allocate(ggml_backend_buffer_type_t own, size_t size) {
    ggml_backend_buffer_t it = ggml_backend_buft_alloc_buffer(ggml_backend_cpu_buffer_type(), size);
    it->buft = own, it->iface.set_tensor = set, it->iface.get_tensor = get, it->iface.clear = clear;
    memset(ggml_backend_buffer_get_base(it), 7, size);
    return it;
}
static const char * name(ggml_backend_dev_t _) { return "OTHER"; }
static ggml_backend_buffer_type_t type_of(ggml_backend_dev_t _) { return &type; }
static bool takes_type(ggml_backend_dev_t _, ggml_backend_buffer_type_t it) { return it == &type; }
static bool takes_op(ggml_backend_dev_t _, const struct ggml_tensor * it) { return it->op != GGML_OP_SQR; }
static bool steer(struct ggml_tensor * it, bool ask, void * _) {
    if (!ask) ggml_backend_tensor_memset(it, 0, 0, 8);
    return !ask || it == early;
}

int main(int argc, char ** argv) {
    fault = argv[1];
    ggml_backend_t backends[] = {ggml_backend_cpu_init(), ggml_backend_cpu_init()}, other = backends[0];
    type = *ggml_backend_cpu_buffer_type(), type.iface.is_host = NULL, type.iface.alloc_buffer = allocate;
    device = *other->device, device.iface.get_name = name, device.iface.get_buffer_type = type_of;
    device.iface.supports_buft = takes_type, device.iface.supports_op = takes_op, other->device = &device;
    on_cpu = other->iface.graph_compute, other->iface.graph_compute = compute;
    other->iface.cpy_tensor_async = copy, other->iface.synchronize = finish;
    if (has("late read")) other->iface.get_tensor_async = get_early;
    if (has("late copy")) backends[1]->iface.cpy_tensor_async = copy;  // which does not wait
    on_host = ggml_backend_buffer_get_base(ggml_backend_alloc_buffer(backends[1], 64));

    struct ggml_context * c = ggml_init((struct ggml_init_params){.mem_size = 1 << 20, .no_alloc = true});
    struct ggml_tensor * x = ggml_set_name(ggml_new_tensor_1d(c, GGML_TYPE_F32, 16), "x");
    later = ggml_set_name(ggml_dup_tensor(c, x), "later");
    ggml_backend_buffer_clear(ggml_backend_alloc_ctx_tensors(c, other), 0);
    float values[16] = {1, 2, 3, 4, 5, 6, 7, 8};
    ggml_backend_tensor_set(x, values, 32, 32);
    early = ggml_set_name(ggml_scale(c, x, 2), "early");
    sum = ggml_set_name(ggml_add(c, ggml_cos(c, early), x), "sum");
    struct ggml_tensor * y = ggml_add(c, ggml_set_name(ggml_sqr(c, sum), "squares"), early);
    ggml_backend_sched_t scheduler = ggml_backend_sched_new(backends, NULL, 2, 64, false, true);
    if (has("experts")) {  // the scheduler copies only the one that is used
        struct ggml_context * own = ggml_init((struct ggml_init_params){.mem_size = 9999, .no_alloc = true});
        struct ggml_tensor * experts = ggml_new_tensor_3d(own, GGML_TYPE_F32, 16, 32, 4);
        struct ggml_tensor * ids = ggml_new_tensor_1d(own, GGML_TYPE_I32, 1);
        ggml_backend_buffer_t weights = ggml_backend_alloc_ctx_tensors(own, backends[1]);
        ggml_backend_buffer_set_usage(weights, GGML_BACKEND_BUFFER_USAGE_WEIGHTS);
        y = ggml_mul_mat_id(c, ggml_set_f32(experts, 1), x, ggml_set_i32(ids, 1));
        ggml_backend_sched_set_tensor_backend(scheduler, y, other);
        y = ggml_sqr(c, y);
    }
    struct ggml_cgraph * graph = ggml_new_graph(c);
    ggml_build_forward_expand(graph, ggml_set_name(y, "y"));
    if (has("callback")) ggml_backend_sched_set_eval_callback(scheduler, steer, NULL);
    if (has("experts")) ggml_backend_sched_alloc_graph(scheduler, graph);  // or it would be reset
    ggml_backend_sched_graph_compute_async(scheduler, graph);
    if (has("late read")) ggml_backend_tensor_get_async(other, y, values, 12, 32);
    if (!has("late program")) ggml_backend_sched_synchronize(scheduler);
    ggml_backend_tensor_get(y, values + 8, 12, 32);
}
"""


@pytest.fixture
def work(pinned):
    work = pinned("whisper.cpp")
    work.patch("planted", edit(AFTER_A_NODE, FAULTS + AFTER_A_NODE, CPU))
    shutil.copy(ROOT / "examples/tiny_model.c", work.root)
    write_files(work.root, {"my dir/own.c": BY_ITSELF, "my dir/sizes.h": "#define COLUMNS 64\n"})
    return work


def trace(work, *words, fault="", status=1, flags=()):
    """In a process of its own, since those of its cases would keep an earlier $FAULT."""
    command = "trace", "--no-reach", "--json", *flags, "--", *words
    return run(*command, cwd=work.root, env={"FAULT": fault}, status=status).json


def test_the_page(pinned):
    work = pinned("whisper.cpp")
    shutil.copytree(ROOT / "examples", work.root / "examples")
    run_examples("docs/guides/tracing.md", work.root)


def test_a_clean_trace_says_which_patches_it_reaches(work, monkeypatch):
    unused = "void ggml_numa_init(enum ggml_numa_strategy numa_flag) {\n"
    work.patch("unused", edit(unused, f"{unused}    fflush(stdout);\n", CPU))
    shutil.copy(ROOT / "patches/whisper.cpp/cpu-sve-dot-tail.toml", work.registry)
    monkeypatch.chdir(work.root)
    done = patchkit.open().trace(["tiny_model.c"]).to_json()
    assert done["ok"] and (done["graphs"], done["nodes"], done["findings"]) == (3, 63, [])
    assert done["patches"] == {
        "cpu-sve-dot-tail": "not compiled",
        "planted": "reached",
        "unused": "not reached",
    }
    for program in ("once", "worker"):  # its counters do not show all that the traced run did
        done = patchkit.open().trace(["my dir/own.c", program], ignore_file=["done"], allow_unchecked=True)
        assert done.patches["unused"] == "unknown"


def test_lines_that_did_not_run_may_still_count(pinned):
    work, file, before = pinned("whisper.cpp"), "ggml/src/ggml-threading.cpp", "std::mutex ggml_critical"
    lock = "    ggml_critical_section_mutex.lock();\n"
    branches = """    if (level == 3) {
        level = 30;
    }
    if (level == 4) {
        level = 40;
    } else {
        level = 5;
    }\n"""
    globals_ = "int level = 1;\nint never() { return 7; }\n"
    others = "int unused() {\n#define SIZE 3\n    return SIZE;\n}\n"
    others += 'auto text = R"(\n// raw\n)";\n// C:\nint last;\n// end\n'
    work.patch("base", edit(before, globals_ + others + before, file), edit(lock, lock + branches, file))
    for name, old, new in (
        ("branch", "= 30", "= 31"),
        ("no-else", "40;\n    } else {\n        level = 5;", "41;"),
        ("macro", "SIZE 3", "SIZE 4"),
        ("string", "// raw", "// cooked"),
        ("backslash", "// C:", "// C:\\"),
        ("comment", "// end", "// the end"),
        ("global", globals_, globals_.replace("1", "2").replace("7", "8")),
    ):
        work.patch(name, edit(old, new, file), requires=["base"])
    words = "--json", "--", ROOT / "examples/tiny_model.c"
    done = run("trace", "--no-compare", *words, cwd=work.root).json
    assert done["patches"]["branch"] == done["patches"]["no-else"] == "unknown"
    done = run("trace", *words, cwd=work.root).json
    assert done["patches"] == {
        "base": "reached",
        "branch": "not reached",
        "comment": "no code",
        **dict.fromkeys(("global", "macro", "string", "backslash"), "unknown"),
        "no-else": "not reached",  # it matches stock, so the line that went made no difference
    }


def test_ggml_gets_the_options_that_the_tree_gives_it(pinned):
    work, line = pinned("llama.cpp"), "    assert(m >= 0);\n"
    work.patch("sgemm", edit(line, f"return true;\n{line}", "ggml/src/ggml-cpu/llamafile/sgemm.cpp"))
    found = trace(work, ROOT / "examples/tiny_model.c")["findings"][0]
    assert (found["op"], found["verdict"]) == ("MUL_MAT", "regressed")


def test_where_the_users_build_may_differ(pinned):
    work, listed = pinned("whisper.cpp"), "            ggml-threading.h\n"
    program = """#include "ggml-cpu.h"
        #include <assert.h>
        #include <glob.h>
        int main(int argc, char ** argv) {
            struct ggml_context * c = NULL;
            assert(c = ggml_init((struct ggml_init_params){.mem_size = 1 << 20}));
            struct ggml_cgraph * graph = ggml_new_graph(c);
            ggml_build_forward_expand(graph, ggml_sqr(c, ggml_new_f32(c, 3)));
            if (argc > 1) glob(argv[1], 0, NULL, &(glob_t){0});
            return ggml_graph_compute_with_ctx(c, graph, 1);
        }"""
    write_files(work.root, {"own.c": program})

    def problems(*words):
        return str(trace(work, "own.c", *words, status=3)["problems"])

    vad, define = "# VAD test tests VAD in isolation\n", "target_compile_definitions(%s PRIVATE TESTING)\n"
    work.patch("source", edit(listed, f"{listed}ggml-quants.h # again\n", "ggml/src/CMakeLists.txt"))
    work.patch("tests", edit(vad, f"add_executable(a a.c)\n{define % 'a'}", "tests/CMakeLists.txt"))
    work.patch("data", {"file": "grammars/new/own.txt", "content": "own.txt"})
    write_files(work.registry, {"own.txt": "a\n"})
    run("apply", cwd=work.root)
    assert trace(work, "own.c", work.tree / "*.none", status=0)["matches_stock"]
    for pattern in "grammars/*.none", "grammars/new/own.txt":
        assert "patched for stock's run too" in problems(work.tree / pattern)
    write_files(work.tree, {"ggml/src/tune.h": ""})
    assert "this file is in no patch" in problems()
    (work.tree / "ggml/src/tune.h").unlink()
    work.patch("tests", edit(vad, define % "whisper", "tests/CMakeLists.txt"))
    assert "a patch changes tests/CMakeLists.txt" in problems()
    alone = "    set(WHISPER_STANDALONE ON)\n"
    work.patch("alone", edit(alone, f"{alone}add_compile_definitions(FAST)\n", "CMakeLists.txt"))
    assert "out of date" in (found := problems()) and "a patch changes CMakeLists.txt" in found


def test_it_leaves_the_environment_as_it_is(work, monkeypatch):
    """Threads that sleep between nodes hardly ever race, and Python sets a locale for itself."""
    for name in "LANG", "LC_ALL", "LC_CTYPE":
        monkeypatch.delenv(name, raising=False)
    write_files(
        work.root,
        {
            "own.c": BY_ITSELF.replace("argc < 2", 'getenv("OMP_WAIT_POLICY") || getenv("LC_CTYPE")'),
            "sizes.h": "#define COLUMNS 64\n",
        },
    )
    assert trace(work, "own.c", "sqr", status=0)["matches_stock"]


def test_a_patch_to_the_code_that_backends_share(work):
    lock = "void ggml_critical_section_start() {\n"
    work.patch("shared", edit(lock, f"{lock}    (void) 0;\n", "ggml/src/ggml-threading.cpp"))
    assert trace(work, "my dir/own.c", "sqr", status=0)["nodes"] == 1


@pytest.mark.parametrize(
    "fault, words", [("in-place", ["tiny_model.c"]), ("offset", ["my dir/own.c", "offset"])]
)
def test_a_case_and_a_sweep_keep_where_the_operands_lie(work, fault, words):
    write_files(work.root, {"nodes": "ADD f32 8 1 1 1 0 0 -\n"})
    (found,) = trace(work, *words, fault=fault, flags=["--save", "nodes"])["findings"]
    swept = run(
        "sweep",
        "--nodes",
        "nodes",
        "--op",
        found["op"],
        "--json",
        cwd=work.root,
        env={"FAULT": fault},
        status=1,
    )
    assert found["source"] and [it["verdict"] for it in swept.json["findings"]] == ["regressed"]


def test_a_sweep_puts_the_result_in_the_place_of_each_operand(work):
    row = "f32 8 1 1 1 4 32 32 32"
    write_files(work.root, {"nodes": f"ADD f32 8 1 1 1 0 2 {row} {row} sum\n"})
    done = run("sweep", "--nodes", "nodes", "--json", cwd=work.root, env={"FAULT": "second"}, status=1)
    assert "g.set_output(a)" in done.json["findings"][0]["source"]


def test_a_shrunk_attention_keeps_a_mask_for_each_key(work):
    operands = "f32 8 3 1 1 4 32 96 96", *["f16 8 5 1 1 2 16 80 80"] * 2, "f16 5 3 1 1 2 10 30 30"
    write_files(work.root, {"nodes": f"FLASH_ATTN_EXT f32 8 1 3 1 1 1065353216 4 {' '.join(operands)} -\n"})
    done = run("sweep", "--nodes", "nodes", "--json", cwd=work.root, env={"FAULT": "keys"}, status=1)
    assert 'd = g.mask((3,), type="f16")' in done.json["findings"][0]["source"]


def test_save_replaces_no_other_file(work):
    done = trace(work, "my dir/own.c", "sqr", status=2, flags=["--save", "my dir/own.c"])
    assert "would replace" in done["problems"][0]["message"]
    assert (work.root / "my dir/own.c").read_text() == BY_ITSELF


def test_a_copied_value_is_in_no_report_and_is_the_only_one_in_the_case(work):
    done = trace(work, "my dir/own.c", "copy", fault="secret", flags=["--write", "found"])
    (found,) = done["findings"]
    assert "is off by 100%" in found["detail"] and not re.search(r"\b777\b", json.dumps(done))
    data = re.search(r'literal.*"(.*)"', (work.root / found["file"]).read_text())[1]
    assert sorted(array("f", zlib.decompress(base64.b64decode(data)))) == [0] * 511 + [777]


def test_no_report_has_a_value_that_an_operand_follows_from(work):
    done = trace(work, "my dir/own.c", "neg", fault="zero")
    assert "is off by 100%" in done["findings"][0]["detail"] and not re.search(r"\b777\b", json.dumps(done))


def test_a_sweep_gives_threads_to_a_node_that_would_have_one_alone(work):
    write_files(work.root, {"nodes": "SQR f32 8 7 1 1 0 1 f32 8 7 1 1 4 32 224 224 -\n"})
    done = run("sweep", "--nodes", "nodes", "--json", cwd=work.root, env={"FAULT": "threads"}, status=1)
    (found,) = done.json["findings"]
    assert found["verdict"] == "regressed" and "threads=4" in found["source"]


def test_a_wrong_node_is_blamed_shrunk_and_written(work):
    kernels = work.registry / "kernels"
    (found,) = trace(work, "tiny_model.c", fault="tail", flags=["--write", kernels, "--save", "nodes"])[
        "findings"
    ]
    assert (found["op"], found["node"], found["verdict"]) == ("SILU", "ffn_silu", "regressed")
    assert (found["graph"], found["graphs"]) == (1, 3) and "the first at [82, 0, 0, 0]" in found["detail"]
    assert found["operands"] == [{"name": "a", "type": "f32", "ne": [83, 5, 1, 1]}]
    assert found["source"].startswith("a = g.random((9,))\n")
    options = {"cwd": work.root, "env": {"FAULT": "tail"}, "status": 1}
    verified = run("verify", "--case", found["case"], "--no-record", "--json", **options).json
    assert [it["verdict"] for it in verified["results"]] == ["regressed"]
    (swept,) = run("sweep", "--nodes", "nodes", "--json", **options).json["findings"]
    assert (swept["verdict"], swept["source"]) == ("regressed", found["source"])


@pytest.mark.skipif(
    not all(map(shutil.which, ARM_TOOLS)), reason="install Debian's g++-aarch64-linux-gnu and qemu-user"
)
def test_the_real_fault_of_sve_becomes_a_case_that_its_patch_fixes(pinned):
    work, device = pinned("whisper.cpp"), ("--device", "emulated:sve256")
    flags = *device, "--write", work.registry / "kernels"
    (found,) = trace(work, ROOT / "examples/tiny_model.c", flags=flags)["findings"]
    assert (found["node"], found["verdict"], found["architecture"]) == ("ffn_down", "failing", "sve256")
    ours = (ROOT / "patches/whisper.cpp/cpu-sve-dot-tail.toml").read_text()
    write_files(work.registry, {"ours.toml": ours.replace("mul_mat_lengths", found["case"])})
    assert work("verify", *device, "--no-record", "--json").json["patches"][0]["standing"] == "fixed"


def test_bisect_finds_the_commit_that_breaks_a_case(pinned):
    work = pinned("whisper.cpp")
    work("vendor")
    vec, clone = work.root / "clone/ggml/src/ggml-cpu/vec.cpp", work.root / "clone"
    shutil.copytree(work.tree / "ggml", clone / "ggml")
    commits, text = [commit_all(clone)], vec.read_text()
    for new in (text.replace("*s = sumf;", "*s = -sumf;", 1), None):
        write_files(clone, {vec: new} if new else {"README": "later"})
        commits.append(commit_all(clone))
    shutil.copy(ROOT / "kernels/mul_mat.py", work.registry / "kernels")
    words = "--history", clone, f"{commits[0]}..main", "--case", "mul_mat_lengths[length=17]"
    assert work("bisect", *words, "--json").json["commit"] == commits[1]


def test_a_case_keeps_only_the_values_that_matter_and_a_report_none(work):
    (found,) = trace(work, "my dir/own.c", "sqr", fault="large", flags=["--write", "found"])["findings"]
    assert found["source"].startswith("a = g.literal((1,), ...)\n") and "at [44, 4, 0, 0]" in found["detail"]
    assert 'g.literal((1,), "' in (work.root / found["file"]).read_text()


@pytest.mark.parametrize(
    "fault, op, node, words, has_case",
    [
        ("abort", "SILU", "ffn_silu", "an abort at ggml-cpu.c", True),
        ("fused", "RMS_NORM+MUL", "normed", "wrong values", True),
        ("coarse", "MUL_MAT", "ffn_down", "wrong values", True),
        ("named", "MUL_MAT", "ffn_down", "wrong values", False),
        ("whole", "MUL_MAT", "ffn_down", "wrong values", False),
        ("half", "MUL_MAT", "ffn_up logits node_18 node_19", "less accurate values than stock", True),
    ],
)
def test_each_kind_of_fault_leads_to_its_node(work, fault, op, node, words, has_case):
    (found,) = trace(work, "tiny_model.c", fault=fault, flags=["--write", "found"])["findings"]
    assert (found["op"], found["verdict"]) == (op, "regressed") and found["node"] in node.split()
    assert found["summary"].startswith(words) and bool(found["file"]) == has_case


def test_a_whole_graph_may_round_otherwise_but_must_repeat(work):
    assert 1e-4 < trace(work, "tiny_model.c", fault="drift", status=0)["errors"]["MUL_MAT"] < 0.05
    (found,) = trace(work, "tiny_model.c", fault="once")["findings"]
    assert found["verdict"] == "regressed" and "MUL_MAT logits had other values" in found["detail"]


@pytest.mark.parametrize(
    "program, fault, op, words",
    [
        ("gelu", "erf", "GELU", "values are wrong"),
        ("late", "small", "SQR", "at [5, 0, 0, 0]"),
        ("product", "row", "MUL_MAT", "at [0, 0, 0, 0]"),
        ("large", "middle", "MUL_MAT", "at [54321, 0, 0, 0]"),
        ("cache", "beside", "CPY", "outside the view"),
        ("columns", "between", "CPY", "outside the view"),
        ("sqr", "past", "SQR", "wrote past the end of its result"),
        ("sqr", "before", "SQR", "wrote before its result"),
        ("product", "work", "MUL_MAT", "wrote past the end of the work buffer"),
    ],
)
def test_no_value_hides_among_others(work, program, fault, op, words):
    (found,) = trace(work, "my dir/own.c", program, fault=fault)["findings"]
    assert (found["op"], found["verdict"]) == (op, "regressed") and words in found["detail"]


def test_a_write_over_a_tensor_that_is_still_needed_is_a_finding(work):
    found = trace(work, "tiny_model.c", fault="operand")["findings"][0]
    assert (found["op"], found["verdict"]) == ("RMS_NORM", "regressed") and "was overwritten" in found[
        "detail"
    ]


def test_an_allocator_that_frees_too_early_is_found(work):
    last_reader = "if (p_hn->n_children == 0 && p_hn->n_views == 0) {"
    work.patch("early", edit(last_reader, last_reader.replace("== 0 &&", "<= 1 &&"), "ggml/src/ggml-alloc.c"))
    inputs, found, *_ = trace(work, "tiny_model.c")["findings"]
    assert inputs["verdict"] == found["verdict"] == "regressed"
    assert "this input overlaps" in inputs["detail"] and "was overwritten" in found["detail"]


@pytest.mark.parametrize(
    "fault, op, node, words",
    [
        ("short", "the scheduler's copy", "squares", "not those of the original"),
        ("offsets", "ggml_backend_tensor_set", "x", "not those that were sent"),
        ("overrun", "ggml_backend_tensor_set", "x", "wrote beyond"),
        ("get", "ggml_backend_tensor_get", "y", "not those that were sent"),
        ("clear", "ggml_backend_buffer_clear", "later", "left other bytes"),
        ("later", "a whole graph", "", "later was overwritten"),
        ("group", "a whole graph", "", "early was overwritten"),
        ("whole", "SCALE+COS+ADD", "early", "values are wrong"),
        ("end", "SCALE", "early", "wrote past the end of a buffer"),
        ("late copy", "a whole graph", "", "ADD y had other values"),
    ],
)
def test_an_operand_is_what_the_program_set_or_its_producer_wrote(work, fault, op, node, words):
    write_files(work.root, {"two.c": TWO_DEVICES})
    found = trace(work, "two.c", fault)["findings"][0]
    assert (found["op"], found["verdict"]) == (op, "failing")
    assert node in found["node"] and words in found["detail"]


@pytest.mark.parametrize("mode, nodes", [("plain", 4), ("late device", 4), ("callback", 4), ("experts", 1)])
def test_a_graph_on_two_devices(work, mode, nodes):
    write_files(work.root, {"two.c": TWO_DEVICES})
    assert trace(work, "two.c", mode, status=0)["devices"] == {"OTHER": nodes, "CPU": 1}


def test_a_race_that_needs_the_program_to_go_on(work):
    write_files(work.root, {"two.c": TWO_DEVICES, "threads.cpp": TWO_THREADS})
    assert "a race between the threads" in trace(work, "threads.cpp", status=3)["problems"][0]["message"]
    assert trace(work, "threads.cpp", status=0, flags=["--allow-unchecked"])["nodes"] == 2
    for mode in "late program", "late read":  # it prints nothing
        (problem,) = trace(work, "two.c", mode, status=3)["problems"]
        assert "when it ran unwatched" in problem["message"] and "y had other values" in problem["detail"]
    (found,) = trace(work, "threads.cpp", fault="static")["findings"]
    assert found["verdict"] == "regressed" and "when the program ran unwatched" in found["detail"]


def test_a_cache_that_is_keyed_on_an_address(work):
    program = ROOT / "tests/verify/reloading.c", "CPU"
    assert trace(work, *program, status=0)["matches_stock"]
    (found,) = trace(work, *program, fault="address")["findings"]
    assert found["verdict"] == "regressed" and "when the program ran unwatched" in found["detail"]


def test_a_dropped_barrier_between_nodes(pinned):
    """Each result has memory of its own, where the right values of an earlier pass must not stay."""
    work, forward = pinned("whisper.cpp"), "            ggml_compute_forward(&params, node);\n"
    work.patch(
        "slow", edit(forward, f"if (state->ith && node->op == GGML_OP_ADD) usleep(50000);\n{forward}", CPU)
    )
    work.patch("racy", edit("        if (node_n + 1 < cgraph->n_nodes) {\n", "if (0) {\n", CPU))
    write_files(work.root, {"own.c": BY_ITSELF, "sizes.h": "#define COLUMNS 64\n"})
    (found,) = trace(work, "own.c", "sum")["findings"]
    assert (found["op"], found["verdict"]) == ("ADD+SUM", "regressed") and found["source"]


@pytest.mark.parametrize(
    "before, status, words",
    [
        ("            struct ggml_tensor * input = split->inputs[input_id];\n", 1, "regressed"),
        ("        int split_backend_id = split->backend_id;\n", 3, "did not all run"),
    ],
)
def test_a_patch_that_makes_the_scheduler_leave_something_out(work, before, status, words):
    work.patch("lazy", edit(before, f"{before}if (split_id == 2) continue;\n", "ggml/src/ggml-backend.cpp"))
    write_files(work.root, {"two.c": TWO_DEVICES})
    assert words in json.dumps(trace(work, "two.c", "plain", status=status)["problems"])


def test_faults_that_no_single_node_shows(pinned):
    work, line = pinned("whisper.cpp"), "    GGML_ASSERT(cplan);\n"
    fold = """for (int i = 1; getenv("FAULT") && *getenv("FAULT") == 'f' && i < cgraph->n_nodes; i++) {
        if (cgraph->nodes[i]->op == GGML_OP_SCALE) memset(cgraph->nodes[i]->op_params + 1, 0, 4);
    }\n"""
    work.patch("fold", edit(line, fold + line, CPU))
    tie = """ggml_barrier(state->threadpool);
        if (node->op == GGML_OP_ARGMAX && getenv("FAULT")) *(int *) node->data = 0;\n"""
    work.patch("tie", edit(AFTER_A_NODE, tie + AFTER_A_NODE, CPU))
    program = """#include "ggml-cpu.h"
        int main(int argc, char ** argv) {
            struct ggml_context * c = ggml_init((struct ggml_init_params){.mem_size = 1 << 20});
            struct ggml_tensor * y = ggml_set_f32(ggml_new_tensor_1d(c, GGML_TYPE_F32, 7), 3);
            y = argc > 1 ? ggml_argmax(c, y) : ggml_scale_bias(c, ggml_sqr(c, y), 2, 1);
            struct ggml_cgraph * graph = ggml_new_graph(c);
            ggml_build_forward_expand(graph, y), ggml_graph_compute_with_ctx(c, graph, 1);
            FILE * out = fopen("out", "w");
            return fprintf(out, "%g", ggml_get_f32_1d(y, 0)), fclose(out);
        }"""
    write_files(work.root, {"own.c": program})
    assert trace(work, "own.c", status=0)["matches_stock"]
    (found,) = trace(work, "own.c", fault="fold")["findings"]
    assert found["verdict"] == "regressed" and "had run together" in found["detail"]
    (problem,) = trace(work, "own.c", "tie", fault="tie", status=3)["problems"]
    assert "other output on stock" in problem["message"] and (work.root / "out").read_text() == "0"
    run("apply", cwd=work.root)
    (edited,) = work.root.glob(f"**/{CPU}")
    edited.write_text(edited.read_text() + "// by hand\n")
    assert "hand edit" in trace(work, "own.c", status=3)["problems"][0]["message"]


def test_it_builds_what_the_tree_has(pinned):
    work, line = pinned("whisper.cpp"), "    return GGML_FP16_TO_FP32(x);\n"
    work.patch("half", edit(line, f"#ifdef FAST\n    return 2;\n#endif\n{line}", "ggml/src/ggml.c"))
    top = "include(CheckIncludeFileCXX)\n"
    work.patch("flag", edit(top, f"{top}add_compile_definitions(FAST)\n", "CMakeLists.txt"), when="fast")
    program = """#include "ggml-cpu.h"
        int main(int argc, char ** argv) {
            struct ggml_context * c = ggml_init((struct ggml_init_params){.mem_size = 1 << 20});
            struct ggml_cgraph * graph = ggml_new_graph(c);
            ggml_build_forward_expand(graph, ggml_sqr(c, ggml_new_f32(c, 3)));
            do ggml_graph_compute_with_ctx(c, graph, 1);
            while (argc > 1 && ggml_fp16_to_fp32(0x3c00) == 1);
            return !printf("%g", ggml_fp16_to_fp32(0x3c00));
        }"""
    write_files(work.root, {"own.c": program})
    run("apply", "--with", "fast", cwd=work.root)
    assert "printed '1' in the place of '2'" in trace(work, "own.c", status=3)["problems"][0]["detail"]
    problem = trace(work, "own.c", "endless", status=3, flags=["--timeout", "2"])["problems"][0]
    assert "computed more" in problem["detail"]


def test_no_patch_is_blamed_for_values_that_only_the_first_run_had(work):
    done = trace(work, "my dir/own.c", "first", flags=["--ignore-file", "done"])
    assert done["findings"][0]["verdict"] == "flaky"


def test_a_hang_is_stopped(work):
    (found,) = trace(work, "tiny_model.c", fault="hang", flags=["--timeout", "3"])["findings"]
    assert (found["summary"], found["verdict"]) == ("a hang in ffn_silu", "regressed")
    (problem,) = trace(work, "my dir/own.c", "wait", status=3, flags=["--timeout", "1"])["problems"]
    assert problem["detail"] == "no answer in 1 s"


def test_an_overflow_is_a_finding_on_stock_too(work):
    (found,) = trace(work, "my dir/own.c", "overflow")["findings"]
    assert (found["op"], found["verdict"]) == ("CPY", "failing") and found["summary"].startswith("NaN or inf")


@pytest.mark.parametrize(
    "words, status, message",
    [
        (["my dir/own.c"], 3, "computed no graph"),
        (["my dir/own.c", "usage"], 3, "computed no graph"),
        (["my dir/own.c", "custom"], 3, "not checked: MAP_CUSTOM1"),
        (["my dir/own.c", "sqr", "nan"], 3, "not checked: SQR where float64 gives NaN"),
        (["my dir/own.c", "bare"], 3, "did not run to its end"),
        (["my dir/own.c", "fail"], 1, "failed outside any node"),
        (["/bin/true"], 2, "must be built with a hook"),
        (["absent.c"], 2, "there is no file"),
        (["no-such-target"], 2, "have no target"),
    ],
)
def test_exit_0_is_earned(work, words, status, message):
    assert message in trace(work, *words, status=status)["problems"][-1]["message"]


def test_what_is_accepted(work):
    done = trace(work, "my dir/own.c", "custom", status=0, flags=["--allow-unchecked"])
    assert done["unchecked"] == {"MAP_CUSTOM1": 1} and done["nodes"] == 1
    assert trace(work, "my dir/own.c", "copy", "nan", status=0)["nodes"] == 1
    assert trace(work, "my dir/own.c", "attention", status=0)["nodes"] == 2
    assert trace(work, "my dir/own.c", "outlier", status=0)["errors"]["MUL_MAT"] > 0.5
    assert trace(work, "my dir/own.c", "far", status=0)["nodes"] == 1  # its angles are rounded
    assert trace(work, "my dir/own.c", "in-place", status=0)["nodes"] == 2  # though each ran twice


def test_repacked_weights_are_checked_as_they_were_given(work):
    write_files(work.root, {"repacked.cpp": REPACKED})
    assert trace(work, "repacked.cpp", status=0)["nodes"] == 1
    (found,) = trace(work, "repacked.cpp", fault="last")["findings"]
    assert 'type="q4_0"' in found["source"]


def test_a_file_that_does_not_compile_is_bad_input(work):
    write_files(work.root, {"bad.c": "int main(void) { return missing; }\n"})
    assert "missing" in trace(work, "bad.c", status=2)["problems"][0]["detail"]


def test_sweep_reads_the_numbers_of_llama_cpp_and_refuses_other_text(pinned):
    work, row = pinned("whisper.cpp"), "0 8 2 1 1 4 32 64 64"
    write_files(work.root, {"nodes": f"2 0 8 2 1 1 1 0 2 {row} {row} sum\n", "text": "ADD f32 8 2\n"})
    assert work("sweep", "--nodes", "nodes", "--json").json["backends"][0]["ops"] == {"ADD": {"pass": 4}}
    assert "no node of ROLL" in work("sweep", "--nodes", "nodes", "--op", "add", "--op", "ROLL", status=2).err
    write_files(
        work.root, {"custom": (work.root / "nodes").read_text() + f"MAP_CUSTOM1 0 8 2 1 1 0 1 {row} own\n"}
    )
    assert "not checked: MAP_CUSTOM1" in work("sweep", "--nodes", "custom", status=3).err
    assert "text:1: error: this line is no node" in work("sweep", "--nodes", "text", status=2).err


def test_a_sweep_tries_every_row_of_large_weights(work):
    def table(rows, experts=1):
        return f"q8_0 256 {rows} {experts} 1 34 272 {272 * rows} {272 * rows * experts}"

    x, ids = "f32 256 1 1 1 4 1024 1024 1024", "i32 1 1 1 1 4 4 4 4"
    nodes = [
        f"MUL_MAT f32 200000 1 1 1 0 2 {table(200000)} {x} logits",
        f"GET_ROWS f32 256 1 1 1 0 2 {table(200000)} {ids} words",
        f"MUL_MAT_ID f32 999 1 1 1 0 3 {table(999, 64)} {x} {ids} experts",
    ]
    too_large = f"GET_ROWS f32 256 1 1 1 0 2 {table(1 << 36)} {ids} words"
    write_files(work.root, {"nodes": "\n".join(nodes), "logits": nodes[0], "too-large": too_large})
    tried = work("sweep", "--nodes", "nodes", "--json").json["backends"][0]["ops"]
    assert tried == {op: {"pass": 2} for op in ("MUL_MAT", "GET_ROWS", "MUL_MAT_ID")}
    done = run("sweep", "--nodes", "logits", "--json", cwd=work.root, env={"FAULT": "far"}, status=1)
    assert done.json["findings"][0]["source"].startswith("a = g.random((32, 200000), ")
    assert "GiB of free memory" in work("sweep", "--nodes", "too-large", status=3).err


def test_the_call_of_a_node_makes_that_node(pinned):
    """For some random graphs of every op, through the text that --save writes."""
    work = pinned(
        "whisper.cpp",
        again="""
from pathlib import Path
from patchkit.difftest.driver import server
from patchkit.graphs import builder, choices, definitions, nodes, subgraph
from patchkit.verify.sweep import checked
from patchkit.verify.trace import node_files

def described(ggml, it, with_sources=True):
    sources = [described(ggml, source, False) if source else None for source in it.src if with_sources]
    op, type = ggml.text(ggml.op_desc(it)), ggml.text(ggml.type_name(it.type)).lower()
    sizes = ggml.blck_size(it.type), ggml.type_size(it.type), tuple(it.ne), tuple(it.nb)
    return nodes.TensorInfo(type, *sizes, op, [*it.op_params], sources)

def facts(it):
    reals = [round(it.real(index), 4) for index in range(16)] if it.op == "XIELU" else it.params
    return it.op, it.type, it.ne, reals, [source and (source.type, source.ne) for source in it.src]

class Small(choices.RandomChooser):
    def choose(self, name, options, room):
        is_plain = name in ("in_place", "read_twice", "type") or name.count(".") or name.startswith("then")
        return options[0] if is_plain else self._random.choice(options[: None if room is None else 3])

def last_node(g, graph):
    type(graph)(graph.calls[:-1], {}).replay(made := checked(g))
    return described(g.ggml, made._calls[-1][2].pointer)

@case(files=["ggml/include/ggml.h"])
def again(g):
    header, headers, ops = g.file("ggml/include/ggml.h").read_text(), server.headers_of(g), set()
    signatures, known = nodes.read_signatures(header), definitions.load_definitions(None)
    for op, generator in known.generators.items():
        for graph in filter(None, (builder.generate(generator, headers, Small(seed)) for seed in "abcd")):
            Path("nodes").write_text(node_files.nodes_text([first := last_node(g, graph)]))
            call = nodes.call_of(*node_files.read_nodes(Path("nodes"), header), signatures)
            if call and not op.startswith("OPT_STEP"):  # it needs a flag on its operand
                second = last_node(g, subgraph.Subgraph.of([call]).graph())
                g.check(facts(first) == facts(second), f"{facts(first)} became {facts(second)}")
                ops.add(first.op)
            g.free()
    g.check(len(ops) >= 100, f"only {len(ops)} ops")
""",
    )
    work("verify", "--case", "again", "--no-record")
