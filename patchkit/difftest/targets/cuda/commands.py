"""Any command on the emulator, and what that tells a test which has run `patchkit emulate`."""

from __future__ import annotations

import os
import subprocess
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from patchkit.core.errors import BadInput, CannotRun, Problem
from patchkit.difftest.building.context import BuildContext
from patchkit.difftest.runs import CaseRun, Cause, Fault, RunOutcome, SourceLine
from patchkit.difftest.targets.cuda.emulated import build_runtime, faults_in
from patchkit.difftest.targets.cuda.toolkit import find_runtime
from patchkit.emulator.devices import Device
from patchkit.emulator.report import (
    ALLOW_VARIABLE,
    OUTER_REPORT_VARIABLE,
    REPORT_FILE,
    UNCHECKED,
    UNDECIDED,
    Event,
    Report,
    add_event,
    add_gaps,
    read_report,
)
from patchkit.emulator.runtime import NVCC_FLAGS, marking

_HOW_TO_BUILD = (
    f"if the program was not built under `patchkit emulate`, give nvcc {' '.join(NVCC_FLAGS)} and an -arch "
    "that is no newer than the device, as in -arch=sm_75. -arch=native and -rdc=true do not work"
)
NOTHING_RAN = "no kernel ran on the emulator, so nothing was checked"
_NO_TIMING = "the emulator has no timing: the times that the program read are made up"
_HINTS = {UNDECIDED: "", UNCHECKED: "`patchkit emulate --allow-unchecked` accepts this"}


def run_emulated(
    command: Sequence[str], device: Device, context: BuildContext, stdout: int | None, allow_unchecked: bool
) -> tuple[int, Report]:
    build_runtime(context)
    with context.store.scratch() as folder:
        report = folder / REPORT_FILE
        try:
            env = find_runtime().command_environment(device, report, os.environ)
            env |= {ALLOW_VARIABLE: "1"} if allow_unchecked else {}
            with (
                report.open("ab") as file,
                subprocess.Popen(
                    command, env=env, stdout=stdout, preexec_fn=marking(file.fileno())
                ) as process,
            ):
                try:
                    status = process.wait()
                finally:
                    process.kill()
        except (FileNotFoundError, PermissionError) as error:
            raise BadInput(f"cannot start {command[0]}: {error.strerror}") from None
        if not status:
            add_event(report, "spawned", id=process.pid, name=command[0])
            add_gaps(report, env.get(ALLOW_VARIABLE) == "1")
        if outer := os.environ.get(OUTER_REPORT_VARIABLE):
            with open(outer, "ab") as file:
                file.write(report.read_bytes())
        return status, read_report(report)


def faults_below(report: Report, folder: Path) -> tuple[Fault, ...]:
    """Each is placed in the innermost file that is not CUDA's own, by its path from the folder."""
    return faults_in([*report.faults, *report.failures], lambda file: _own_path(file, folder))


def why_unfinished(report: Report, folder: Path) -> Problem | None:
    """What kept the emulator from running the command to its end."""
    if (lacking := report.lacking) and not (lacking.kind == UNCHECKED and report.has_program_outside):
        # A program that was built wrongly stops before it reaches a line of a kernel.
        hint = _HINTS.get(lacking.kind, "" if lacking.location else _HOW_TO_BUILD)
        return Problem(_lacks(lacking, folder), hint=hint, kind="lacking")
    if report.defect:
        return Problem(f"the emulator failed: {report.defect}", hint="this is a fault of patchkit's")
    if report.was_busy:
        return Problem("a program ended while the emulator was at work", hint="it may have run out of time")
    if report.has_program_outside:
        message = "a CUDA program was started without the emulator's environment, so it was stopped"
        hint = "have its launcher pass on LD_PRELOAD, LD_LIBRARY_PATH and PATCHKIT_EMULATOR_*"
        return Problem(message, hint=hint, kind="lacking")
    if report.skipped:
        names = ", ".join(dict.fromkeys(report.skipped))
        message = (
            f"a program asked about the device and gave it no work, so it may have skipped its tests: {names}"
        )
        return Problem(message, hint="it may need another --device, or more than one", kind="lacking")
    return None


def unchecked(report: Report, folder: Path) -> list[Problem]:
    """What a run with no fault has not shown."""
    idle = ", ".join(dict.fromkeys(it.name for it in report.programs.values() if "launched" not in it.deeds))
    messages = [_NO_TIMING] * report.has_invented_times
    messages += dict.fromkeys(_lacks(it, folder) for it in report.accepted)
    if idle and report.kernels:
        messages.append(f"a program launched no kernel, so none of its own was checked: {idle}")
    return [*map(Problem, messages)]


def check_emulated(run: CaseRun, report: Report | None, tree: Path) -> CaseRun:
    """To a test's shell, all that the emulator lacks looks like a failure of the code."""
    if not report:
        return run
    run = replace(run, is_emulated=True, faults=faults_below(report, tree))
    if run.faults:
        return replace(run, outcome=RunOutcome.WRONG, cause=None)
    if (problem := why_unfinished(report, tree)) and problem.kind != "lacking":
        raise CannotRun([problem])
    if problem:
        return CaseRun(RunOutcome.NOT_RUN, f"{problem.message}\n{problem.hint}".strip(), is_emulated=True)
    if report.kernels or run.cause is Cause.NO_TEST:
        return run
    return CaseRun(RunOutcome.NOT_RUN, f"{NOTHING_RAN}\n{run.detail}".strip(), is_emulated=True)


def _lacks(event: Event, folder: Path) -> str:
    lines = (SourceLine(path, line) for file, line in event.location if (path := _own_path(file, folder)))
    return f"the emulator lacks {event.message}" + next((f", at {line}" for line in lines), "")


def _own_path(file: str, folder: Path) -> str:
    path = (folder / file).resolve()
    if path.is_relative_to((find_runtime().toolkit.headers / "cuda.h").resolve().parent):
        return ""
    return str(path.relative_to(folder.resolve()) if path.is_relative_to(folder.resolve()) else path)
