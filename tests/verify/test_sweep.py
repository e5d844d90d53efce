"""`sweep` on whisper.cpp's real CPU kernels, with upstream's own faults and with planted ones."""

import shlex
import shutil

import pytest
import yaml
from doc_examples import run_examples
from support import PATCHKIT, ROOT, commit_all, edit, git, read_files, run, write_files

import patchkit
from patchkit.difftest.building.context import silent
from patchkit.graphs.definitions import load_definitions
from patchkit.registry.load import load_registry
from patchkit.tree.fetch import fetch

pytestmark = pytest.mark.slow

VEC = "ggml/src/ggml-cpu/vec.cpp"
SILU = "void ggml_vec_silu_f32(const int n, float * y, const float * x) {\n"
DOT = "#if defined(GGML_SIMD)\n    float sumf = 0.0f;\n"
SUPPORTS = "    const struct ggml_tensor * src1 = op->src[1];\n"


def refusing(condition):
    return edit(SUPPORTS, f"{SUPPORTS}    if ({condition}) return false;\n", "ggml/src/ggml-cpu/ggml-cpu.cpp")


def found(done, **wanted):
    return [it for it in done.json["findings"] if wanted.items() <= it.items()]


def test_the_page(pinned):
    run_examples("docs/guides/sweeping.md", pinned("whisper.cpp").root)


def test_every_reference_agrees_with_a_plain_graph_of_its_op(pinned):
    """Each generator's plainest choices, with the third of each size."""
    work = pinned(
        "whisper.cpp",
        plain="""
from patchkit.difftest.driver import server
from patchkit.graphs import builder, choices, definitions
from patchkit.verify.sweep import checked

# Upstream gets these sizes wrong, as a sweep reports.
FAULTY = {"CONV_TRANSPOSE_2D": ["batch"], "COUNT_EQUAL": ["ne2", "ne3"], "RWKV_WKV7": ["head_size"]}

class Small(choices.Chooser):
    def pick(self, name, options, room):
        return options[0] if room is None or name in FAULTY.get(op, ()) else options[:3][-1]

@case
def plain(g):
    global op
    headers, ran = server.headers_of(g), []
    for op, generator in definitions.load_definitions(None).generators.items():
        if graph := builder.generate(generator, headers, Small({})):
            print(op, flush=True)
            graph.replay(checked(g))
            g.free()
            ran.append(op)
    g.check(len(ran) >= 110, f"only {len(ran)} ops")
""",
    )
    work("verify", "--case", "plain", "--no-record")
    assert len(load_definitions(None).generators) > 110


def test_a_mode_with_a_flag_is_run_and_right(pinned):
    done = pinned("whisper.cpp")("sweep", "--op", "UPSCALE", "--graphs", "60", "--json")
    assert [*done.json["backends"][0]["ops"]["UPSCALE"]] == ["pass"]


def test_a_fault_is_found_written_and_declined(pinned):
    work = pinned("whisper.cpp")
    kernels = work.registry / "kernels"
    write_files(kernels, {"concat_q8_0.py": "# mine\n"})
    sweep = "sweep", "--op", "concat", "--graphs", "100", "--write", kernels, "--json"
    done = work(*sweep, status=1)
    (fault,) = [it for it in found(done, op="CONCAT", verdict="failing") if it["case"] == "concat_q8_0_cpu"]
    assert fault["stock"] == fault["patched"] != "pass" and fault["source"].count("(32,)") == 2
    assert done.json["graphs"] == done.json["backends"][0]["graphs"] > 0
    assert (kernels / "concat_q8_0.py").read_text() == "# mine\n"
    work("verify", "--case", fault["case"], "--no-record", status=1)
    before = read_files(kernels)
    assert found(work(*sweep, status=1), case=fault["case"])
    assert before.items() <= read_files(kernels).items()

    work.patch(
        "refuse", refusing("op->op == GGML_OP_CONCAT && ggml_is_quantized(op->type)"), cases=[fault["case"]]
    )
    verified = work("verify", "--hunks", "--strict", "--json").json
    assert [it["verdict"] for it in verified["results"]] == ["declined"]
    assert [it["standing"] for it in verified["patches"]] == ["fixed"]
    assert [it["needed"] for it in verified["hunks"]] == [True]
    assert "fixed" in work("report").out
    swept = work("sweep", "refuse", "--op", "CONCAT", "--graphs", "20", "--json")
    assert swept.json["verdict"] == "declined" and found(swept, verdict="declined", patched="unsupported")


