"""Faults planted in whisper.cpp's real CPU kernels."""

import json
import py_compile
import shlex
import shutil

import numpy as np
import pytest
from support import edit, read_files, write_files

import patchkit

pytestmark = pytest.mark.slow

VEC = "ggml/src/ggml-cpu/vec.cpp"
SILU = "void ggml_vec_silu_f32(const int n, float * y, const float * x) {\n"
SUM = "    return sum;\n}\n\nggml_float ggml_vec_log_soft_max_f32"
SOFTMAX_OFF_BY_A_THOUSANDTH = edit(SUM, SUM.replace("sum;", "sum * 1.001;"), VEC)

HARMLESS = edit(SILU, f"{SILU}    if (n < 0) return;\n", VEC)
SILU_CASE = """
def silu_of(g):
    x = g.random(33)
    g.expect(g.silu(x), x.values / (1 + np.exp(-x.values)))

@case
def silu(g):
    silu_of(g)
"""

# Each is C++ for the start of the kernel, the outcome that it must give, and a part of the message.
FAULTS = {
    "none": ("", "pass", ""),
    "unwritten": ("return;", "wrong", "was it ever written?"),
    "once": ("static int runs; if (runs++) return;", "wrong", "run 2"),
    "overrun": ("y[n] = x[n];", "wrong", "outside its tensors, just after"),
    "scaled": ("y[n] *= 2;", "wrong", "outside its tensors, just after"),
    "underrun": ("y[-1] = 0;", "wrong", "outside its tensors, just before"),
    "input": ("((float *) x)[0] = 7;", "wrong", "wrote over its input"),
    "abort": ('GGML_ABORT("the message");', "crash", "the message"),
    "segfault": ("*(volatile int *) 0 = 0;", "crash", "Segmentation fault"),
    "exit": ("_Exit(0);", "crash", "exit status 0"),
    "hang": ("for (volatile int spin = 0;; spin = 1) {}", "crash", "no answer in 5 s"),
}


def by_case(done):
    return {result["case"]: result for result in done.json["results"]}


def test_a_thousandth_in_softmax_is_a_regression(pinned):
    work = pinned("whisper.cpp")
    work.patch("planted", SOFTMAX_OFF_BY_A_THOUSANDTH, cases=["softmax"])
    done = work("verify", "--json", status=1)
    ran = [result for result in done.json["results"] if result["name"] != "softmax_backward"]  # other code
    assert {(r["backend"], r["stock"], r["patched"], r["verdict"]) for r in ran} == {
        ("cpu", "pass", "wrong", "regressed")
    }
    assert all(result["device"] and result["patched_error"] > 100 * result["stock_error"] for result in ran)
    problem = done.json["problems"][0]
    assert "the worst, at [" in problem["detail"]

    again = work(*shlex.split(problem["hint"].partition("patchkit ")[2]), "--json", status=1).json
    assert [item["detail"] for item in again["problems"]] == [problem["detail"]]
    assert again["files"]["compiled"] == 0


def test_each_kind_of_fault_is_caught(pinned):
    limits = dict.fromkeys(FAULTS, 120) | {"hang": 5}
    cases = "".join(f"@case(fault={f!r}, env={{'FAULT': {f!r}}}, timeout={limits[f]})\n" for f in FAULTS)
    work = pinned(
        "whisper.cpp", faults=f"{SILU_CASE}\n{cases}def faulty(g, fault): silu_of(g); g.run(times=2)"
    )
    planted = "".join(
        f'    if (!strcmp(getenv("FAULT"), "{name}")) {{ {code} }}\n' for name, (code, _, _) in FAULTS.items()
    )
    work.patch("planted", edit(SILU, SILU + planted, VEC), cases=["faulty"])
    results = by_case(work("verify", "--json", status=1))
    for name, (_, outcome, message) in FAULTS.items():
        result = results[f"faulty[fault={name}]"]
        assert (result["stock"], result["patched"]) == ("pass", outcome), name
        assert message in result["patched_detail"]


