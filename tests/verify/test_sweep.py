"""`sweep` on whisper.cpp's real CPU kernels, with upstream's own faults and with planted ones."""

import pytest
from doc_examples import run_examples
from support import edit, read_files, run, write_files

import patchkit
from patchkit.graphs.definitions import load_definitions

pytestmark = pytest.mark.slow

VEC = "ggml/src/ggml-cpu/vec.cpp"
SILU = "void ggml_vec_silu_f32(const int n, float * y, const float * x) {\n"
SUPPORTS = "    const struct ggml_tensor * src1 = op->src[1];\n"


def refusing(condition):
    return edit(SUPPORTS, f"{SUPPORTS}    if ({condition}) return false;\n", "ggml/src/ggml-cpu/ggml-cpu.cpp")


def found(done, **wanted):
    return [it for it in done.json["findings"] if wanted.items() <= it.items()]


def test_the_page(pinned):
    run_examples("docs/sweep.md", pinned("whisper.cpp").root)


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
    swept = work("sweep", "refuse", "--graphs", "200", "--json")
    assert [*swept.json["backends"][0]["ops"]] == ["CONCAT"]
    assert found(swept, verdict="declined", patched="unsupported")


def test_a_patch_that_breaks_a_ragged_row_regresses(pinned):
    work = pinned("whisper.cpp")
    work.patch("tail", edit(SILU, f"{SILU}    if (n > 32 && n % 32 == 1) {{ y[0] = 0; return; }}\n", VEC))
    done = work("sweep", "tail", "--graphs", "200", "--json", status=1)
    assert [*done.json["backends"][0]["ops"]] == ["SILU"]
    (fault,) = found(done, verdict="regressed")
    assert (fault["stock"], fault["patched"]) == ("pass", "wrong")
    assert fault["summary"].startswith("wrong values where ne0 is ")
    assert [it["patches"] for it in done.json["problems"]] == [["tail"]]


def test_upstreams_own_faults_do_not_fail_a_patch(pinned):
    work = pinned("whisper.cpp")
    work.patch("harmless", edit(SILU, f"{SILU}    if (n == 0) return;\n", VEC))
    result = patchkit.open(work.registry).sweep("harmless", op="ROLL", graphs=100, allow_unreached=True)
    assert result.ok and {finding.verdict.value for finding in result.findings} == {"failing"}
    printed = work("sweep", "harmless", "--op", "ROLL", "--graphs", "100", "--json", status=3).json
    assert printed["reach"] == {"harmless": "none"} and printed["problems"][0]["kind"] == "not-reached"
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

    assert not found(sweep('pad(g.operand("f32", layout=["permuted", "padded"]), 1, 0, 0, 0)', 0))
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
