"""Standalone CUDA kernels on the emulator, through verify."""

import pytest
from support import ROOT, edit

from patchkit.emulator import fatbin

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("cuda_headers")]

EMULATED = "--backend", "cupy", "--device", "emulated"
OURS = """
import accumulate

@case(**accumulate.KERNEL)
def few_rows(g):
    accumulate.accumulate_past_32_bits(g, rows=3, width=1021)

@case(**accumulate.KERNEL)
def too_large(g):
    accumulate.accumulate_past_32_bits(g, rows=1 << 20, width=1 << 24)
"""


def test_our_kernels_pass_and_have_no_fault(kernels):
    weights = [f"weights_edges[stages={stages},tiles={tiles}]" for stages, tiles in ((1, 1), (3, 1), (4, 3))]
    sums = ["accumulate_sizes", "accumulate_broadcast", "accumulate_permute", "few_rows", "too_large"]
    results = kernels(OURS).verify(*EMULATED, cases=[*sums, "weights_edges[tiles=3]", *weights]).by_case
    assert "no room" in results.pop("too_large")["patched_detail"]
    assert {(it["patched"], it["emulated"], *it["patched_faults"]) for it in results.values()} == {
        ("pass", True)
    }


LOADER = (ROOT / "kernels/tma_weights.cu").read_text()
WAIT, READ, COPY = "while (!ptx::mbarrier_try_wait", "of_row[row] += tile", "ptx::cp_async_bulk_tensor("
BROKEN = {
    "no_wait": (WAIT, "while (step == steps - 1 && !ptx::mbarrier_try_wait"),
    "early_refill": ("__syncthreads();  // all have seen", "// all have seen"),
    "wrong_count": ("TILES * sizeof(Tile));", "TILES * sizeof(Tile) + 16);"),
}
BROKEN_CASES = """
import tma_weights

@case(source="./{name}.cu", entry="matvec_tma<2, 1>")
def {name}(g):
    tma_weights.product(g, 32, {columns}, tiles=1, stages=2)
"""


def test_a_broken_loader_is_wrong_at_the_lines_to_blame(kernels):
    columns = {"no_wait": 128, "early_refill": 192, "wrong_count": 64}
    work = kernels("".join(BROKEN_CASES.format(name=name, columns=columns[name]) for name in BROKEN))
    for name, (right, wrong) in BROKEN.items():
        assert LOADER.count(right) == 1
        (work.cases / f"{name}.cu").write_text(LOADER.replace(right, wrong))
    results = work.verify(*EMULATED, cases=["mine"], status=1).by_case
    assert {it["patched"] for it in results.values()} == {"wrong"}

    def faults(name):
        found = results[name]["patched_faults"]
        assert {it["file"] for it in found} == {f"./{name}.cu"}
        return {(it["kind"], it["line"], (it.get("other") or {}).get("line")) for it in found}

    wait, read, copy = (LOADER[: LOADER.index(text)].count("\n") + 1 for text in (WAIT, READ, COPY))
    assert faults("no_wait") == {("race", copy, read), ("barrier", copy, None)}
    assert ("race", copy, read) in faults("early_refill")
    assert faults("wrong_count") == {("barrier", wait, None)}


def test_the_emulator_gets_the_count_of_registers_that_limits_a_launch():
    from patchkit.difftest.targets.standalone.nvrtc import compile_kernel

    compiled, ptx = compile_kernel(ROOT / "kernels/accumulate.cu", "accumulate", "sm_80", [])
    image = fatbin.pack(80, ptx.encode(), compiled.code)
    assert fatbin.ptx_of(image, 80) == ptx
    assert 0 < fatbin.registers_of(image, 80, "accumulate") < 256


def test_an_older_architecture_runs_only_what_it_can(kernels):
    cases = ["accumulate_broadcast", "weights_edges[stages=1,tiles=1]"]
    results = kernels().verify("--device", "emulated:sm_75", cases=cases).json["results"]
    assert [(it["patched"], it["patched_detail"]) for it in results] == [
        ("pass", ""),
        ("not run", "compiled, not run: it needs sm_90, and this is emulated sm_75"),
    ]


TREE = {
    "fill.cu": 'extern "C" __global__ void fill(float * y) {\n    y[threadIdx.x] = 1;\n}\n',
    "event.cu": 'extern "C" __global__ void event(float * y) {\n    asm volatile("pmevent 1;");\n}\n',
}
TREE_CASES = """
BROKEN_TRANSLATOR = {"PATCHKIT_EMULATOR_TRANSLATOR": "! cat > /dev/null"}

@case(source="fill.cu", entry="fill")
def fill(g):
    y = g.output(3)
    g.launch(1, 4, y)
    g.expect(y, [1, 1, 1])

@case(source="event.cu", entry="event")
def event(g):
    g.launch(1, 1, g.output(1))

@case(source="fill.cu", entry="fill")
def narrow_box(g):
    g.tensor_map(g.random((8, 8)), (8, 8), swizzle=128)

@case(source="fill.cu", entry="other", flags="-Dfill=other", env=BROKEN_TRANSLATOR)
def untranslated(g):
    g.launch(1, 1, g.output(1))
"""


def test_with_no_gpu_a_patch_is_judged_on_the_emulator_and_not_timed(kernels):
    work = kernels(TREE_CASES, TREE)
    work.patch("bound", edit("y[threadIdx.x] = 1", "y[threadIdx.x % 3] = 1", "fill.cu"), cases=["fill"])
    done = work.verify("--bench", env={"CUDA_VISIBLE_DEVICES": ""})
    (result,) = done.json["results"]
    assert (result["verdict"], result["emulated"], result["patched_timing"]) == ("fixed", True, None)
    assert [(it["kind"], it["file"], it["line"]) for it in result["stock_faults"]] == [
        ("out-of-bounds", "fill.cu", 2)
    ]
    assert result["patched_counts"]["sectors"] == 1
    assert "so cupy runs on the emulator" in done.err


def test_what_the_emulator_lacks_or_gets_wrong_is_not_the_kernels_crash(kernels):
    work = kernels(TREE_CASES, TREE)
    results = work.verify(*EMULATED, cases=["event", "narrow_box"], status=3).json["results"]
    assert [(it["patched"], it["patched_detail"]) for it in results] == [
        ("not run", "the emulator lacks the instruction pmevent, at event.cu:2"),
        ("not run", "the emulator lacks tensor maps whose swizzle is wider than the box's rows"),
    ]
    (problem,) = work.verify(*EMULATED, cases=["untranslated"], status=3).json["problems"]
    assert problem["message"] == "the emulator failed on untranslated: could not translate other"
