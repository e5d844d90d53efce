"""verify on the emulated device, with faults planted in ggml's real softmax kernel."""

import shutil
from dataclasses import replace
from xml.etree import ElementTree

import pytest
from support import ROOT, edit, run, write_files

from patchkit.difftest.target import nothing
from patchkit.difftest.targets.cuda import emulated as parts

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("toolkit")]

SOFTMAX, COMMON = "ggml/src/ggml-cuda/softmax.cu", "ggml/src/ggml-cuda/common.cuh"
IN_KERNEL = "    float tmp = 0.0f; // partial sum\n"
ON_HOST = "    const bool use_f16 = (src1 && src1->type == GGML_TYPE_F16);\n"
# The length of a row chooses the fault, so that one build has them all. None changes a value.
PLANTED = {
    11: "if (tid < 2) buf_iw[5] = tid;",
    12: "if (x[ncols * gridDim.x + tid] == 9) dst[0] = 0;",
    13: "if (tid == 3) vals[WARP_SIZE] = 0;",
    14: "if (tid == 0) { float4 v = *(const float4 *) (x + 1); buf_iw[0] = v.x + v.y + v.z + v.w; }",
    15: 'asm volatile("bar.sync 1, 64;");',
    16: 'asm volatile("pmevent 1;");',
    18: "for (int i = 0; *(volatile const float *) x != tid + 9; ++i) if (!tid) dst[0] = i;",
}
CASES = """
import numpy as np
from patchkit.verify import case

@case(n=list(range(10, 18)))
def rows(g, n):
    x = g.random((n, 1))
    g.expect(g.soft_max(x), np.exp(x.values) / np.exp(x.values).sum())

@case(timeout=2)
def endless(g):
    rows(g, 18)

def translating_by(command):
    return {"PATCHKIT_EMULATOR_CACHE": "nowhere", "PATCHKIT_EMULATOR_TRANSLATOR": command}

@case(how="fails", env=translating_by("false"))
@case(how="dies", env=translating_by("kill -SEGV $PPID"))
def broken(g, how):
    rows(g, 10)
"""


def verify(work, *arguments, **options):
    return run("verify", *arguments, cwd=work.root, env={"CUDA_VISIBLE_DEVICES": ""}, **options)


def emulated(work, *arguments, **options):
    return verify(work, "--backend", "cuda", "--device", "emulated", *arguments, **options)


@pytest.fixture
def planted(whisper):
    faults = "".join(f"    if (ncols == {n}) {{ {code} }}\n" for n, code in PLANTED.items())
    call = "    if (ne00 == 17) { CUDA_CHECK(cudaDeviceFlushGPUDirectRDMAWrites({}, {})); }\n"
    hunks = edit(IN_KERNEL, faults + IN_KERNEL, SOFTMAX), edit(ON_HOST, call + ON_HOST, SOFTMAX)
    whisper.patch("planted", *hunks, cases=["rows"])
    write_files(whisper.registry, {"kernels/planted.py": CASES})
    return whisper


@pytest.fixture
def racy(whisper):
    shutil.copy(ROOT / "patches/whisper.cpp/cuda-softmax-reduce-race.toml", whisper.registry)
    return whisper


def test_each_planted_fault_is_found_at_its_line_and_what_is_lacking_is_named(planted):
    results = {int(it["parameters"]["n"]): it for it in emulated(planted, "--json", status=1).json["results"]}
    planted("apply")
    text = planted.read(SOFTMAX).splitlines()
    lines = {n: next(i for i, line in enumerate(text, 1) if code in line) for n, code in PLANTED.items()}
    assert all(
        it["emulated"] and (it["stock"], it["stock_faults"]) == ("pass", []) for it in results.values()
    )
    assert (results[10]["verdict"], results[10]["patched_faults"]) == ("kept", [])
    kinds = {11: "race", 12: "out-of-bounds", 13: "out-of-bounds", 14: "misaligned", 15: "barrier"}
    for n, kind in kinds.items():
        assert (results[n]["patched"], results[n]["verdict"]) == ("wrong", "regressed")
        assert [(it["kind"], it["file"], it["line"]) for it in results[n]["patched_faults"]] == [
            (kind, SOFTMAX, lines[n])
        ]
        assert kind == "barrier" or "values are" not in results[n]["patched_detail"]
    assert {n: (results[n]["patched"], results[n]["patched_detail"]) for n in (16, 17)} == {
        16: ("not run", f"the emulator lacks the instruction pmevent, at {SOFTMAX}:{lines[16]}"),
        17: ("not run", "the emulator lacks the function cudaDeviceFlushGPUDirectRDMAWrites"),
    }


def test_coverage_has_the_lines_of_both_host_and_device(planted):
    done = emulated(planted, "--coverage", "--case", "rows[n=10]", "--case", "rows[n=12]", "--json", status=1)
    kernel, host = done.json["coverage"]
    assert (kernel["lines"], kernel["not_measured"]) == (len(PLANTED), [])
    assert kernel["run"] >= 2
    assert (host["lines"], host["run"], host["missed"]) == (1, 1, [])


