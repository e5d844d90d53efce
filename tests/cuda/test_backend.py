"""The cuda backend with the real nvcc and ggml's real host code. No kernel runs: the device is a stand-in."""

import os
import shutil
import subprocess
from pathlib import Path
from uuid import uuid4

import pytest
from doc_examples import run_examples
from support import ROOT, edit, run, write_files

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("toolkit")]

STAND_INS = Path(__file__).with_name("stand_ins")
SOFTMAX = "ggml/src/ggml-cuda/softmax.cu"
LINE = "    const float inv_sum = 1.0f / tmp;\n"
CASES = """
from patchkit.verify import case

@case(heads=[2, 65536])
def launches(g, heads):
    g.run(g.soft_max(g.random((8, 1, heads))))
    g.check(True, "it looks at no value")

@case(sanitize=True)
def watched(g):
    launches(g, 2)

@case
def computes(g):
    g.expect(g.soft_max(g.random(1)), [1])
"""
# It finds a race in the first job that it is given, which is stock's, whenever that comes again.
SANITIZER = """\
#!/bin/sh
while [ "${1#--}" != "$1" ]; do [ "$1" = --tool ] && tool=$2; shift 2; done
echo "========= COMPUTE-SANITIZER"
"$@"
[ -e "$0.first" ] || [ "$(basename "$4")" != 0 ] || cp "$4/job" "$0.first"
if [ $tool = racecheck ] && cmp -s "$4/job" "$0.first"; then
    echo "========= Error: Race reported between Write access at soft_max_f32"
    echo "========= RACECHECK SUMMARY: 1 hazard displayed (1 error, 0 warnings)"
else
    echo "========= ERROR SUMMARY: 0 errors"
fi
"""


@pytest.fixture
def on_stand_in(whisper, toolkit, tmp_path):
    if not toolkit.from_wheels:
        pytest.skip("the stand-in runtime is written for the toolkit that `make cuda` installs")
    runtime = tmp_path / "runtime.so"
    source = STAND_INS / "idle_runtime.cpp"
    subprocess.run(
        ["c++", "-shared", "-fPIC", f"-I{toolkit.root}/include", source, "-o", runtime], check=True
    )
    write_files(whisper.registry, {"kernels/idle.py": CASES})
    write_files(tmp_path, {"bin/compute-sanitizer": SANITIZER})
    (tmp_path / "bin/compute-sanitizer").chmod(0o755)
    env = {
        "LD_PRELOAD": str(runtime),
        "PYTHONPATH": str(STAND_INS),
        "PATH": f"{tmp_path}/bin:{os.environ['PATH']}",
    }
    return lambda *args, **options: run(
        "verify", "--backend", "cuda", *args, cwd=whisper.root, env=env, **options
    )


def test_from_a_patch_to_verdicts_through_ggmls_own_dispatch(whisper, on_stand_in):
    for name in "grid-limit", "reduce-race":
        shutil.copy(ROOT / f"patches/whisper.cpp/cuda-softmax-{name}.toml", whisper.registry)
    report = on_stand_in("--case", "idle", "--json", status=1).json
    results = {result["case"]: result for result in report["results"]}
    assert {case: (result["stock"], result["patched"]) for case, result in results.items()} == {
        "launches[heads=2]": ("pass", "pass"),
        "launches[heads=65536]": ("crash", "pass"),
        "watched": ("wrong", "pass"),
        "computes": ("wrong", "wrong"),  # a kernel that did nothing does not pass
    }
    assert "Race reported" in results["watched"]["stock_detail"]
    assert results["computes"]["device"] == "a stand-in that runs no kernel"
    assert on_stand_in("--case", "launches", "--json").json["files"]["compiled"] == 0


def test_an_edit_compiles_one_file_and_its_error_names_the_hunk(whisper):
    command = "verify", "--backend", "cuda", "--build-only"
    whisper.patch("change", edit(LINE, LINE.replace("tmp", "tnp"), SOFTMAX), cases=["softmax_whisper"])
    message = whisper(*command, status=1).err
    assert "change.toml:4: error: change's hunk in ggml/src/ggml-cuda/softmax.cu does not build" in message
    assert 'identifier "tnp" is undefined' in message
    whisper.patch("change", edit(LINE, f"{LINE}    // {uuid4()}\n", SOFTMAX), cases=["softmax_whisper"])
    assert "1 file compiled" in whisper(*command).out
    assert "0 files compiled" in whisper(*command).out


def test_a_function_that_nothing_defines_gets_no_stub(whisper):
    start = "void ggml_cuda_op_soft_max(ggml_backend_cuda_context & ctx, ggml_tensor * dst) {\n"
    whisper.patch("change", edit(start, f"void forgotten();\n{start}    forgotten();\n", SOFTMAX))
    message = whisper("verify", "--backend", "cuda", "--build-only", status=1).err
    assert "change's hunk in ggml/src/ggml-cuda/softmax.cu does not build" in message
    assert "undefined reference to `forgotten()'" in message


@pytest.mark.parametrize("page", ["docs/reference/cuda.md", "docs/reference/emulator.md"])
def test_the_page_of_the_manual(page):
    run_examples(page, ROOT)


def test_without_a_device_a_run_is_exit_3(whisper):
    done = run(
        *("verify", "--backend", "cuda", "--case", "sum"),
        cwd=whisper.root,
        env={"CUDA_VISIBLE_DEVICES": ""},
        status=3,
    )
    assert "--build-only" in done.err and "--device emulated" in done.err