def test_a_change_is_found_by_measuring_and_held_against_stocks_accuracy(pinned):
    """No text leads from this function to MUL_MAT, and the error is within that op's tolerance."""
    work = pinned("whisper.cpp")
    work.patch(
        "dot", edit(DOT, f"{DOT}    if (n == 2) {{ *s = (x[0]*y[0] + x[1]*y[1])*1.0002f; return; }}\n", VEC)
    )
    done = work("sweep", "dot", "--graphs", "5", "--json", status=1)
    ops = done.json["backends"][0]["ops"]
    assert done.json["verdict"] == "regressed" and "MUL_MAT" in ops and "SILU" not in ops
    fault = found(done, op="MUL_MAT", verdict="regressed")[0]
    assert fault["summary"].startswith("less accurate values than stock")
    assert {"name": "a", "type": "f32", "ne": [2, 1, 1, 1]} in fault["operands"]
    assert {tuple(it["patches"]) for it in done.json["problems"]} == {("dot",)}
    again = run(*shlex.split(fault["command"])[1:], "--json", cwd=work.root, status=1)
    assert found(again, source=fault["source"])


@pytest.mark.parametrize(
    ("fault", "summary"),
    [
        (
            "static int first; if (!first) first = n; if (n > first) return;",
            "wrong values after 1 earlier graph",
        ),
        ("if (x == y && n == 2) { y[1] = y[0]; return; }", "wrong values where"),
    ],
)
def test_faults_that_a_lone_plain_graph_does_not_show(pinned, fault, summary):
    work = pinned("whisper.cpp")
    work.patch("p", edit(SILU, f"{SILU}    {fault}\n", VEC))
    done = work("sweep", "p", "--op", "SILU", "--graphs", "40", "--json", status=1)
    assert found(done, verdict="regressed")[0]["summary"].startswith(summary)


def test_a_scheduler_that_copies_before_the_device_is_done_regresses(pinned):
    work = pinned("whisper.cpp")
    copy = "cpy_tensor_async(input_backend, split_backend, input, input_cpy)) {\n"
    wait = " " * 24 + "ggml_backend_synchronize(input_backend);\n"
    work.patch("p", edit(copy + wait, copy, "ggml/src/ggml-backend.cpp"))
    done = work("sweep", "p", "--op", "ADD", "--graphs", "5", "--json", status=1)
    source = found(done, verdict="regressed")[0]["source"]
    assert source.count("g.offload(") == 1 and len(source.splitlines()) < 12, source


@pytest.mark.parametrize(
    "place, wait, option",
    [
        ("copy is done\n", "ggml_backend_event_synchronize", "pipelined"),
        ("overwriting it\n", "ggml_backend_event_wait", "async_copies"),
    ],
)
def test_a_scheduler_that_overwrites_what_an_earlier_batch_needs_regresses(pinned, place, wait, option):
    work = pinned("whisper.cpp")
    test = f"{place}{' ' * 16}if (sched->events[split_backend_id][sched->cur_copy] != NULL) {{\n{' ' * 20}"
    work.patch("p", edit(test + wait, f"{test}if (0) {wait}", "ggml/src/ggml-backend.cpp"))
    done = work("sweep", "p", "--op", "ADD", "--json", status=1)
    assert f"{option}=True" in found(done, verdict="regressed")[0]["source"]


def test_a_result_must_keep_its_place(pinned):
    work, core = pinned("whisper.cpp"), "ggml/src/ggml.c"
    copying = edit("ggml_scale_impl(ctx, a, s, 0.0, true)", "ggml_scale_impl(ctx, a, s, 0.0, false)", core)
    in_place = edit(
        "ggml_unary(ctx, a, GGML_UNARY_OP_NEG)", "ggml_unary_inplace(ctx, a, GGML_UNARY_OP_NEG)", core
    )
    work.patch("p", copying, in_place)
    for op, wanted in (("SCALE", "g.scale_inplace("), ("NEG", 'form="f32 [1, 1, 1, 1]"')):
        done = work("sweep", "p", "--op", op, "--graphs", "1", "--json", status=1)
        assert wanted in found(done, verdict="regressed")[0]["source"]


