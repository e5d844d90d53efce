"""Backends that upstream.toml declares, on ggml's BLAS backend."""

import os
import shutil

import pytest
from support import ROOT, Workspace, edit

BLAS = """
[backend.blas]
folder = "ggml/src/ggml-blas"
cmake = { GGML_BLAS = "ON", GGML_BLAS_VENDOR = "OpenBLAS" }
device = "BLAS"
"""
PATCH = "blas-out-prod-stride"


def declare(work, old="", new=""):
    path = work.registry / "upstream.toml"
    path.write_text(path.read_text().partition("\n[backend.")[0] + BLAS.replace(old, new))


@pytest.fixture
def project(pinned):
    work = pinned("whisper.cpp")
    shutil.copy(ROOT / f"patches/whisper.cpp/{PATCH}.toml", work.registry)
    shutil.copy(ROOT / "kernels/out_prod.py", work.registry / "kernels")
    return work


@pytest.mark.slow
def test_a_real_fault_is_fixed(project):
    if os.system("pkg-config --exists openblas"):
        pytest.skip("it needs OpenBLAS: install Debian's libopenblas-dev and pkg-config")
    assert "add [backend.blas] to upstream.toml" in project("verify", status=1).out.splitlines()[-1]
    declare(project)
    done = project("verify", "--each", "--hunks", "--strict", "--json").json
    assert [(it["backend"], it["verdict"]) for it in done["results"]] == [
        ("blas", verdict) for verdict in ("kept", "kept", "fixed")
    ]
    assert done["hunks"][0]["needed"] and "**fixed**" in project("report").out
    declare(project, '"BLAS"', '"BLAS0"')
    assert "**stale**, because upstream.toml changed" in project("report").out
    assert "no BLAS0 device here, only BLAS" in project("verify", status=3).out.splitlines()[-1]


@pytest.mark.slow
def test_a_machine_without_the_toolkit_passes_it_over(project):
    declare(project, "OpenBLAS", "IBMESSL")
    project.patch(
        "words", edit("# whisper.cpp\n", "# ours\n", "README.md"), test="grep -qx '# ours' README.md"
    )
    done = project("verify")
    assert "BLAS not found" in done.err
    assert done.out.splitlines()[-1] == (
        "1 of 2 patches was tested; 1 was not: upstream itself does not build for blas here: "
        "could not configure (install its toolkit, or correct `cmake` under [backend.blas])."
    )
    assert "install its toolkit" in project("verify", "--backend", "blas", status=3).err


@pytest.mark.parametrize(
    ("path", "backends"),
    [
        ("src/ggml-hip/CMakeLists.txt", ["hip"]),
        ("src/ggml-cuda/add.cu", ["cuda", "hip"]),
        ("include/ggml-cuda.h", ["cuda", "hip"]),
        ("src/ggml-cpu/ops.c", ["cpu"]),
    ],
)
def test_which_files_touch_it(tmp_path, path, backends):
    files = ["include/ggml.h", "src/ggml-hip/CMakeLists.txt", "src/ggml-cuda/add.cu", path]
    table = '[backend.hip]\nfolder = ["ggml/src/ggml-hip", "ggml/src/ggml-cuda"]\ndevice = "ROCm0"\n'
    work = Workspace(tmp_path, {f"ggml/{name}": "old\n" for name in files})
    work.configure(f'[source]\npath = "../../upstream"\n{table}')
    work.patch("fix", edit("old", "new", f"ggml/{path}"), ops=["ADD"])
    results = work("verify", "--json", env={"CXX": "no-such"}, status=3).json["results"]
    assert [result["backend"] for result in results] == backends


def test_a_folder_that_is_not_there(tmp_path):
    work = Workspace(tmp_path, {"ggml/include/ggml.h": "", "ggml/src/ggml-blas/CMakeLists.txt": ""})
    declare(work, "ggml/src", "src")
    said = work("verify", "--backend", "blas", status=3).err
    assert "upstream.toml:7: error: the tree has no folder src/ggml-blas" in said
    assert "did you mean 'ggml/src/ggml-blas'?" in said
