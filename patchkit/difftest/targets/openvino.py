"""ggml's OpenVINO backend, built against the `openvino` wheel."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from dataclasses import replace
from functools import cache, partial
from importlib.util import find_spec
from pathlib import Path

from patchkit.core.errors import CannotRun
from patchkit.difftest import tools
from patchkit.difftest.building.cmake_targets import Unit
from patchkit.difftest.building.compiler import Compiler, identity
from patchkit.difftest.building.workspace import CMakeSetup
from patchkit.difftest.cases import Case
from patchkit.difftest.driver.job import Job
from patchkit.difftest.processes import ProcessExit
from patchkit.difftest.running.launching import in_processes
from patchkit.difftest.runs import CaseRun, RunOutcome
from patchkit.difftest.target import Device, Target
from patchkit.difftest.targets.cpu import host_copy_bandwidth
from patchkit.difftest.targets.ggml import GRAPH_SESSION, Assembly, GgmlBuilder, whole
from patchkit.difftest.trees import Sources

_DEVICE = "GGML_OPENVINO_DEVICE"
_NO_OPENCL = Path(__file__).with_name("no_opencl")
# Nearly every file includes these, and spends most of its time on them.
_COMMON_HEADERS = ("core/node.hpp", "frontend/node_context.hpp", "op/constant.hpp", "runtime/core.hpp")


def openvino() -> Target:
    device = Device(
        GRAPH_SESSION,
        "OPENVINO0",
        environment=lambda case: {_DEVICE: case.options.device} if case.options.device else {},
        skip_reason=_skip_reason,
        is_precise=os.environ.get(_DEVICE, "CPU") == "CPU",
        copy_bandwidth=lambda: host_copy_bandwidth() if os.environ.get(_DEVICE, "CPU") == "CPU" else None,
    )
    builder = GgmlBuilder("openvino", _setup, lambda it: whole(it, partial(_link, it)))
    return Target("openvino", builder, device, in_processes, [check_device])


def _skip_reason(case: Case) -> str:
    if case.options.device.startswith("GPU") and not _has_opencl():
        return "it needs an Intel GPU, and OpenCL's headers and loader to build with"
    return ""


def _cmake_folder() -> Path | None:
    if folder := os.environ.get("OpenVINO_DIR"):  # noqa: SIM112 (OpenVINO's setupvars.sh spells it so)
        return Path(folder).resolve()
    wheel = find_spec("openvino")
    return Path(wheel.origin).with_name("cmake") if wheel and wheel.origin else None


@cache
def _has_opencl() -> bool:
    probe = "#include <CL/cl2.hpp>\n"
    try:
        tools.run([*tools.compiler(), "-xc++", "-M", "-"], "find OpenCL", stdin=probe)
    except tools.BuildFailed:
        return False
    return os.path.isabs(tools.run([*tools.compiler(), "-print-file-name=libOpenCL.so"], "find OpenCL"))


def _setup(sources: Sources) -> CMakeSetup:
    folder, files, cmake = _cmake_folder(), {}, ""
    if not folder:
        raise CannotRun("OpenVINO is not installed", hint=tools.install_hint("openvino"))
    options = {"GGML_OPENVINO": "ON", "OpenVINO_DIR": str(folder)}
    if (folder / "TBBConfig.cmake").exists():
        # Older ggml looks for TBB where OpenVINO's archive has it, which the wheel does not.
        files["openvino/cmake/OpenVINOConfig.cmake"] = f"include([=[{folder}/OpenVINOConfig.cmake]=])\n"
        files["openvino/3rdparty/tbb/lib/cmake/TBB/TBBConfig.cmake"] = (
            f"include([=[{folder}/TBBConfig.cmake]=])\n"
        )
        cmake += "set(OpenVINO_DIR ${CMAKE_SOURCE_DIR}/openvino/cmake)\n"
    if not _has_opencl():
        for path in sorted(_NO_OPENCL.rglob("*.*")):
            files[f"no_opencl/{path.relative_to(_NO_OPENCL)}"] = path.read_text(encoding="utf-8")
        cmake += "list(PREPEND CMAKE_MODULE_PATH ${CMAKE_SOURCE_DIR}/no_opencl)\n"
    return CMakeSetup(options, files=files, cmake=cmake)


def _link(assembly: Assembly, linked: Mapping[str, Path]) -> Path:
    compiler, edited = assembly.compiler, assembly.variant.sources.edited
    # The backend only translates graphs and OpenVINO computes, so only a timing needs it optimised.
    units = [unit if assembly.request.bench else unit.with_flags("-O0") for unit in assembly.own.units]
    units = _with_precompiled_headers(units, compiler)
    joinable = [it for it in units if "/openvino/op/" in it.source and it.path not in edited]
    joinable = [it for it in joinable if it.command == units[0].command]
    alone = [unit for unit in units if unit not in joinable]
    joined = compiler.generate("ops.cpp", "".join(f'#include "../../{unit.source}"\n' for unit in joinable))
    try:
        objects = compiler.paths([replace(units[0], source=joined), *alone])
    except tools.BuildFailed as failure:
        if "redefinition" not in failure.output and "ambiguous" not in failure.output:
            raise
        objects = compiler.paths(units)  # two files have private names that clash when joined
    return compiler.link(assembly.own, objects, linked)


def check_device(job: Job, run: CaseRun, ended: ProcessExit) -> CaseRun:
    options = job.case.options
    wanted = options.env.get(_DEVICE) or options.device or os.environ.get(_DEVICE) or "CPU"
    used = re.search(r"OpenVINO: using device (\S+)", ended.log)
    if "fallback to CPU" in ended.log or (used and used[1] != wanted):
        return CaseRun(RunOutcome.NOT_RUN, f"OpenVINO has no {wanted} device here, and fell back to the CPU")
    return replace(run, device=f"OpenVINO {wanted}{f' on {_processor()}' if wanted == 'CPU' else ''}")


def _with_precompiled_headers(units: list[Unit], compiler: Compiler) -> list[Unit]:
    if "Free Software Foundation" not in identity(tuple(tools.compiler())):
        return units  # Clang ties a precompiled header to file times, which a store by content does not keep
    text = "".join(f"#include <openvino/{name}>\n" for name in _COMMON_HEADERS)
    header = replace(units[0], source=compiler.generate("openvino.h", text)).with_flags("-xc++-header")
    stored = compiler.compile([header])[header].path
    # The compiler does not list what a precompiled header read, so its digest goes into the command.
    included = compiler.generate("openvino.h", f"// {stored.name}\n{text}")
    compiler.context.store.place(stored, compiler.folder / f"{included}.gch")
    return [unit.with_flags("-include", included) for unit in units]


def _processor() -> str:
    info = Path("/proc/cpuinfo")
    found = re.search(r"^model name\s*: (.*)", info.read_text(), re.MULTILINE) if info.exists() else None
    return found[1] if found else os.uname().machine