def test_on_a_gpu_device_lines_are_neither_run_nor_missed(planted, monkeypatch):
    """The emulator stands in for a GPU, by telling nothing of what it executes."""
    real, gpu = (
        parts.emulated_device,
        {"emulator": "", "is_gpu": True, "counting": {}, "executable_lines": nothing},
    )
    monkeypatch.setattr(parts, "emulated_device", lambda *given: replace(real(*given), **gpu))
    options = "--backend", "cuda", "--device", "emulated", "--case", "rows[n=10]"
    done = planted("verify", *options, "--coverage", "--strict", "--json")
    kernel, host = done.json["coverage"]
    assert (kernel["lines"], kernel["missed"], len(kernel["not_measured"])) == (0, [], len(PLANTED))
    assert (host["lines"], host["run"]) == (1, 1)
    assert "cannot be measured on a GPU" in done.err


@pytest.mark.parametrize(
    ("case", "message"),
    [
        ("broken[how=fails]", "the emulator failed on broken[how=fails]: could not translate"),
        ("broken[how=dies]", "the emulator failed on broken[how=dies]: Segmentation fault"),
        ("endless", "endless ran out of time on the emulator"),
    ],
)
def test_the_emulators_own_trouble_is_no_crash(planted, case, message):
    assert message in emulated(planted, "--case", case, status=3).err


def test_plain_verify_finds_upstreams_race_and_every_output_says_emulated(racy):
    done = verify(racy, "--junit", "junit.xml", "--html", "page.html", "--bench")
    assert "so cuda runs on the emulator" in done.err and "nothing was timed" in done.err
    assert f"stock: race at {COMMON}:628 and {COMMON}:633" in done.out
    assert "fixed (emulated)" in done.out and "They are not times" in done.out and "GB/s" not in done.out
    tests = ElementTree.parse(racy.root / "junit.xml").findall("testsuite[@name='cuda (emulated)']/testcase")
    assert len(tests) == 3
    assert "fixed (emulated)" in (racy.root / "page.html").read_text()
    assert "**fixed** in the series, emulated" in racy("report").out
    result = emulated(racy, "--json", "--bench").json["results"][0]
    (fault,) = result["stock_faults"]
    assert (fault["line"], fault["other"]) == (628, {"file": COMMON, "line": 633})
    assert (result["patched_faults"], result["patched_timing"], result["speedup"]) == ([], None, None)
    # Rows of 1,500 floats straddle sectors. Each has one block of 32 warps, and the fix is one more barrier.
    assert result["stock_counts"]["sectors"] == result["patched_counts"]["sectors"] >= 2 * 4 * 1500 / 8
    assert (result["stock_counts"]["barriers"], result["patched_counts"]["barriers"]) == (2 * 128, 3 * 128)
    assert "--device emulated" in verify(racy, "--device", "gpu", status=3).err


@pytest.mark.long
def test_each_barrier_of_the_fix_is_needed(racy):
    hunks = emulated(racy, "--hunks", "--json").json["hunks"]
    assert [hunk["needed"] for hunk in hunks] == [True] * 3
    assert all("cuda (emulated)" in hunk["reason"] for hunk in hunks)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--device", "emulated:sm_35"], "sm_75, sm_80"),
        (["--device", "H100"], "there is no device named 'H100'"),
        (["--device", "emulated", "--backend", "cpu"], "the cpu backend has no emulated device"),
    ],
)
def test_a_device_that_does_not_exist(racy, arguments, message):
    assert message in verify(racy, *arguments, status=2).err


def test_a_sweep_names_each_condition_label_and_source_that_did_not_run(whisper):
    start, file = "    float     sum        = 0.0f;\n", "ggml/src/ggml-cuda/reduce_rows.cuh"
    branches = """\
    if (ncols == 77777) {
        sum = 1;
    }
    if (col < ncols && row < ncols + 77777777) sum = 0;
    if (col < ncols && row < ncols) sum = 0;
    switch (ncols) {
        case 77778:
        default: sum = 0;
    }
"""
    whisper.patch("p", edit(start, start + branches, file))
    done = whisper(
        "sweep", "p", "--op", "SUM_ROWS", "--graphs", "5", "--device", "emulated", "--json", status=3
    )
    assert [it["message"].removeprefix(f"{file}:") for it in done.json["problems"]] == [
        "10, 13 did not run: no graph took one of the ways that its condition can go",
        "16 did not run: no graph with a verdict got there",
        "10 did not run: no graph came to it through "
        + "; ".join(f"ggml/src/ggml-cuda/{it}.cu" for it in ("cross-entropy-loss", "mean", "sum")),
    ]


def test_a_sweep_finds_an_index_that_is_cut_to_32_bits(whisper):
    start = "    cpy_1(cx + x_offset, cdst + dst_offset);\n"
    cut = start.replace("x_offset", "4 * size_t(uint32_t(x_offset / 4)) + x_offset % 4")
    whisper.patch("p", edit(start, cut, "ggml/src/ggml-cuda/cpy.cu"))
    done = whisper("sweep", "p", "--op", "CONT", "--device", "emulated", "--json", status=1)
    assert "g.spread(" in next(it["source"] for it in done.json["findings"] if it["verdict"] == "regressed")
