"""The emulator, as parts of a target. ggml's backend has the same sources and nvcc on it."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

from patchkit.core.errors import BadInput, CannotRun
from patchkit.difftest.building.cmake_targets import CMakeTarget, Unit
from patchkit.difftest.building.context import BuildContext
from patchkit.difftest.building.source_marks import branch_of
from patchkit.difftest.building.workspace import CMakeSetup, path_in_tree, path_on_disk
from patchkit.difftest.cases import Case
from patchkit.difftest.driver.job import Job
from patchkit.difftest.processes import ProcessExit, last_lines
from patchkit.difftest.running.launching import in_processes
from patchkit.difftest.runs import CaseRun, Fault, Hit, RunOutcome, SourceLine
from patchkit.difftest.target import Device, Target
from patchkit.difftest.targets.cuda.toolkit import cmake_options, find_runtime
from patchkit.difftest.targets.ggml import Assembly, GgmlBuilder
from patchkit.difftest.targets.sliced import check_stubs, sliced
from patchkit.difftest.tools import digest, file_digest, first_problem
from patchkit.difftest.trees import Sources
from patchkit.emulator.devices import DEFAULT, DEVICES
from patchkit.emulator.devices import Device as Model
from patchkit.emulator.errors import CompilerFailed
from patchkit.emulator.lines import executable_lines
from patchkit.emulator.report import (
    ALLOW_VARIABLE,
    COVERAGE_VARIABLE,
    REPORT_FILE,
    UNCHECKED,
    Event,
    Executed,
    Location,
    read_report,
)
from patchkit.emulator.toolkit import REPLACED

_OF_NVIDIA = re.compile(rf"(.*/lib|-l)({'|'.join(REPLACED)}|cudadevrt)(_static)?(\.a|\.so[.\d]*)?")
# The kernels must stay readable, and ggml must need no library but those that the emulator replaces.
_OPTIONS = {"GGML_CUDA_COMPRESSION_MODE": "none", "GGML_CUDA_NO_VMM": "ON", "GGML_CUDA_NCCL": "OFF"}
_FLAGS = 'add_compile_options("$<$<COMPILE_LANGUAGE:CUDA>:-lineinfo;--no-compress>")\n'


def emulated_cuda(architecture: str = "") -> Target:
    model = find_model(architecture)

    def setup(_: Sources) -> CMakeSetup:
        return CMakeSetup(cmake_options(str(model.architecture)) | _OPTIONS, cmake=_FLAGS)

    device = emulated_device(model, f"{__package__}.graph:EmulatedGraphSession", "CUDA0")
    checkers = check_stubs, partial(check_report, model)
    return Target(
        "cuda", GgmlBuilder("cuda", setup, _on_emulator), device, in_processes, checkers, is_sliced=True
    )


def for_each_model(target: Callable[[str], Target]) -> dict[str, Callable[[], Target]]:
    return {name: partial(target, name) for name in ("", *DEVICES)}


def with_emulator_hint(*probes: Callable[[], object]) -> None:
    if problem := first_problem(*probes):
        raise CannotRun([replace(problem, hint=f"--device emulated runs it with no GPU; {problem.hint}")])


def find_model(architecture: str) -> Model:
    if architecture and architecture not in DEVICES:
        raise BadInput(f"the emulator has no {architecture!r}", hint=f"choose from {', '.join(DEVICES)}")
    return DEVICES[architecture or DEFAULT]


def emulated_device(model: Model, session: str, ggml_name: str = "") -> Device:
    return Device(
        session,
        ggml_name,
        environment=lambda case: find_runtime().environment(model),
        emulator="the emulator",
        counting={COVERAGE_VARIABLE: "1"},
        executable_lines=lambda stored: _in_tree(executable_lines(stored.read_bytes(), model.architecture)),
    )


def build_runtime(context: BuildContext) -> Path:
    runtime = find_runtime()
    key = digest("runtime", runtime.library)
    with context.locked(key, "is compiling the emulator"):
        if context.store.recall(key) not in (None, [file_digest(runtime.library)]):
            runtime.library.unlink(missing_ok=True)  # it is damaged
        try:
            with nullcontext() if runtime.library.exists() else context.step("compiling the emulator"):
                runtime.build(context.jobs)
        except CompilerFailed as failure:
            raise CannotRun(
                "the emulator does not compile here", detail=last_lines(str(failure), 20)
            ) from None
        context.store.remember(key, [file_digest(runtime.library)])
    return runtime.library


def check_report(model: Model, job: Job, run: CaseRun, ended: ProcessExit) -> CaseRun:
    case, report = job.case, read_report(ended.folder / REPORT_FILE)
    if job.counters:
        return replace(run, hits=frozenset(_in_tree(report.executed)))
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
    run = replace(run, device=model.name, faults=faults)
    if run.outcome is RunOutcome.UNSUPPORTED and (run.refused or not faults):
        return run
    if faults:
        found = "\n".join(f"{fault}: {fault.message}" for fault in faults)
        return replace(run, outcome=RunOutcome.WRONG, detail=f"{found}\n{run.detail}".strip())
    if report.lacking:
        where = f", at {line}" if (line := _line(report.lacking.location, partial(_own_path, case))) else ""
        hint = f"; {ALLOW_VARIABLE}=1 accepts this" * (report.lacking.kind == UNCHECKED)
        reason = f"the emulator lacks {report.lacking.message}{where}{hint}"
        return CaseRun(RunOutcome.NOT_RUN, reason, device=run.device)
    return run


def _on_emulator(assembly: Assembly) -> dict[str, Path]:
    library = build_runtime(assembly.compiler.context)
    targets = [_relinked(target, library) for target in assembly.targets]
    if not (assembly.request.full or assembly.request.only_builds):
        targets = [replace(target, units=tuple(map(_to_ptx, target.units))) for target in targets]
    return sliced(replace(assembly, targets=targets))


def _to_ptx(unit: Unit) -> Unit:
    """The emulator runs ptxas itself, and only on the kernels that are launched."""
    return replace(
        unit, command=tuple(re.sub(r"(code=\[compute_\w+),sm_\w+", r"\1", it) for it in unit.command)
    )


def _relinked(target: CMakeTarget, library: Path) -> CMakeTarget:
    def relink(command: tuple[str, ...]) -> tuple[str, ...]:
        kept = tuple(word for word in command if not _OF_NVIDIA.fullmatch(word))
        return kept if kept == command else (*kept, str(library), "-Xlinker", f"-rpath={library.parent}")

    return replace(target, link=tuple(map(relink, target.link)))


def _in_tree(lines: Iterable[Executed]) -> set[Hit]:
    in_tree = cache(path_in_tree)
    return {
        Hit(SourceLine(path, it.line), it.kernel, branch_of(it.outcome))
        for it in lines
        if (path := in_tree(it.file))
    }


def faults_of(events: Sequence[Event], case: Case) -> tuple[Fault, ...]:
    return faults_in(events, partial(_own_path, case))


def faults_in(events: Sequence[Event], own_path: Callable[[str], str]) -> tuple[Fault, ...]:
    """One for each kind and place, however many kernels and instructions a line became."""
    faults = [
        Fault(
            it.kind, _line(it.location, own_path) or SourceLine("", 0), _line(it.other, own_path), it.message
        )
        for it in events
    ]
    return tuple(sorted(dict.fromkeys(faults), key=lambda fault: (fault.line, str(fault))))


def _line(location: Location, own_path: Callable[[str], str]) -> SourceLine | None:
    """The innermost one in the project: inside CUDA's own headers, that is the caller's."""
    lines = [SourceLine(path, line) for file, line in location if (path := own_path(file))]
    return next(iter([*lines, *(SourceLine(*frame) for frame in location)]), None)


def _own_path(case: Case, file: str) -> str:
    """As a case would name it: in the tree, or from the case's folder. Empty for any other file."""
    if not (on_disk := path_on_disk(file)):
        return path_in_tree(file)
    path = os.path.relpath(on_disk, Path(case.place.file).parent)
    return path if path.startswith("../") else f"./{path}"
