"""whisper.cpp's Vulkan backend, built and run on a software driver."""

import shutil
import uuid

import pytest
import tomlkit
from support import ROOT, Workspace, edit, write_files

from patchkit.difftest.targets.vulkan import device, sampling, sdk, validation
from patchkit.difftest.tools import first_problem

pytestmark = pytest.mark.slow

SHADERS = "ggml/src/ggml-vulkan/vulkan-shaders"
SILU, GLU = f"{SHADERS}/silu.comp", f"{SHADERS}/glu_main.glsl"
LOAD = "    const float xi = float(data_a[i]);\n"
CASES = """\
import signal
import numpy as np
from patchkit.verify import case

@case
def silu(g):
    x = g.random(33)
    g.expect(g.silu(x), x.values / (1 + np.exp(-x.values)))

@case
def halves(g):
    x = g.random(33, type="f16")
    g.expect(g.neg(x), -x.values)

@case
def cannot_wait(g):
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # so that glslc seems to fail
    silu(g)

@case(timeout=0.5)
def endless(g):
    with g.under_test():
        signal.pause()
"""


@pytest.fixture
def work(tmp_path):
    if missing := first_problem(sdk.find_glslc, sdk.find_headers, device.find_software_device):
        pytest.skip(f"{missing.message}; {missing.hint}")
    source = tomlkit.parse((ROOT / "patches/whisper.cpp/upstream.toml").read_text())["source"]
    work = Workspace(tmp_path, {}, tomlkit.dumps({"source": source.unwrap()}))
    write_files(
        work.registry / "kernels", {"mine.py": CASES, "glu.py": (ROOT / "kernels/glu.py").read_text()}
    )
    return work


def verify(work, *options, status=0):
    return work("verify", "--device", "emulated", "--json", *options, status=status)


def verdicts(done):
    return {result["case"]: result["verdict"] for result in done.json["results"]}


def before_load(text):
    return edit(LOAD, f"{text}\n{LOAD}", SILU)


def test_our_patch_is_fixed_and_labelled(work, monkeypatch):
    monkeypatch.setenv(device.VISIBLE, "")  # no GPU, on any machine
    shutil.copy(ROOT / "patches/whisper.cpp/vulkan-glu-strides.toml", work.registry)
    for options in ([], ["--backend", "vulkan"]):
        done = work("verify", "--strict", "--json", *options)
        assert "so vulkan runs on a software driver" in done.err
        assert [(it["standing"], it["emulated"], it["not_compiled"]) for it in done.json["patches"]] == [
            ("fixed", True, [])
        ]
        assert all(it["emulated"] and "llvmpipe" in it["device"] for it in done.json["results"])
    assert done.json["files"]["compiled"] == 0
    assert "emulated (4 fixed, 4 kept)" in work("report").out
    assert "--device emulated" in work("verify", "--backend", "vulkan", "--device", "gpu", status=3).err


def test_each_and_hunks_tell_a_shaders_hunks_apart(work):
    work.patch("breaks", edit("xi / (1.0f", "xi / (2.0f", SILU))
    idle = edit("i >= p.KX", "p.KX <= i", SILU)
    work.patch("mends", edit("2.0f", "1.0f", SILU), idle, cases=["silu"], requires=["breaks"])
    done = verify(work, "mends", "--each", "--hunks")
    assert verdicts(done) == {"silu": "fixed"}
    assert [hunk["needed"] for hunk in done.json["hunks"]] == [True, False]


def test_an_error_in_an_include_that_no_case_reaches_is_placed_at_its_hunk(work):
    work.patch("fine", edit("const uint row =", "const  uint row =", GLU), cases=["silu"])
    work.patch("typo", before_load("// fine"), edit("// Swapped", "oops;", GLU))
    (problem,) = verify(work, status=1).json["problems"]
    assert problem["message"] == f"typo's hunk in {GLU} does not build for vulkan"
    assert f"{GLU}:" in problem["detail"] and "'oops' : undeclared identifier" in problem["detail"]


