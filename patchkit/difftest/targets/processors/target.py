"""A processor as a target: a cross compiler, and QEMU's user mode."""

from __future__ import annotations

import platform
import shlex
from dataclasses import replace
from functools import cache, partial

from patchkit.core.errors import CannotRun
from patchkit.difftest.building import gcov
from patchkit.difftest.building.workspace import CMakeSetup
from patchkit.difftest.cases import Case
from patchkit.difftest.driver.job import Job
from patchkit.difftest.processes import ProcessExit
from patchkit.difftest.running.launching import in_processes
from patchkit.difftest.runs import CaseRun
from patchkit.difftest.target import Checker, Device, Target
from patchkit.difftest.targets.ggml import whole
from patchkit.difftest.targets.processors.instructions import with_own_instructions
from patchkit.difftest.targets.processors.table import Processor, find_compilers, find_qemu, this_machine
from patchkit.difftest.targets.remote.builder import (
    REMOTE_SESSION,
    RemoteBuilder,
    check_answer,
    remote_setup,
    skip_reason,
)
from patchkit.difftest.targets.remote.launcher import LAUNCHER, NEWEST, Launcher


@cache
def emulated_processor(processor: Processor) -> Target:
    device = Device(
        REMOTE_SESSION,
        "CPU",
        find=partial(find_qemu, processor),
        environment=partial(_environment, processor),
        skip_reason=skip_reason,
        is_precise=True,
        emulator="QEMU",
        architecture=processor.name,
        gcov=lambda: gcov.of_compiler(tuple(find_compilers(processor.family)[1])),
    )
    assemble = partial(with_own_instructions, processor) if processor.assembler else whole
    builder = RemoteBuilder("cpu", lambda _: _setup(processor), assemble, label=processor.name)
    checkers: list[Checker] = [check_answer, partial(_check, processor)]
    return Target(
        "cpu", builder, device, in_processes, checkers, is_default=True, compiles_without_device=True
    )


def _setup(processor: Processor) -> CMakeSetup:
    family, (c, cxx) = processor.family, find_compilers(processor.family)
    options = {
        "CMAKE_SYSTEM_NAME": "Linux",
        "CMAKE_SYSTEM_PROCESSOR": family.name,
        "CMAKE_C_COMPILER": ";".join(c),
        "CMAKE_CXX_COMPILER": ";".join(cxx),
        "CMAKE_C_FLAGS": family.flags,
        "CMAKE_CXX_FLAGS": family.flags,
        "CMAKE_EXE_LINKER_FLAGS": "-static",  # then QEMU needs none of that system's libraries
    }
    options |= {"GGML_CPU": "ON", "GGML_NATIVE": "OFF", **processor.options}
    return remote_setup(options, "set(CMAKE_FIND_LIBRARY_SUFFIXES .a)\n")


def _environment(processor: Processor, case: Case) -> dict[str, str]:
    qemu = find_qemu(processor)
    newest = qemu and [qemu[0], "-cpu", processor.family.newest]
    if qemu and this_machine() and processor.family.name == platform.machine():  # QEMU has no AVX-512
        newest = ["env"]
    return {LAUNCHER: Launcher(qemu).text, NEWEST: shlex.join(newest), "OMP_WAIT_POLICY": "passive"}


def _check(processor: Processor, job: Job, run: CaseRun, ended: ProcessExit) -> CaseRun:
    if ended.timed_out:
        hint = "the code may loop for ever; if the case is only large, raise @case(timeout=...)"
        raise CannotRun(f"{job.case.id} ran out of time on {processor.name}", job.case.place, hint)
    return replace(run, device=f"emulated {processor.name}")
