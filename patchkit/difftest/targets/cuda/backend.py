"""ggml's CUDA backend: a slice of it, for the present GPU, with upstream's flags."""

from __future__ import annotations

import re
from functools import partial

from patchkit.core.errors import CannotRun
from patchkit.difftest.building.workspace import CMakeSetup
from patchkit.difftest.driver.job import Job
from patchkit.difftest.processes import ProcessExit, last_lines
from patchkit.difftest.running.batches import run_batched
from patchkit.difftest.running.launching import in_processes
from patchkit.difftest.runs import CaseRun, RunOutcome
from patchkit.difftest.target import Device, Target
from patchkit.difftest.targets.cuda import device, sanitizer
from patchkit.difftest.targets.cuda.emulated import emulated_cuda, for_each_model, with_emulator_hint
from patchkit.difftest.targets.cuda.sanitizer import SANITIZER
from patchkit.difftest.targets.cuda.toolkit import cmake_options, find_toolkit
from patchkit.difftest.targets.ggml import GgmlBuilder
from patchkit.difftest.targets.sliced import check_stubs, sliced
from patchkit.difftest.tools import cores

# ggml aborts on these as it does on a kernel's fault, but they say nothing of the code under test.
_MACHINE_FAULT = re.compile(
    r"CUDA error: (out of memory|no kernel image|.*busy or unavailable|.*unsupported toolchain"
    r"|CUDA driver version|uncorrectable ECC|initialization error|unknown error|the resource allocation)"
)
_MEMORY_FOR_A_RUN = 4 << 30


def cuda() -> Target:
    builder = GgmlBuilder("cuda", lambda _: CMakeSetup(cmake_options(device.architectures())), sliced)
    gpu = Device(
        f"{__package__}.graph:CudaGraphSession",
        "CUDA0",
        find=partial(
            with_emulator_hint, device.find_device, lambda: device.need_driver(find_toolkit().major)
        ),
        jobs=lambda: max(1, min(cores(), 8, device.find_device().memory // _MEMORY_FOR_A_RUN)),
        is_gpu=True,
        copy_bandwidth=device.copy_bandwidth,
    )
    launcher = partial(in_processes, start=run_batched)
    return Target(
        "cuda",
        builder,
        gpu,
        launcher,
        [check_stubs, _check_machine],
        SANITIZER,
        for_each_model(emulated_cuda),
        is_sliced=True,
    )


def _check_machine(job: Job, run: CaseRun, ended: ProcessExit) -> CaseRun:
    is_explained = run.outcome is RunOutcome.NOT_RUN or sanitizer.first_finding(ended.log)
    if not is_explained and (fault := _MACHINE_FAULT.search(ended.log)):
        raise CannotRun(f"{job.case.id} could not use the GPU: {fault[0]}", detail=last_lines(ended.log))
    return run
