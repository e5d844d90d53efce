"""Choosing a toolkit and an architecture, among stand-ins."""

import sys
from types import SimpleNamespace

import pytest
from support import write_files

from patchkit.core.errors import CannotRun
from patchkit.difftest.targets.cuda import device
from patchkit.difftest.targets.cuda.toolkit import find_toolkit
from patchkit.emulator import toolkit

# Like the real one, it takes the folder that it was called in for its own.
NVCC = """\
#!/bin/sh
case $1 in
--dryrun) echo "#\\$ _HERE_=${0%/*}" >&2 ;;
--version) echo "Cuda compilation tools, release 13.0, V13.0.88" ;;
*) test -e "${0%/*}/../include/cublas_v2.h" ;;
esac
"""
COMPILER = {"bin/nvcc": NVCC}
CUBLAS = {"include/cublas_v2.h": "", "lib/libcublas.so.13": ""}


@pytest.fixture
def find(tmp_path, monkeypatch):
    def among(system, wheels, major=13):
        write_files(tmp_path / "system", system)
        write_files(tmp_path / f"site/nvidia/cu{major}", wheels)
        for path in tmp_path.rglob("nvcc"):
            path.chmod(0o755)
        with monkeypatch.context() as patch:
            for name in ("CUDACXX", *toolkit._ROOT_VARIABLES):
                patch.delenv(name, raising=False)
            patch.setenv("PATH", str(tmp_path / "system/bin"))
            patch.setattr(toolkit, "_USUAL_ROOT", str(tmp_path / "nowhere"))
            patch.setattr(sys, "path", [str(tmp_path / "site")])
            return find_toolkit.__wrapped__()

    return among


def test_a_whole_toolkit_is_used_as_it_is(find, tmp_path):
    found = find(COMPILER | CUBLAS, COMPILER | CUBLAS)
    assert found.root == tmp_path / "system"
    assert not found.from_wheels


@pytest.mark.parametrize(
    ("system", "wheels", "compiler"),
    [({}, COMPILER | CUBLAS, "site"), (COMPILER, COMPILER | CUBLAS, "site"), (COMPILER, CUBLAS, "system")],
)
def test_wheels_make_up_for_what_the_machine_lacks(find, tmp_path, system, wheels, compiler):
    found = find(system, wheels)
    assert found.nvcc.resolve().is_relative_to(tmp_path / compiler)
    assert (found.root / "lib64/libcublas.so").resolve() == tmp_path / "site/nvidia/cu13/lib/libcublas.so.13"
    assert found.from_wheels
    assert find(system, wheels) == found


@pytest.mark.parametrize(("system", "message"), [({}, "no CUDA toolkit"), (COMPILER, "has no cuBLAS")])
def test_a_missing_part_is_named_and_another_major_version_is_no_help(find, system, message):
    with pytest.raises(CannotRun, match=message) as raised:
        find(system, CUBLAS, major=14)
    assert "ggml-patchkit[cuda]" in raised.value.problems[0].hint


def test_the_architecture_is_the_present_gpus_unless_one_is_named(monkeypatch):
    def with_cupy(properties):
        runtime = SimpleNamespace(getDeviceProperties=properties)
        monkeypatch.setitem(sys.modules, "cupy", SimpleNamespace(cuda=SimpleNamespace(runtime=runtime)))
        return device.architectures()

    def no_driver(index):
        raise RuntimeError("cudaErrorInsufficientDriver")

    monkeypatch.setattr(device, "find_device", device.find_device.__wrapped__)
    monkeypatch.delenv("CUDAARCHS", raising=False)
    assert with_cupy(lambda index: {"name": b"x", "major": 12, "minor": 0, "totalGlobalMem": 1}) == "120-real"
    assert with_cupy(no_driver) == "90-real"
    monkeypatch.setenv("CUDAARCHS", "75;86")
    assert with_cupy(no_driver) == "75;86"