def test_an_input_of_any_type_is_read_back(pinned):
    case = """
@case(type=["bf16", "q8_0"], weight=[False, True])
def rows(g, type, weight):
    x = g.random((64, 3), type=type, weight=weight, name="table")
    g.expect(g.get_rows(x, g.input([0])), x.values[:1])
"""
    work = pinned("whisper.cpp", rows=case)
    start = "ggml_backend_cpu_graph_compute(ggml_backend_t backend, struct ggml_cgraph * cgraph) {\n"
    spoils = f"{start}    ((char *) cgraph->nodes[0]->src[0]->data)[200] ^= 1;\n"  # in a row that is not used
    work.patch("planted", edit(start, spoils, "ggml/src/ggml-cpu/ggml-cpu.cpp"), cases=["rows"])
    results = work("verify", "--json", status=1).json["results"]
    assert [(result["stock"], result["patched_detail"]) for result in results] == [
        ("pass", "it wrote over its input table")
    ] * 4


@pytest.mark.parametrize(
    ("body", "status", "message"),
    [
        ("1 / 0", 2, "mine.py:6: error: mine on cpu: ZeroDivisionError"),
        ("g.silu(g.random(4))", 2, "the case checks nothing"),
        ("g.scale(g.random(4), scale=2)", 2, "g.scale(a, s)"),
        ("g.expect(g.silu(g.random(1)), [np.nan])", 2, "the reference has NaN"),
        ("x = g.random(4); g.free(); g.silu(x)", 2, "made before g.free()"),
        ("os._exit(0)", 3, "ended outside the code under test"),
        ("os.abort()", 3, "ended outside the code under test"),
        ("g.skip('no reason')", 3, "no case could run"),
        ("g.sliu(g.random(4))", 3, "did you mean 'ggml_silu'?"),
    ],
)
def test_a_fault_of_the_case_is_never_an_outcome(pinned, body, status, message):
    work = pinned("whisper.cpp", mine=f"@case\ndef mine(g):\n    {body}\n")
    done = work("verify", "--case", "mine", status=status)
    assert message in done.err + done.out


API = """
@case(type=["f16", "bf16", "q8_0"], separate=True)
def quantized(g, type):
    w = g.random((64, 3), weight=True, type=type)
    g.expect(g.get_rows(w, g.input([2, 0])), w.values[[2, 0]], atol=0, rtol=0)

@case
def in_turn(g):
    for factor in (2, 3):
        x = g.random((5, 3))
        y = g.transpose(g.scale_inplace(x, s=factor))
        g.expect(y, lambda: factor * x.values.T)
        g.run(times=2)
        x.set(np.ones((3, 5)))
        g.run(y)
        g.check((y.read() == factor).all(), "the new input was not used")
        g.free()

@case
def stored(g):
    saved = g.load("stored.npz")
    g.expect(g.sqr(g.input(saved["x"])), saved["y"])

@case(env={"COLOUR": "blue"})
def environment(g):
    print("said", os.environ["COLOUR"], g.ROPE_TYPE_NEOX, g.TYPE_F16)
    g.check("said blue 2 1" in g.log, g.log)

@case(backends="openvino")
@case(device="GPU")
def elsewhere(g):
    g.check(False, "it ran")
"""


def test_what_a_case_can_do(pinned):
    work = pinned("whisper.cpp", api=API)
    np.savez(work.registry / "kernels/stored.npz", x=[1.0, 2.0], y=[1.0, 4.0])
    names = [word for name in ("api", "gelu", "geglu") for word in ("--case", name)]
    results = by_case(work("verify", "--backend", "cpu", *names, "--json"))
    others = {name: result["verdict"] for name, result in results.items() if result["verdict"] != "kept"}
    assert others == {"elsewhere": "not run", "elsewhere[device=GPU]": "not run"}
    assert len(results) >= 13


@pytest.mark.long
def test_a_function_that_a_patch_adds_needs_no_binding(pinned):
    case = "@case\ndef twice(g):\n    x = g.random(4)\n    g.expect(g.twice(x, how=g.TWO), 2 * x.values)\n"
    work = pinned("whisper.cpp", twice=case)
    tensor = "struct ggml_tensor *"
    signature = f"{tensor} ggml_twice(struct ggml_context * ctx, {tensor} a, enum ggml_how how)"
    # ggml-alloc.h's declarations reach the driver as ggml.h's do, and fewer files are rebuilt for them.
    declared = f"enum ggml_how {{ GGML_TWO = 2 }};\nGGML_API {signature};\n// Tensor allocator\n"
    defined = f"{signature} {{ return ggml_scale(ctx, a, how); }}\n// tallocr\n"
    work.patch(
        "twice",
        edit("// Tensor allocator\n", declared, "ggml/include/ggml-alloc.h"),
        edit("\n// tallocr\n", f"\n{defined}", "ggml/src/ggml-alloc.c"),
        cases=["twice"],
    )
    [result] = work("verify", "--backend", "cpu", "--json").json["results"]
    assert (result["stock"], result["verdict"]) == ("unsupported", "fixed")


