"""Running under compute-sanitizer, and reading what it says."""

from __future__ import annotations

import re
import shutil
from contextlib import suppress
from dataclasses import replace

from patchkit.core.errors import CannotRun
from patchkit.difftest.processes import ProcessExit
from patchkit.difftest.runs import CaseRun, RunOutcome
from patchkit.difftest.target import Sanitizer
from patchkit.difftest.targets.cuda.toolkit import find_toolkit

MISSING = "compute-sanitizer was not found, on the PATH or in the CUDA toolkit"
_PREFIX = "========="
_SUMMARY = re.compile(r"ERROR SUMMARY: (\d+) error|RACECHECK SUMMARY: .*\((\d+) errors?, (\d+) warning")
# The tool counts its own troubles as errors too. What is wrong with a kernel names a thread, or a race.
_OF_A_KERNEL = re.compile(r"by thread \(|Race reported|hazard detected")
_OF_THE_TOOL = re.compile(
    r"not supported|Internal Sanitizer|before first instrumented|Failed to initialize|overflow of tracked"
)


def find_sanitizer() -> str | None:
    with suppress(CannotRun):
        return shutil.which("compute-sanitizer") or shutil.which(
            find_toolkit().root / "bin/compute-sanitizer"
        )
    return None


def prefixes() -> list[list[str]]:
    if not (program := find_sanitizer()):
        raise CannotRun(MISSING, hint="it comes with NVIDIA's installer, and as conda's cuda-sanitizer-api")
    # Runs go side by side, each on a port of its own.
    common = [program, "--print-limit", "5", "--show-backtrace", "device", "--max-connections", "64"]
    # Padding keeps the next allocation from making a stray access look valid. Callers check their API calls.
    memcheck = ["--tool", "memcheck", "--padding", "4096", "--report-api-errors", "no"]
    return [[*common, *memcheck], [*common, "--tool", "racecheck"]]


def first_finding(log: str) -> str | None:
    """The first fault that the sanitizer saw in a kernel."""
    return next(filter(_OF_A_KERNEL.search, _records(log)), None)


def _records(log: str) -> list[str]:
    lines = [line.partition(_PREFIX)[2][1:].rstrip() for line in log.splitlines() if _PREFIX in line]
    return re.split(r"\n+(?=\S)", "\n".join(lines))  # a record's later lines are indented


def interpret(run: CaseRun, ended: ProcessExit) -> CaseRun:
    """A finding fails the run, a racecheck warning included. If the tool itself failed, nothing was shown."""
    if f"{_PREFIX} COMPUTE-SANITIZER" not in ended.log:
        return run
    records = _records(ended.log)
    if finding := first_finding(ended.log):
        detail = "\n".join(line[:300] for line in f"compute-sanitizer: {finding}".splitlines()[:6])
        if run.outcome is RunOutcome.UNSUPPORTED:
            return replace(run, detail=f"{run.detail}\n{detail}")
        outcome = RunOutcome.CRASH if run.outcome is RunOutcome.CRASH else RunOutcome.WRONG
        return replace(run, outcome=outcome, detail=detail, parts={})  # no single test is to blame
    counts = [int(number or 0) for found in _SUMMARY.findall(ended.log) for number in found]
    trouble = next(filter(_OF_THE_TOOL.search, records), None)
    if trouble or (run.outcome is RunOutcome.PASS and (any(counts) or not counts)):
        said = (trouble or (records[1] if any(counts) else "it gave no summary")).splitlines()[0]
        return CaseRun(RunOutcome.NOT_RUN, f"compute-sanitizer could not check it: {said}", device=run.device)
    return run


SANITIZER = Sanitizer(prefixes, lambda job, run, ended: interpret(run, ended))