def test_a_hang_that_stock_lacks_regresses(pinned, monkeypatch):
    monkeypatch.setattr("patchkit.difftest.search.scheduling._GRAPH_SECONDS", 1)
    work = pinned("whisper.cpp")
    work.patch("p", edit(SILU, f"{SILU}    for (volatile int spin = n == 2; spin;) {{}}\n", VEC))
    result = patchkit.open(work.registry).sweep("p", op="SILU", graphs=5)
    assert result.verdict == "regressed" and result.findings[0].summary.startswith("a hang")


def test_every_hunk_must_run_and_another_order_of_sums_is_kept(pinned):
    work = pinned("whisper.cpp")
    backwards = "    if (n < 64) { float t = 0; for (int i = n; i--;) t += x[i]*y[i]; *s = t; return; }\n"
    dot = edit(DOT, f"#define USED 1\n{DOT}{backwards.replace('64', '64 * USED')}", VEC)
    sweep = "sweep", "p", "--device", "gpu", "--op", "MUL_MAT", "--graphs", "100"  # so only this processor
    work.patch("p", dot)
    assert work(*sweep).out.startswith("kept: the change ran")
    sve = edit("svwhilelt_b32(np2, n);", "svwhilelt_b32(np2, n - 1);", VEC)
    unused = edit(SILU, f"#define UNUSED_HERE 1\n\n{SILU}", VEC)
    work.patch(
        "p", dot, sve, unused, edit("#include <Metal/Metal.h>", "", "ggml/src/ggml-metal/ggml-metal-device.m")
    )
    done = work(*sweep[:-1], "1", "--json", status=3)
    assert done.json["reach"] == {"p": "some hunks"}
    assert sorted(it["message"].partition(" did not run: ")[2] for it in done.json["problems"]) == [
        "it is inside a false #if here",
        "no backend that was swept compiles this file",
        "no graph with a verdict got there",
    ]


BRANCHES = """\
    if (n == 77777) {  // one way
        y[0] = 0;  // never
    }
    if (n == 77778) return;  // one way
    if (n == 77779) {
        GGML_ABORT("too long");
    }
    if (n == 1025) {
        y[0] = x[0];
    }
    if (n == USED_LENGTH) y[0] = x[0];
    if (n == 3 || n == 77780) {  // one way
        y[0] = x[0];
    }
    for (int k = 777777; k < n; k++) y[k] = 0;  // one way
    y[0] = n < 777777
        ? x[0]  // one way
        : 0;
    const auto never = [&] { y[0] = 0; };  // instance
    if (n == 77783) never();  // one way
    assert(n < 0);  // assert
    switch (n) {
        case 4:
        case 77781:  // never
        case 2: case 77784:  // label
        case 32:
            keep(y, x, 0);
    }
    switch (n < 0 ? GGML_TYPE_F32 : GGML_TYPE_I8) {  // one way
        case GGML_TYPE_F32:  // never
        case GGML_TYPE_I8:
            int few[] = {0, lengths[n == 1]};
            keep(few, few, n);
    }
"""
TYPES = """\
extern "C" {
    enum silu_lengths {
        USED_LENGTH = 2,
        OTHER_LENGTH,  // never
    };
    typedef struct { int n; } unused_type;  // never
}
"""
REQUIRED = """\
#define FIRST 1
static const int lengths[] = {
    1, 2,
    77,  // entry
};
template <typename T> void keep(T * y, const T * x, int n) {
    y[0] = x[FIRST];  // instance
}
int with_default(int n = 1);
int with_default(int n) { return n; }
void never_called(double * y) {
    keep(y, y, 0);
    y[FIRST] = 0;  // use
    y[2] = with_default();  // use
}
"""
RARE = "    if (n == 77782) return;  // removed\n    with_default();\n"