def test_each_catches_a_patch_that_leans_on_a_neighbour(pinned):
    work = pinned("whisper.cpp", activation=SILU_CASE)
    work.patch("declares", edit('#include "vec.h"\n', '#include "vec.h"\nstatic int calls;\n', VEC))
    work.patch("uses", edit(SILU, f"{SILU}    calls++;\n", VEC), cases=["silu"])
    done = work("verify", "--json")
    assert [item["standing"] for item in done.json["patches"]] == ["unverified", "perhaps no longer needed"]
    assert "it compiles" in work("verify", "--build-only").out
    assert "may have been left out" in work("verify", "--case", "silu").out
    assert "declares lists no case" in work("verify", "--strict", status=1).err

    [problem] = work("verify", "--each", "--json", status=1).json["problems"]
    assert (problem["file"], problem["line"]) == ("patches/lib/uses.toml", 4)
    assert "uses's hunk in ggml/src/ggml-cpu/vec.cpp does not build alone" in problem["message"]
    assert "calls" in problem["detail"]


def test_hunks_says_which_hunks_a_case_defends(pinned):
    work = pinned("whisper.cpp", activation=SILU_CASE)
    work.patch("breaks", edit(SILU, f"{SILU}    if (n == 33) return;\n", VEC))
    work.patch(
        "mends",
        edit('#include "vec.h"\n', '#include "vec.h"\nstatic const int never = -1;\n', VEC),
        edit("n == 33", "n == never", VEC),
        edit("ggml_float ggml_vec_soft_max_f32", "// A remark.\nggml_float ggml_vec_soft_max_f32", VEC),
        SOFTMAX_OFF_BY_A_THOUSANDTH,
        edit("# whisper.cpp\n\n![", "# Ours\n\n![", "README.md"),
        cases=["silu"],
        requires=["breaks"],
    )
    done = work("verify", "mends", "--each", "--hunks", "--json").json
    assert [result["verdict"] for result in done["results"]] == ["fixed"]
    assert [(hunk["needed"], hunk["comment_only"], hunk["reason"]) for hunk in done["hunks"]] == [
        (True, False, f"without it, could not compile {VEC}"),
        (True, False, "without it, silu on cpu does not pass"),
        (False, True, "it changes only comments"),
        (False, False, "every case passes without it"),
        (False, True, "it changes only documentation"),
    ]


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ("", "elsewhere did not run on cpu"),
        ("device='GPU'", "elsewhere[device=GPU] did not run on cpu"),
        ("backends='cuda'", "some of the patch's cases were left out"),
    ],
)
def test_a_hunk_is_not_undefended_while_a_case_has_not_run(pinned, options, reason):
    elsewhere = f"@case({options})\ndef elsewhere(g): g.skip('no room')\n"
    work = pinned("whisper.cpp", activation=SILU_CASE + elsewhere)
    work.patch("planted", SOFTMAX_OFF_BY_A_THOUSANDTH, cases=["silu", "elsewhere"])
    [hunk] = work("verify", "--hunks", "--json").json["hunks"]
    assert (hunk["needed"], hunk["reason"]) == (None, reason)


def test_a_file_for_another_processor_does_not_count_as_compiled(pinned):
    work, file = pinned("whisper.cpp", activation=SILU_CASE), "ggml/src/ggml-cpu/arch/s390/quants.c"
    work.patch("planted", edit('#include "ggml-quants.h"\n', "#error\n", file), cases=["silu"])
    done = work("verify", "--build-only", "--json", "--device", "gpu")  # so only this processor
    assert f"planted changes {file}, which was not compiled" in done.err
    assert done.json["patches"] == [
        {"patch": "planted", "standing": "not run", "emulated": False, "not_compiled": [file]}
    ]


