"""The launcher of cases: a process for each, on this machine."""

from __future__ import annotations

import os
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from patchkit.core.errors import BadInput
from patchkit.difftest.building import gcov
from patchkit.difftest.cases import Case
from patchkit.difftest.driver.job import Channel, Job
from patchkit.difftest.processes import Launch, ProcessExit, run_all
from patchkit.difftest.running.exits import judge_run, judge_sanitized_run
from patchkit.difftest.runs import CaseRun, RunOutcome
from patchkit.difftest.target import Target
from patchkit.difftest.tools import BuildFailed, compiler, digest, run

_SANITIZER_SLOWDOWN = 10
_WORKER = "patchkit.difftest.driver.worker"


def in_processes(
    target: Target,
    jobs: Sequence[Job],
    at_once: int,
    prefix: Sequence[str],
    start: Callable[[Sequence[Launch], int], Iterator[tuple[int, ProcessExit]]] = run_all,
) -> Iterator[tuple[int, CaseRun]]:
    # If judging one run raises, the others are still writing there.
    with tempfile.TemporaryDirectory(prefix="patchkit-", ignore_cleanup_errors=True) as scratch:
        launches = [prepare(job, target, prefix, Path(scratch, str(n))) for n, job in enumerate(jobs)]
        # Counters are written when a process ends.
        for number, ended in (run_all if jobs[0].counters else start)(launches, at_once):
            job = jobs[number]
            if job.trace:
                reply = Channel(ended.folder).reply()
                yield number, CaseRun(RunOutcome.NOT_RUN, ops=reply.run.ops if reply else ())
            elif job.counters:
                yield number, counted_run(target, job, ended)
            else:
                yield number, (judge_sanitized_run if prefix else judge_run)(target, job, ended)


def prepare(job: Job, target: Target, prefix: Sequence[str], folder: Path) -> Launch:
    folder.mkdir()
    Channel(folder).send(job)
    options, device = job.case.options, target.device
    # Without GGML_NO_BACKTRACE, ggml attaches a debugger before it aborts.
    env = {**os.environ, "GGML_NO_BACKTRACE": "1", **(device.environment(job.case) or {}), **options.env}
    if options.preload:
        env["LD_PRELOAD"] = _preload_library(job.case, folder.parent)
    if job.counters:
        env |= {**gcov.environment(job.counters, folder), **device.counting}
    slowdown = _SANITIZER_SLOWDOWN if prefix else target.slowdown
    launch = Launch(folder, env, options.timeout * slowdown, function=f"{_WORKER}:main")
    # The loader reads its variables only at exec.
    if prefix or options.preload or any(name.startswith(("LD_", "DYLD_")) for name in options.env):
        env["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, sys.path))  # it starts elsewhere
        return replace(launch, command=[*prefix, sys.executable, "-m", _WORKER, str(folder)])
    return launch


def counted_run(target: Target, job: Job, ended: ProcessExit) -> CaseRun:
    """Such a run is not judged. It has a detail if its counters are lost."""
    run = CaseRun(RunOutcome.NOT_RUN)
    for checker in target.checkers if target.device.counting else ():
        run = checker(job, run, ended)
    how = "ran out of time" if ended.timed_out else f"ended with {ended.cause}"
    return replace(run, detail=how if gcov.has_lost_counters(ended.folder) else "")


def _preload_library(case: Case, scratch: Path) -> str:
    """Its path is from the folder that the case works in, since LD_PRELOAD cannot hold a space."""
    source = Path(case.place.file).parent / case.options.preload
    library = scratch / f"{digest(source)}.so"
    if not library.exists():
        try:
            run([*compiler(), "-shared", "-fPIC", str(source), "-o", str(library)], f"compile {source.name}")
        except BuildFailed as failure:
            raise BadInput(f"{case.id}: {failure}", case.place, detail=failure.output) from None
    return f"../../{library.name}"