def unreached(done, text):
    """Each reason, with the comments of the lines that it names."""
    lines, reasons = text.splitlines(), {}
    for problem in done.json["problems"]:
        numbers, _, reason = problem["message"].partition(":")[2].partition(" did not run: ")
        ranges = (it.split("-") for it in numbers.split(", "))
        reasons[reason] = [
            line.partition("// ")[2] for it in ranges for line in lines[int(it[0]) - 1 : int(it[-1])]
        ]
    return reasons


def test_every_way_that_a_change_can_run_is_sought_or_named(pinned):
    work = pinned("whisper.cpp")
    lock = "    ggml_critical_section_mutex.lock();\n"
    in_another_library = edit(
        lock, f"{lock}    static volatile int n; n = n + 1;\n", "ggml/src/ggml-threading.cpp"
    )
    old = f"{REQUIRED}{SILU}{RARE}"
    work.patch("first", edit(SILU, old, VEC))
    new = (
        old.replace("FIRST 1", "FIRST 0")
        .replace("n = 1", "n = 2")
        .replace("// instance\n", "// instance\n    if (n > 2) y[0] = x[0];  // one way in each\n")
        .replace(" 77,", " 78,")
        .replace(RARE.splitlines(True)[0], "")
    )
    new = new.replace(SILU, TYPES + SILU) + BRANCHES
    work.patch("p", edit(old, new, VEC), in_another_library, requires=["first"])
    done = work("sweep", "p", "--op", "SILU", "--graphs", "1", "--json", status=3)
    text = (fetch(load_registry(work.registry).source, silent, None)[1] / VEC).read_text()
    one_way = "no graph took one of the ways that its condition can go"
    on_stock = f"{one_way}, on stock. The change removes that code"
    unused = "it uses what the change alters, and no graph with a verdict got there"
    instances = "ggml_vec_silu_f32::{lambda()#1}::operator(); keep<double>"
    reasons = unreached(done, text.replace(SILU, new))
    assert reasons.pop(on_stock) and unreached(done, text.replace(SILU, old))[on_stock] == ["removed"]
    assert reasons == {
        "no graph with a verdict got there": ["never"] * 5,
        one_way: ["one way"] * 7,
        "a release build leaves out assert()": ["assert"],
        "no graph came there by one of its labels": ["label"],
        "it gives a value to a table, and nothing shows which entries graphs read": ["entry"],
        f"{one_way}, in keep<float>": ["one way in each"],
        unused: ["use"] * 2,
        f"{unused}, in keep<double>": ["instance"],
        f"no graph with a verdict got there, in {instances}": ["one way in each", "instance"],
    }


def test_a_clone_needs_no_registry(pinned, tmp_path):
    work, clone = pinned("whisper.cpp"), tmp_path / "clone"
    upstream = fetch(load_registry(work.registry).source, silent, None)[1]
    shutil.copytree(upstream / "ggml", clone / "ggml")
    commit_all(clone)
    git(clone, "update-ref", "refs/remotes/origin/main", "HEAD")
    flags = ["--op", "SILU", "--graphs", "20"]

    def sweep(*revisions, status=0):
        return run("sweep", "--git", ".", *revisions, *flags, cwd=clone, status=status)

    assert "changes no file" in sweep(status=2).err
    assert "has no commit 'absent'" in sweep("absent..HEAD", status=2).err
    broken = f"{SILU}    if (x == y && n == 2) {{ y[1] = y[0]; return; }}\n"
    write_files(clone, {VEC: (clone / VEC).read_text().replace(SILU, broken), "README.md": "new\n"})
    planned = run("sweep", "--git", clone, "--dry-run", "--json").json["backends"]
    assert [(it["backend"], it["files"], it["likely"]) for it in planned] == [("cpu", [VEC], ["SILU"])]
    assert sweep(status=1).out.startswith("regressed")
    commit_all(clone, "break it")
    assert sweep("HEAD..HEAD~").out.startswith("fixed")

    script = yaml.safe_load((ROOT / "action.yml").read_text())["runs"]["steps"][-1]["run"]
    env = {"PATCHKIT": PATCHKIT, "SWEEP": "true", "SWEEP_FLAGS": " ".join(flags), "GITHUB_BASE_REF": "main"}
    action = run(script, program=["bash", "-eo", "pipefail", "-c"], cwd=clone, env=env, status=1)
    assert "patchkit sweep --git . origin/main...HEAD --op SILU" in action.out