@pytest.mark.parametrize("file", ["ggml-cpu/arch/s390/new.c", "ggml-cpu/arch/s390/new.S", "ggml-metal/new.h"])
def test_a_patch_with_a_file_that_was_not_compiled_is_never_needless(pinned, file):
    work = pinned("whisper.cpp", activation=SILU_CASE)
    write_files(work.registry, {"files/new": "#error\n"})
    unread = {"file": f"ggml/src/{file}", "content": "files/new"}
    work.patch("planted", HARMLESS, unread, cases=["silu"])
    for command in (["verify", "--device", "gpu"], ["report"]):  # so only this processor
        assert work(*command, "--json").json["patches"][0]["standing"] == "kept"


def test_a_fix_does_not_vouch_for_a_shader_beside_it(pinned):
    work, shader = (
        pinned("whisper.cpp", activation=SILU_CASE),
        "ggml/src/ggml-opencl/kernels/silu.cl",
    )
    work.patch("breaks", edit(SILU, f"{SILU}    if (n == 33) return;\n", VEC), cases=["silu"])
    mend, keys = edit("n == 33", "n == -1", VEC), {"cases": ["silu"], "requires": ["breaks"]}
    for hunks, missed in (([mend], []), ([mend, edit("kernel_silu(", "garbage", shader)], [shader])):
        work.patch("mends", *hunks, **keys)
        done = work("verify", "mends", "--each", "--strict", "--json", status=len(missed))
        assert done.json["patches"] == [
            {
                "patch": "mends",
                "standing": "fixed",
                "emulated": False,
                "not_compiled": missed,
                "reach": "lines",
                "processors": ["this machine"],
            }
        ]
    assert f"**fixed** (1 fixed); **not compiled**: `{shader}`" in work("report", "mends").out


def test_bench_does_not_time_a_graph_that_ought_to_fail(pinned):
    case = "@case\ndef refused(g):\n    g.check(g.failure(g.silu(g.random(4))), 'it was accepted')\n"
    work = pinned("whisper.cpp", refused=case)
    start = "ggml_backend_cpu_graph_compute(ggml_backend_t backend, struct ggml_cgraph * cgraph) {\n"
    refuses = edit(start, f"{start}    return GGML_STATUS_FAILED;\n", "ggml/src/ggml-cpu/ggml-cpu.cpp")
    work.patch("planted", refuses, cases=["refused"])
    [result] = work("verify", "--bench", "--json").json["results"]
    assert (result["verdict"], result["patched_timing"]) == ("fixed", None)


def test_bench_times_both_sides_beside_a_copy(pinned):
    work = pinned("whisper.cpp", activation=SILU_CASE)
    work.patch("quick", HARMLESS, cases=["silu"], speed=True)
    assert work("verify", "--json").json["patches"][0]["standing"] == "not timed"
    done = work("verify", "--bench", "--json", status=None).json
    assert done["patches"][0]["standing"] in ("faster", "no faster", "slower")
    assert done["copy_bandwidth"]["cpu"] > 0
    for side in ("stock", "patched"):
        timing = done["results"][0][f"{side}_timing"]
        assert timing["bytes_per_second"] * timing["median"] == pytest.approx(2 * 33 * 4)


def test_evidence_from_runs_and_from_shards(pinned):
    def report():
        [entry] = work("report", "--json").json["patches"]
        return entry["standing"], [result["verdict"] for result in entry["results"]]

    work = pinned("whisper.cpp", activation=SILU_CASE)
    work.patch("planted", SOFTMAX_OFF_BY_A_THOUSANDTH, cases=["silu", "softmax_views"])
    for shard in "12":
        done = work("verify", "--shard", f"{shard}/2", "--no-record", "--json", status=None)
        (work.root / shard).write_text(done.out)
    assert report() == ("not run", [])
    work("verify", "--build-only")
    assert report() == ("compiled, not run", ["not run", "not run"])
    work("report", "--merge", "1")
    assert report() == ("partly run", ["kept", "not run"])
    work("report", "--merge", "2")
    assert report() == ("regressed", ["kept", "regressed"])

    recorded = read_files(work.registry)
    work("verify", status=1)
    work("verify", "--build-only")
    work("verify", env={"CXX": "no-such-compiler"}, status=3)
    assert read_files(work.registry) == recorded

    (work.registry / "evidence/planted.json").write_text("<<<<<<<")
    done = work("verify", "--case", "silu")
    assert "no evidence was recorded" in done.err and "1 kept" in done.out