def test_an_include_cannot_be_moved_from_under_its_shaders(work):
    work.patch("moves", {"file": GLU, "rename": f"{SHADERS}/moved.glsl"})
    (problem,) = verify(work, "--build-only", status=1).json["problems"]
    assert problem["patches"] == ["moves"] and "glu_main.glsl" in problem["detail"]


def test_a_variant_outside_the_sample_is_compiled_if_only_it_has_the_change(work, monkeypatch):
    monkeypatch.setattr(sampling, "SAMPLE_SIZE", 1)
    guarded = "#if defined(DATA_A_Q5_1) && defined(MUL_MAT_ID)\noops;\n#endif\nvoid main() {\n"
    work.patch("typo", edit("void main() {\n", guarded, f"{SHADERS}/mul_mat_vec.comp"))
    (problem,) = verify(work, "--build-only", status=1).json["problems"]
    assert "typo's hunk" in problem["message"] and "mul_mat_vec_id_q5_1" in problem["detail"]


def test_a_variant_that_fails_only_when_a_case_asks_for_it_is_a_failed_build(work, monkeypatch):
    monkeypatch.setattr(sampling, "SAMPLE_SIZE", 1)
    only_f16 = "#define JOIN(a, b) a##b\n#define OF(type) JOIN(of_, type)\nint of_float16_t; OF(A_TYPE) = 0;"
    work.patch("typo", before_load(only_f16), cases=["silu"])
    assert "2 shader variants depend on" in verify(work, "--build-only").err
    for options in ([], ["--build-only", "--full"]):
        done = verify(work, *options, status=1)
        assert [it["message"] for it in done.json["problems"]] == [
            f"typo's hunk in {SILU} does not build for vulkan"
        ]
        assert verdicts(done) == {"silu": "not run"}


def test_what_glslc_never_read_is_not_compiled(work):
    orphan = f"{SHADERS}/orphan.glsl"
    write_files(work.registry, {"files/orphan.glsl": "garbage\n"})
    dead = edit("void main() {\n", '#ifdef NEVER\n#include "orphan.glsl"\n#endif\nvoid main() {\n', GLU)
    work.patch(
        "unread",
        dead,
        {"file": orphan, "content": "files/orphan.glsl"},
        before_load("int x;"),
        cases=["silu"],
    )
    done = verify(work, "--strict", status=1)
    assert done.json["patches"][0]["not_compiled"] == [GLU, orphan]


def test_glslc_failing_in_stocks_process_is_no_crash(work):
    work.patch("base", before_load(f"// no cache has {uuid.uuid4()}"))
    work.patch("idle", edit("i >= p.KX", "p.KX <= i", SILU), cases=["cannot_wait"], requires=["base"])
    done = verify(work, "idle", "--each")
    assert verdicts(done) == {"cannot_wait": "kept"}
    assert "before idle: compiling silu.comp" in done.err


def test_a_slow_software_driver_is_no_crash(work):
    assert (
        "ran out of time on a software"
        in verify(work, "--backend", "vulkan", "--case", "endless", status=3).out
    )


def test_the_validation_layer_sees_what_the_values_do_not(work, monkeypatch):
    if not device.has_layer(validation.LAYER):
        pytest.skip(validation.HINT)
    block = "layout (push_constant) uniform parameter { uint KX; layout(offset = 120) uint beyond; } p;"
    hunks = edit(
        '#include "generic_head.glsl"', f"#extension GL_EXT_shader_16bit_storage : require\n{block}", SILU
    )
    work.patch("planted", hunks, before_load("if (p.beyond == 123456789) return;"), cases=["silu", "halves"])
    assert verdicts(verify(work)) == {"silu": "kept", "halves": "kept"}
    done = verify(work, "--sanitize", status=1)
    assert verdicts(done) == {"silu": "regressed", "halves": "kept"}
    assert "VUID-" in done.json["problems"][0]["detail"]
    monkeypatch.setenv("VK_LAYER_PATH", str(work.root))
    assert "vulkan-validationlayers" in verify(work, "--sanitize", status=3).out


