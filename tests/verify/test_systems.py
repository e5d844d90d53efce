"""Other systems and drivers, as far as this one can stand in for them."""

import os
import sys
from dataclasses import replace
from types import SimpleNamespace

import pytest
from support import Workspace, run, write_files

from patchkit.core.errors import CannotRun, Place
from patchkit.core.files import File
from patchkit.difftest.cases import Case, CaseOptions
from patchkit.difftest.driver.backend_ops import OPS_SOURCE, ops_case
from patchkit.difftest.processes import search_variable
from patchkit.difftest.running.runner import Runner
from patchkit.difftest.targets.built_in import built_in
from patchkit.difftest.targets.cpu import cpu
from patchkit.difftest.targets.cuda import backend as cuda
from patchkit.difftest.targets.cuda import device
from patchkit.difftest.targets.openvino import openvino
from patchkit.difftest.trees import Build, Sources, Variant


def case(**options):
    return Case("c", {}, CaseOptions(**options), Place("c.py"), 0)


def skip_reason(item, target):
    return target.skip_reason(item, Variant("stock", Sources({OPS_SOURCE: File(b"")}), {}))


def test_what_needs_linuxs_loader_is_not_run_on_macos(monkeypatch):
    needy = case(preload="a.cpp"), case(env={"LD_BIND_NOW": "1"}), ops_case("ADD")
    monkeypatch.setattr(sys, "platform", "linux")
    assert not any(skip_reason(item, cpu()) for item in needy)
    monkeypatch.setattr(sys, "platform", "darwin")
    assert all("macOS lacks" in skip_reason(item, cpu()) for item in needy)
    assert not skip_reason(case(), cpu()) and not skip_reason(ops_case("ADD"), openvino())
    assert search_variable() == "DYLD_LIBRARY_PATH"


@pytest.mark.slow
def test_backends_that_macos_has_on_by_default_stay_off(tmp_path):
    script = """
        option(GGML_METAL "" ON)
        option(GGML_BLAS "" ON)
        if(GGML_METAL OR GGML_BLAS)
            message(FATAL_ERROR "it is on")
        endif()
        add_library(ggml ggml.c)
    """
    tree = {"CMakeLists.txt": script, "ggml.c": "int one;\n", "src/ggml-cpu/CMakeLists.txt": ""}
    tree |= {f"include/ggml{name}.h": "int ggml_one(void);\n" for name in ("", "-alloc", "-backend")}
    env = {"PATCHKIT_CACHE": str(tmp_path / "cache")}
    assert (
        "1 file compiled" in Workspace(tmp_path, tree)("verify", "--backend=cpu", "--build-only", env=env).out
    )


@pytest.mark.slow
def test_cases_run_without_the_module_resource(pinned, tmp_path):
    write_files(tmp_path, {"site/sitecustomize.py": "import sys\nsys.modules['resource'] = None\n"})
    work, env = pinned("whisper.cpp"), {"PYTHONPATH": str(tmp_path / "site")}
    done = run("verify", "--case", "softmax_whisper", "--json", cwd=work.root, env=env)
    assert {result["patched"] for result in done.json["results"]} == {"pass"}


def test_a_system_without_fork_is_exit_3(work, monkeypatch):
    monkeypatch.delattr(os, "fork")
    assert "needs a POSIX system" in work("verify", status=3).err


@pytest.fixture
def driver(monkeypatch):
    def install(version, cupys):
        def properties(index):
            if version // 1000 < cupys // 1000:
                raise RuntimeError("cudaErrorInsufficientDriver: CUDA driver version is insufficient")
            return {"name": b"a stand-in", "major": 9, "minor": 0, "totalGlobalMem": 80 << 30}

        runtime = SimpleNamespace(
            getDeviceProperties=properties, driverGetVersion=lambda: version, runtimeGetVersion=lambda: cupys
        )
        monkeypatch.setitem(sys.modules, "cupy", SimpleNamespace(cuda=SimpleNamespace(runtime=runtime)))
        device.find_device.cache_clear()

    monkeypatch.setattr(cuda, "find_toolkit", lambda: SimpleNamespace(major=13))
    yield install
    device.find_device.cache_clear()


@pytest.mark.parametrize("cupys", [12080, 13000])
def test_an_old_driver_is_named_as_the_cause(driver, cupys):
    driver(12040, cupys)
    assert cuda.cuda().cannot_run().message == (
        "CUDA 13 needs NVIDIA driver 580 or later, and this machine's goes up to CUDA 12.4"
    )
    driver(13000, cupys)
    assert cuda.cuda().cannot_run() is None


def test_no_driver_is_no_device(driver):
    driver(0, 13000)
    with pytest.raises(CannotRun, match="no CUDA device"):
        device.find_device()


@pytest.mark.parametrize(("name", "is_set"), [("cuda", True), ("cupy", True), ("wgsl", True), ("cpu", False)])
def test_gpu_jobs_is_for_the_gpu_and_a_timing_still_runs_alone(tmp_path, name, is_set):
    backend, asked = next(it for it in built_in((), {}) if it.name == name), []

    def launcher(target, jobs, at_once, prefix):
        asked.append(at_once)
        raise CannotRun("that is enough")

    backend = replace(backend, launcher=launcher)
    for bench in (False, True):
        with pytest.raises(CannotRun, match="enough"):
            Runner(tmp_path, gpu_jobs=61).launch(backend, [(case(), Build(tmp_path))], "running", bench=bench)
    assert asked == [61 if is_set else backend.device.jobs(), 1]
