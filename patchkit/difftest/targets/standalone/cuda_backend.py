"""CUDA kernels, compiled by NVRTC, and launched by CuPy or on the emulator."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from patchkit.core.errors import BadInput, CannotRun
from patchkit.core.files import Snapshot
from patchkit.difftest.cases import Case
from patchkit.difftest.running.launching import in_processes
from patchkit.difftest.runs import RunOutcome
from patchkit.difftest.target import Device, Target
from patchkit.difftest.targets.cuda.device import Gpu, copy_bandwidth, find_device
from patchkit.difftest.targets.cuda.emulated import (
    build_runtime,
    check_report,
    emulated_device,
    find_model,
    for_each_model,
    with_emulator_hint,
)
from patchkit.difftest.targets.cuda.sanitizer import SANITIZER
from patchkit.difftest.targets.cuda.toolkit import find_toolkit
from patchkit.difftest.targets.standalone.backend import KernelBuilder
from patchkit.difftest.targets.standalone.includes import laid_out
from patchkit.difftest.targets.standalone.kernel import Compiled, Kernel, Unusable
from patchkit.difftest.targets.standalone.nvrtc import compile_kernel, find_nvrtc
from patchkit.difftest.tools import BuildFailed
from patchkit.emulator import fatbin

_WITHOUT_A_DEVICE = 90
_ARCHITECTURE = re.compile(r"sm_(\d+)(a?)")  # "a" is for that one GPU alone, and no later one
# How ptxas and libcu++ say that an instruction is newer than the GPU.
_NEEDS = re.compile(r"(?:requires \.target sm_|not_supported_before_SM_)(\d+)")


class Chip(NamedTuple):
    architecture: int
    description: str


def cupy(cases: Sequence[Case], tree: Snapshot) -> Target:
    def emulated(architecture: str) -> Target:
        model = find_model(architecture)
        chip = Chip(model.architecture, model.name)
        compile = partial(_compile, chip, is_emulated=True)
        builder = KernelBuilder(
            "cupy", cases, tree, compile, lambda: (find_nvrtc(), chip, find_toolkit()), build_runtime
        )
        device = emulated_device(model, f"{__package__}.emulated_session:EmulatedCudaSession")
        return Target(
            "cupy",
            builder,
            replace(device, skip_reason=_skip_reason),
            in_processes,
            [partial(check_report, model)],
        )

    builder = KernelBuilder(
        "cupy", cases, tree, lambda *job: _compile(_gpu(), *job), lambda: (find_nvrtc(), _gpu())
    )
    gpu = Device(
        f"{__package__}.cupy_session:CupySession",
        find=_need_gpu,
        skip_reason=_skip_reason,
        jobs=lambda: 1,  # a case may take most of the GPU's memory
        is_gpu=True,
        copy_bandwidth=copy_bandwidth,
    )
    return Target(
        "cupy",
        builder,
        gpu,
        in_processes,
        (),
        SANITIZER,
        for_each_model(emulated),
        compiles_without_device=True,
    )


def _need_gpu() -> None:
    with_emulator_hint(find_device)
    if not _gpu():
        raise CannotRun(f"this NVRTC does not compile for {_describe(find_device())}")


def _skip_reason(case: Case) -> str:
    if case.options.device and not _ARCHITECTURE.fullmatch(case.options.device):
        hint = 'name the oldest that will do, as in device="sm_80", or the only one, as in device="sm_90a"'
        raise BadInput(f"{case.options.device!r} is no CUDA architecture", case.place, hint)
    return ""  # a kernel that is too new for the GPU is still compiled


def _compile(
    device: Chip | None, kernel: Kernel, folder: Path, is_emulated: bool = False
) -> Compiled | Unusable:
    present = device.architecture if device else _WITHOUT_A_DEVICE
    asked = _ARCHITECTURE.fullmatch(kernel.device)
    least, suffix = (int(asked[1]), asked[2]) if asked else (0, "")
    level = least if suffix else max(least, present)
    path = folder / laid_out(kernel.source)
    flags = [*kernel.flags, *(f"-I{folder / laid_out(item)}" for item in kernel.include)]
    while True:
        if level not in find_nvrtc().architectures:
            raise CannotRun(f"{path.name} needs sm_{level}, for which this NVRTC does not compile")
        try:
            compiled, ptx = compile_kernel(path, kernel.entry, f"sm_{level}{suffix}", flags)
            break
        except BuildFailed as failure:
            needed = max(map(int, _NEEDS.findall(failure.output)), default=0)
            if needed <= level or suffix:
                raise
            level = needed
    if device and level != present:
        reason = f"compiled, not run: it needs sm_{level}{suffix}, and this is {device.description}"
        return Unusable(RunOutcome.NOT_RUN, reason)
    # The emulator runs the PTX, and the cubin's count of registers limits a launch.
    return (
        replace(compiled, code=fatbin.pack(level, ptx.encode(), compiled.code)) if is_emulated else compiled
    )


def _gpu() -> Chip | None:
    try:
        device = find_device()
    except CannotRun:
        return None
    architecture = int(device.capability)
    return Chip(architecture, _describe(device)) if architecture in find_nvrtc().architectures else None


def _describe(device: Gpu) -> str:
    return f"{device.name} (sm_{device.capability})"