def test_the_sweep_counts_the_lines_of_a_shader(work):
    branches = """\
    if (p.KX == 77777) {
        return;
    }
    if (p.KX == 77778) return;
    if (i == 2) { data_d[i] = D_TYPE(0); }
    if (i == 3)
        data_d[i] = D_TYPE(0);
    switch (p.KX) {
        case 77779: return;
        default: break;
    }
    if (float(A_TYPE(1e-20 * p.KX)) == 0) {
        data_d[i] = D_TYPE(0);
    }"""
    work.patch("p", edit(LOAD, f"{LOAD}{branches}\n", SILU))
    done = work("sweep", "p", "--op", "SILU", "--graphs", "5", "--device", "emulated", "--json", status=3)
    (hunk,) = done.json["coverage"]
    line, label = hunk["missed"]
    one_way = "did not run: no graph took one of the ways that its condition can go"
    assert hunk["run"] == 9 and [it["message"].removeprefix(f"{SILU}:") for it in done.json["problems"]] == [
        f"{line - 1}, {line + 2} {one_way}",
        f"{line}, {label} did not run: no graph with a verdict got there",
        f"{label + 3} {one_way}, in silu_f16.spv; silu_f32.spv",
        f"{label + 4} did not run: no graph with a verdict got there, in silu_f32.spv",
    ]


@pytest.mark.parametrize("changed", ["line", "if"])
def test_the_sweep_needs_each_variant_that_a_change_may_alter(work, changed):
    """The shaders of every GLU op include this file."""
    store = "data_d[dst_idx] = D_TYPE(op(float(data_a[idx]), float(data_b[idx])));"
    new = {"line": store.replace("= D_TYPE(", "= D_TYPE(1.0 * "), "if": f"#ifdef A_TYPE\n{store}\n#endif"}
    work.patch("p", edit(store, new[changed], GLU))
    done = work("sweep", "p", "--op", "REGLU", "--graphs", "5", "--device", "emulated", "--json", status=3)
    (problem,) = done.json["problems"]
    assert "got there, in geglu_" in problem["message"]


def test_the_sweep_does_not_blame_ggml_for_a_loop_that_the_driver_cut_short(work):
    sums = """
from patchkit.verify import case
from patchkit.verify.sweep import checked

@case(terms=[6000, 7000])
def sums(g, terms):
    g = checked(g)
    g.expect(g.repeat_back(g.random((1, 1, 1, terms), low=0), g.random(1)))

@case
def by_hand(g):
    x = g.random((1, 1, 1, 7000), low=0)
    g.expect(g.repeat_back(x, g.random(1)), [x.values.sum()], rtol=1e-3)
"""
    write_files(work.registry / "kernels", {"sums.py": sums})
    results = verify(work, "--backend", "vulkan", "--case", "sums", status=None).json["results"]
    runs = {it["case"]: it for it in results}
    assert runs.pop("sums[terms=6000]")["stock"] == "pass" and len(runs) == 2
    assert all(it["stock"] == "pass" or "may be the driver's" in it["stock_detail"] for it in runs.values())


@pytest.mark.long
def test_a_trace_finds_a_dropped_barrier_though_the_values_are_right(work):
    if missing := first_problem(validation.prefixes):
        pytest.skip(f"{missing.message}; {missing.hint}")
    kept = "            ctx->unsynced_nodes_read.clear();\n"
    barrier = "            ggml_vk_sync_buffers(ctx, compute_ctx);\n"
    work.patch("racy", edit(kept + barrier, kept, "ggml/src/ggml-vulkan/ggml-vulkan.cpp"))
    flags = "--no-reach", "--json", "--backend", "vulkan", "--device", "emulated"
    (found,) = work("trace", *flags, "--", ROOT / "examples/tiny_model.c", status=1).json["findings"]
    assert found["verdict"] == "regressed" and "SYNC-HAZARD" in found["detail"]
