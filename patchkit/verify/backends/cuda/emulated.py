"""Backends on the emulator. ggml's has the same sources and nvcc, and is linked to the emulator's runtime."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from patchkit.core.errors import BadInput, CannotRun, Problem
from patchkit.emulator.devices import DEFAULT, DEVICES
from patchkit.emulator.errors import CompilerFailed
from patchkit.emulator.lines import executable_lines
from patchkit.emulator.report import COVERAGE_VARIABLE, REPORT_FILE, Event, Location, read_report
from patchkit.verify.backends.base import Backend, BuildRequest, first_problem
from patchkit.verify.backends.cuda.toolkit import REPLACED, find_runtime, find_toolkit
from patchkit.verify.backends.ggml import GgmlLibrary
from patchkit.verify.backends.sliced import SlicedBackend
from patchkit.verify.backends.standalone.includes import path_on_disk
from patchkit.verify.building.cmake_targets import CMakeTarget
from patchkit.verify.building.compiler import Compiler
from patchkit.verify.building.context import BuildContext, silent
from patchkit.verify.building.tools import cores
from patchkit.verify.building.variants import Sources, Variant
from patchkit.verify.building.workspace import CMakeSetup, path_in_tree
from patchkit.verify.cases.declaration import Case
from patchkit.verify.results import CaseRun, Fault, RunOutcome, SourceLine
from patchkit.verify.running.processes import ProcessExit, last_lines

if TYPE_CHECKING:
    from patchkit.verify.driver.session import Session

_OF_NVIDIA = re.compile(rf"(.*/lib|-l)({'|'.join(REPLACED)}|cudadevrt)(_static)?(\.a|\.so[.\d]*)?")
# The kernels must stay readable, and ggml must need no library but those that the emulator replaces.
_OPTIONS = {"GGML_CUDA_COMPRESSION_MODE": "none", "GGML_CUDA_NO_VMM": "ON", "GGML_CUDA_NCCL": "OFF"}
_FLAGS = 'add_compile_options("$<$<COMPILE_LANGUAGE:CUDA>:-lineinfo;--no-compress>")\n'


def with_emulator_hint(problem: Problem) -> Problem:
    return replace(problem, hint=f"--device emulated runs it with no GPU; {problem.hint}")


class Emulated(Backend):
    """What every backend on the emulator does. It comes first among a backend's bases."""

    is_emulated = True
    slowdown = 10

    def __init__(self, architecture: str = "") -> None:
        super().__init__()
        if architecture and architecture not in DEVICES:
            raise BadInput(f"the emulator has no {architecture!r}", hint=f"choose from {', '.join(DEVICES)}")
        self._device = DEVICES[architecture or DEFAULT]

    def cannot_build(self, sources: Sources) -> Problem | None:
        return super().cannot_build(sources) or first_problem(find_toolkit)

    def build_runtime(self, context: BuildContext) -> Path:
        runtime = find_runtime()
        try:
            progress = silent if runtime.library.exists() else context.progress
            with progress(f"{self.name}: compiling the emulator", 1) as advance:
                runtime.build(context.jobs)
                advance(1)
        except CompilerFailed as failure:
            raise CannotRun(
                "the emulator does not compile here", detail=last_lines(str(failure), 20)
            ) from None
        return runtime.library

    def environment(self, case: Case) -> Mapping[str, str]:
        return find_runtime().environment(self._device, cores())

    def coverage_environment(self) -> Mapping[str, str]:
        return {COVERAGE_VARIABLE: "1"}

    def executable_lines(self, stored: Path) -> set[SourceLine]:
        return _in_tree(executable_lines(stored.read_bytes(), self._device.architecture))

    def executed_lines(self, ended: ProcessExit) -> set[SourceLine]:
        return _in_tree(read_report(ended.folder / REPORT_FILE).executed)

    def interpret(self, case: Case, run: CaseRun, ended: ProcessExit) -> CaseRun:
        run, report = super().interpret(case, run, ended), read_report(ended.folder / REPORT_FILE)
        faults = faults_of(report.faults, case)
        # None of these is the doing of the code under test, so none may count as its crash.
        if ended.timed_out and not faults:
            hint = "a kernel may loop for ever; if it is only large, raise @case(timeout=...)"
            raise CannotRun(f"{case.id} ran out of time on the emulator", case.place, hint)
        if report.defect or (report.was_busy and not (report.lacking or ended.timed_out)):
            message = f"the emulator failed on {case.id}: {report.defect or ended.cause}"
            raise CannotRun(message, case.place, "this is a fault of patchkit's", last_lines(ended.log))
        if "CUDA error: out of memory" in ended.log:
            raise CannotRun(f"{case.id} needs more memory than the emulator has here", case.place)
        run = replace(run, device=self._device.name, faults=faults)
        if run.outcome is RunOutcome.UNSUPPORTED and (run.refused or not faults):
            return run
        if faults:
            found = "\n".join(f"{fault}: {fault.message}" for fault in faults)
            return replace(run, outcome=RunOutcome.WRONG, detail=f"{found}\n{run.detail}".strip())
        if report.lacking:
            where = f", at {line}" if (line := _line(report.lacking.location, case)) else ""
            return CaseRun(
                RunOutcome.NOT_RUN, f"the emulator lacks {report.lacking.message}{where}", device=run.device
            )
        return run