def test_ops_run_in_the_trees_own_test_program(pinned):
    work = pinned("llama.cpp")
    # Held against the same build's CPU backend, this would pass.
    planted = edit(SILU, f"{SILU}    if (n == 5) {{ memset(y, 0, n * sizeof *y); return; }}\n", VEC)
    work.patch("planted", planted, ops=["SILU"])
    results = work("verify", "--json", status=1).json["results"]
    assert sorted(result["verdict"] for result in results) == ["kept", "regressed"]

    work.patch("planted", planted, ops=["SILLY"])
    assert "has no test of SILLY" in work("verify", status=2).err


def test_the_reference_of_ops_has_stocks_dequantizer(pinned):
    head = "row_q4_0(const block_q4_0 * GGML_RESTRICT x, float * GGML_RESTRICT y, int64_t k) {\n"
    zeros = f"{head}    if (k) {{ for (int i = 0; i < k; i++) y[i] = 1; return; }}\n"
    work, test = pinned("llama.cpp"), "GET_ROWS(type=q4_0,n=256,m=5,r=4,be1=1,be2=1,v=0)"
    work.patch("planted", edit(head, zeros, "ggml/src/ggml-quants.c"), ops=[test])
    assert "regressed" in {it["verdict"] for it in work("verify", "--json", status=1).json["results"]}


def test_a_case_of_ones_own_may_run_that_program(pinned):
    case = "@case(program='test-backend-ops')\ndef mine(g):\n    g.check(False, 'as planned')\n"
    assert "--case mine" in pinned("llama.cpp", mine=case)("verify", "--case", "mine", status=1).err


@pytest.mark.long
def test_a_file_that_only_cmake_or_the_preprocessor_looks_at_is_not_cached(pinned):
    work = pinned("whisper.cpp", silu=SILU_CASE)
    lists, unit = "ggml/src/ggml-cpu/CMakeLists.txt", "${CMAKE_CURRENT_SOURCE_DIR}/ggml-cpu"
    start = "function(ggml_add_cpu_backend_variant_impl tag_name)\n"
    reads = f"file(READ {unit}/mode MODE)\n"
    reads += f"set_source_files_properties({unit}/vec.cpp PROPERTIES COMPILE_DEFINITIONS MODE=${{MODE}})\n"
    fault = '#if MODE || __has_include("legacy.h")\nreturn;\n#endif\n'
    hunks = [edit(start, start + reads, lists), edit(SILU, SILU + fault, VEC)]
    for mode, names, status in (("0", ["mode"], 0), ("1", ["mode"], 1), ("0", ["mode", "legacy.h"], 1)):
        write_files(work.registry, {"files/mode": mode})
        files = [{"file": f"ggml/src/ggml-cpu/{name}", "content": "files/mode"} for name in names]
        work.patch("planted", *hunks, *files, cases=["silu"])
        done = work("verify", "--json", "--allow-unreached", status=status)
        assert done.json["results"][0]["stock"] == "pass"


def test_what_is_no_fault_of_a_patch_gives_no_verdict(pinned, tmp_path):
    stopped = "@case\ndef stopped(g):\n    g.expect(g.silu(g.random(3)), lambda: os.kill(os.getpid(), 15))\n"
    work = pinned("whisper.cpp", silu=SILU_CASE, stopped=f"print('loading')\n{stopped}")
    work.patch("planted", edit(SILU, f"{SILU}// {tmp_path}\n", VEC), cases=["silu"])
    env = {"CMAKE_CXX_COMPILER_LAUNCHER": "false"}
    done = work("verify", "--json", "--junit", "junit.xml", status=3, env=env)
    assert "with false" in done.json["problems"][0]["message"]
    assert "with false" in (work.root / "junit.xml").read_text()
    assert "killed from outside" in work("verify", "--case", "stopped", status=3).err
    assert not (work.registry / "evidence").exists()


def test_evidence_does_not_outlive_its_case_and_a_misspelt_op_fails_strict(pinned):
    work = pinned("whisper.cpp", silu=SILU_CASE)
    work.patch("planted", edit(SILU, f"{SILU}// nothing\n", VEC), cases=["silu"])
    work("verify")
    file = work.registry / "kernels/silu.py"
    file.write_text(file.read_text().replace("g.silu(", "g.siluu("))
    assert "**stale**, because a case changed" in work("report").out
    assert "unsupported, before and after" in work("verify", "--strict", status=1).err


