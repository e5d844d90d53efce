"""CUDA with no GPU: real compiles, and CuPy's real launch path into a stand-in for the driver."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest
from support import ROOT, edit

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("cuda_headers")]

STAND_IN = Path(__file__).with_name("stand_in")
NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}
TREE = {
    "src/fill.cu": "#include <one.cuh>\ntemplate <class T> __global__ void fill(T * y) { *y = one(); }\n",
    "include/one.cuh": "#pragma once\n__device__ int one() { return 2; }\n",
    "src/other.cu": 'extern "C" __global__ void other() {}\n',
}
TREE_CASES = """
@case(source="src/fill.cu", entry="fill<{type}>", flags="-Iinclude", type="float")
def fill(g, type):
    y = g.output(1)
    g.launch(1, 1, y)
    g.expect(y, [1])

@case(source="src/other.cu", entry="other")
def other(g):
    pass
"""


def test_without_the_gpu_that_was_demanded_kernels_are_compiled_and_never_pass(kernels):
    work = kernels(TREE_CASES, TREE)
    work.patch("one", edit("return 2", "return 1", "include/one.cuh"), cases=["fill"])
    done = work.verify("--device", "gpu", env=NO_GPU, status=3)
    assert done.by_case["fill[type=float]"]["patched_detail"].startswith("compiled, not run")
    assert done.json["patches"] == [
        {"patch": "one", "standing": "compiled, not run", "emulated": False, "not_compiled": []}
    ]
    assert work.verify("--build-only", env=NO_GPU).json["files"] == {"compiled": 0, "reused": 1}

    # The second file is in no case that the patch lists.
    for file, right, wrong in (
        ("include/one.cuh", "return 2", "return two"),
        ("src/other.cu", "{}", "{ two; }"),
    ):
        work.patch("one", edit(right, wrong, file), cases=["fill"])
        problem = work.verify("--device", "gpu", env=NO_GPU, status=1).json["problems"][0]
        assert problem["message"] == f"one's hunk in {file} does not build for cupy"
        assert 'identifier "two" is undefined' in problem["detail"]


def test_the_loaders_ptx_keeps_the_order_that_the_copy_engine_needs():
    from patchkit.difftest.targets.standalone.nvrtc import compile_kernel

    compiled, ptx = compile_kernel(ROOT / "kernels/tma_weights.cu", "matvec_tma<1, 1>", "sm_90", [])
    assert [(item.kind, item.size) for item in compiled.parameters] == [
        *(("bytes", 128), ("integer", 8), ("integer", 8), ("integer", 4))
    ]
    assert ".extern .shared .align 128" in ptx
    assert "cvta.param" in ptx and ".local" not in ptx  # the map is used where it is, and not copied
    words = re.findall(r"mbarrier\.(init|arrive|try_wait)|(fence)\.proxy|(bar)\.sync|cp\.async\.(bulk)", ptx)
    order = " ".join(map("".join, words))
    assert re.fullmatch(r"init fence bar arrive bulk( try_wait bar fence arrive bulk)+", order), order


@pytest.fixture(scope="module")
def stand_in(tmp_path_factory, cuda_headers):
    """The variables that put it into a command."""
    library = tmp_path_factory.mktemp("driver") / "libcuda.so.1"
    flags = "-std=c++17", "-fno-strict-aliasing", "-w", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1"
    include = f"-I{ROOT / 'kernels'}", "-idirafter", cuda_headers
    subprocess.run(["c++", *flags, *include, STAND_IN / "driver.cpp", "-o", library], check=True)
    return {"PYTHONPATH": str(STAND_IN), "STAND_IN_DRIVER": str(library), "PYTHONDONTWRITEBYTECODE": "1"}


def test_a_gpu_that_is_too_old_runs_only_what_it_can(kernels, stand_in):
    only = '@case(source="./accumulate.cu", entry="accumulate", device="sm_90a")\ndef only(g): pass'
    cases = ["accumulate_broadcast", "weights_edges[stages=1,tiles=1]", "only"]
    done = kernels(only).verify(cases=cases, env=stand_in | {"STAND_IN_CAPABILITY": "80"})
    assert [(result["patched"], result["patched_detail"]) for result in done.json["results"]] == [
        ("pass", ""),
        ("not run", "compiled, not run: it needs sm_90, and this is a stand-in (sm_80)"),
        ("not run", "compiled, not run: it needs sm_90a, and this is a stand-in (sm_80)"),
    ]


PROBES = """
import pytest

@case(source="./probe.cu", entry="echo<unsigned short>")
def echo(g):
    out, pair = g.output(8, "f64"), np.array((0.25, -6), "f4,i4")[()]
    given = [np.int8(-3), np.uint16(65535), np.float32(1.5), np.float64(0.1), np.int64(-1 << 40), pair, None]
    for at, wrong, message in [
        (1, np.uint32(1), "a 16-bit integer as argument 3, not uint32"),
        (2, np.int32(1), "a 32-bit float as argument 4, not int32"),
        (3, out, "a 64-bit float as argument 5, not a pointer to output_0"),
        (4, 5, "5 has no width"),
        (6, np.ones(4), "not ndarray"),
    ]:
        with pytest.raises(TypeError, match=message):
            g.launch(1, 8, out, *given[:at], wrong, *given[at + 1 :])
    with pytest.raises(TypeError, match="takes 8 arguments, not 1"):
        g.launch(1, 8, out)
    g.launch(1, 8, out, *given)
    g.expect(out, [-3, 65535, 1.5, 0.1, -(1 << 40), 0.25, -6, 1], atol=0, rtol=0)

@case(source="./probe.cu", entry="poke", at=[-1, 0, 4, 1000])
@case(source="./probe.cu", entry="poke", at=0, shared=228 << 10)
def poke(g, at, shared=0):
    out = g.output(1)
    g.launch(1, 1, out, g.random(4, name="other"), np.int32(at), shared=shared)
    g.expect(out, [1])
"""


def test_arguments_arrive_exactly_and_faults_are_caught(kernels, stand_in):
    work = kernels(PROBES)
    shutil.copy(STAND_IN / "probe.cu", work.cases)
    results = work.verify(cases=["mine"], env=stand_in, status=1).json["results"]
    assert [(result["patched"], result["patched_detail"].partition(":")[0]) for result in results] == [
        ("pass", ""),
        ("wrong", "it wrote outside its buffers, just before other"),
        ("wrong", "it wrote over its input other"),
        ("wrong", "it wrote outside its buffers, just after other"),
        ("crash", "cudaErrorLaunchFailure"),
        ("not run", "it needs 233,472 bytes of shared memory, and this GPU leaves it 232,448"),
    ]


def test_arguments_arrive_exactly_on_the_emulator_which_needs_no_guards(kernels):
    work = kernels(PROBES)
    shutil.copy(STAND_IN / "probe.cu", work.cases)
    results = work.verify("--device", "emulated", cases=["mine"], status=1).json["results"]
    assert [(result["patched"], result["patched_detail"].partition(": ")[0]) for result in results] == [
        ("pass", ""),
        ("wrong", "out-of-bounds at ./probe.cu:16"),
        ("wrong", "it wrote over its input other"),
        ("wrong", "out-of-bounds at ./probe.cu:16"),
        ("crash", "cudaErrorLaunchFailure"),
        ("not run", "it needs 233,472 bytes of shared memory, and this GPU leaves it 232,448"),
    ]