class EmulatedCuda(Emulated, SlicedBackend):
    name = "cuda"
    ggml_device = "CUDA0"
    library = GgmlLibrary.named("cuda")

    @staticmethod
    def session() -> type[Session]:
        from patchkit.verify.backends.cuda.graph import EmulatedGraphSession

        return EmulatedGraphSession

    def setup(self) -> CMakeSetup:
        # ptxas runs too: it refuses what no GPU could run, and its count of registers limits a launch.
        return CMakeSetup(
            find_toolkit().cmake_options(str(self._device.architecture)) | _OPTIONS, cmake=_FLAGS
        )

    def assemble(
        self, compiler: Compiler, targets: Sequence[CMakeTarget], variant: Variant, request: BuildRequest
    ) -> dict[str, Path]:
        library = self.build_runtime(compiler.context)
        return super().assemble(compiler, [_relinked(it, library) for it in targets], variant, request)


def _relinked(target: CMakeTarget, library: Path) -> CMakeTarget:
    def relink(command: tuple[str, ...]) -> tuple[str, ...]:
        kept = tuple(word for word in command if not _OF_NVIDIA.fullmatch(word))
        return kept if kept == command else (*kept, str(library), "-Xlinker", f"-rpath={library.parent}")

    return replace(target, link=tuple(map(relink, target.link)))


def _in_tree(lines: Iterable[tuple[str, int]]) -> set[SourceLine]:
    return {SourceLine(path, line) for file, line in lines if (path := path_in_tree(file))}


def faults_of(events: Sequence[Event], case: Case) -> tuple[Fault, ...]:
    """One for each kind and place, however many kernels and instructions a line became."""
    faults = [
        Fault(it.kind, _line(it.location, case) or SourceLine("", 0), _line(it.other, case), it.message)
        for it in events
    ]
    return tuple(sorted(dict.fromkeys(faults), key=lambda fault: (fault.line, str(fault))))


def _line(location: Location, case: Case) -> SourceLine | None:
    """The innermost one in the project: inside CUDA's own headers, that is the caller's."""
    lines = [SourceLine(path, line) for file, line in location if (path := _own_path(file, case))]
    return next(iter([*lines, *(SourceLine(*frame) for frame in location)]), None)


def _own_path(file: str, case: Case) -> str:
    """As a case would name it: in the tree, or from the case's folder. Empty for any other file."""
    if not (on_disk := path_on_disk(file)):
        return path_in_tree(file)
    path = os.path.relpath(on_disk, Path(case.place.file).parent)
    return path if path.startswith("../") else f"./{path}"