READERS = """
@case(size=2)
def stored(g, size):
    saved = g.load(f"data/{size}.npz")
    g.expect(g.sqr(g.input(saved["x"])), saved["y"])

@case
def outside(g):
    g.check((g.folder / "../outside.bin").read_bytes(), "it is empty")

@case
def imports(g):
    import near
    g.check(near.LIMIT, "no limit")

@case
def crashes(g):
    g.load("crash.npz")
    g.add(g.random(2), g.random(3))

@case(preload="stand_in.cpp")
def preloads(g): g.check(True, "")

@case
def reads_nothing(g):
    import _activations
    g.check(_activations, "")
"""


def test_evidence_goes_stale_with_each_file_that_its_case_read(pinned):
    def stale():
        [entry] = work("report", "--json").json["patches"]
        return [result["case"] for result in entry["results"] if result["stale"]]

    work = pinned("whisper.cpp", readers=READERS, near="from far import LIMIT", far="LIMIT = 1")
    kernels = work.registry / "kernels"
    write_files(kernels, {"stand_in.cpp": '#include "stand_in.h"\n', "stand_in.h": "", "data/unread": ""})
    write_files(work.registry, {"outside.bin": b"\0\r"})
    for name in ("data/2.npz", "crash.npz"):
        np.savez(kernels / name, x=[1.0, 2.0], y=[1.0, 4.0])
    py_compile.compile(kernels / "far.py")  # then Python does not open the source
    work.patch("planted", SOFTMAX_OFF_BY_A_THOUSANDTH, cases=["readers"])
    work("verify", status=1)
    for name, readers in {
        "data/2.npz": ["stored[size=2]"],
        "near.py": ["imports"],
        "far.py": ["imports"],
        "crash.npz": ["crashes"],
        "stand_in.cpp": ["preloads"],
        "stand_in.h": ["preloads"],
        "data/unread": [],
    }.items():
        data = (kernels / name).read_bytes()
        write_files(kernels, {name: data + b"\n"})
        assert stale() == readers, name
        write_files(kernels, {name: data})
    write_files(work.registry, {"outside.bin": b"\r\0"})
    (kernels / "crash.npz").unlink()
    assert stale() == ["outside", "crashes"]
    work("verify", "--case", "outside")
    assert stale() == ["crashes"]
    rows = json.loads((work.registry / "evidence/planted.json").read_text())["rows"]
    assert [row["case"] for row in rows if "reads" not in row] == ["reads_nothing"]


def test_the_api_gives_the_commands_result_and_prints_nothing(pinned, monkeypatch, capfd):
    work = pinned("whisper.cpp", silu=f"print('loading')\n{SILU_CASE}")
    work.patch("planted", edit(SILU, f"{SILU}return;\n", VEC), cases=["silu"])
    monkeypatch.chdir(work.root)
    seen = []
    project = patchkit.open(progress=seen.append)
    project.verify(record=False)  # from here on, every object is reused
    result = project.verify(record=False)
    assert capfd.readouterr() == ("", "") and patchkit.Progress("loading") in seen
    assert not result.ok and result.to_json() == work("verify", "--no-record", "--json", status=1).json


def test_bump_sees_that_upstream_fixed_a_kernel_in_other_words(pinned):
    work = pinned("whisper.cpp", silu=SILU_CASE)
    work("vendor")
    work.tree.rename(work.root / "new")
    shutil.copytree(work.root / "new/ggml", work.upstream / "ggml")
    faulty = (work.upstream / VEC).read_text().replace(SILU, f"{SILU}    if (n > 32) return;\n")
    write_files(work.upstream, {VEC: faulty})
    work.configure('[source]\npath = "../../upstream"\n')
    work.patch("silu", edit("if (n > 32) return;", "if (n < 0) return;", VEC), cases=["silu"])
    done = work("bump", "--to", "new", "--verify", "--json", status=1).json
    assert (done["patches"][0]["outcome"], done["verify"]["fixed_upstream"]) == ("conflict", ["silu"])


def test_a_permuted_bf16_tensor_can_be_read(pinned):
    permuted = """
@case
def permuted(g):
    x = g.random((5, 4, 3), type="bf16")
    y = g.permute(x, 2, 0, 1, 3)
    g.run(g.cont(y))
    g.compare(y.read(), x.values.transpose(2, 0, 1), 0, 0)
"""
    pinned("whisper.cpp", mine=permuted)("verify", "--backend", "cpu", "--case", "permuted")