def test_upstreams_own_faults_do_not_fail_a_patch(pinned):
    work = pinned("whisper.cpp")
    work.patch("harmless", edit(SILU, f"{SILU}    if (n == 0) return;\n", VEC))
    result = patchkit.open(work.registry).sweep("harmless", op="ROLL", graphs=30, allow_unreached=True)
    assert result.ok and {finding.verdict.value for finding in result.findings} == {"failing"}
    printed = work("sweep", "harmless", "--op", "ROLL", "--graphs", "30", "--json", status=3).json
    assert printed["reach"] == {"harmless": "none"} and printed["problems"][0]["kind"] == "not-reached"
    assert printed["verdict"] == "not reached" and [it["status"] for it in printed["coverage"]] == ["missed"]
    assert [it["source"] for it in printed["findings"]] == [
        it["source"] for it in result.to_json()["findings"]
    ]


DESCRIPTION = """
from patchkit.graphs import definitions
from patchkit.verify.sweep import generator

known = definitions._built_in()
known[:] = [it for it in known if getattr(it, "name", "") not in ("leaky_relu", "conv_transpose_2d_p0")]

@generator("CUSTOM", batched=True)
def graph(g):
    return g.%s
"""


def test_an_op_with_no_reference_is_judged_by_laws(pinned):
    work = pinned("whisper.cpp")
    assert "cannot make graphs of CUSTOM" in work("sweep", "--op", "CUSTOM", status=3).err

    def sweep(call, status):
        write_files(work.registry / "kernels", {"_ops.py": DESCRIPTION % call})
        return run("sweep", "--op", "CUSTOM", "--graphs", "30", "--json", cwd=work.root, status=status)

    lawful = sweep('pad(g.operand("f32", layout=["permuted", "padded"]), 1, 0, 0, 0)', 3)
    assert not found(lawful) and "CUSTOM has no reference" in lawful.err
    # With their references taken away, two of upstream's faults are still found.
    views = found(sweep('leaky_relu(g.operand("f32", layout=["permuted"]), 0.5, False)', 1))
    assert [it["summary"] for it in views] == ["wrong values where a is permuted"]
    inputs = 'g.tensor("w", [1], layout=[]), g.tensor("a", (2, 2, 1, g.size("batch", 1, 2, 3)), layout=[])'
    assert found(sweep(f"conv_transpose_2d_p0({inputs}, 1)", 1), summary="wrong values where batch is 2")
    mistaken = sweep("pad(g.operand(), 1)", 2)
    assert "g.pad(a, p0, p1, p2, p3)" in mistaken.err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--op", "ROL"], "did you mean 'ROLL'?"),
        (["--op", "VIEW"], "computes nothing"),
        (["--budget", "0"], "above 0"),
        (["--budget", "nan"], "above 0"),
        (["--shard", "3/2"], "I/N"),
        (["nobody"], "no patch named"),
        (["--backend", "wgsl"], "cannot be swept"),
        (["--write", "patches/lib/upstream.toml"], "is a file"),
        (["--git", "patches"], "not a git repository"),
        (["--git", ".", "a..b", "c..d"], "one range"),
    ],
)
def test_bad_input(pinned, arguments, message):
    assert message in pinned("whisper.cpp")("sweep", *arguments, status=2).err


def test_a_process_that_dies_between_two_graphs_does_not_end_the_sweep(pinned):
    """As when a backend's own thread trips over what the last graph left."""
    work = pinned("whisper.cpp")
    late = """
import os
from multiprocessing.connection import Connection
from patchkit.verify.sweep import generator, reference

@generator("CUSTOM")
def graph(g):
    return g.sqr(g.tensor("a", [g.size("n")], layout=[]))

@reference
def sqr(a):
    if a.size % 2:
        Connection.recv = lambda _: os.abort()
    return a * a
"""
    write_files(work.registry / "kernels", {"_ops.py": late})
    done = work("sweep", "--op", "CUSTOM", "--graphs", "20", "--json")
    assert done.json["graphs"] >= 5 and not done.json["findings"]
