"""Starts a process for each case on each build."""

from __future__ import annotations

import os
import sys
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from patchkit.core.messages import count
from patchkit.verify.backends.base import Backend
from patchkit.verify.building.context import Progress, silent
from patchkit.verify.building.tools import cores
from patchkit.verify.building.variants import Build
from patchkit.verify.cases.declaration import Case
from patchkit.verify.coverage import gcov
from patchkit.verify.driver.job import Channel, Job
from patchkit.verify.judging.runs import judge_run, judge_sanitized_run
from patchkit.verify.results import CaseRun, RunOutcome
from patchkit.verify.running import loader
from patchkit.verify.running.preload import preload_library
from patchkit.verify.running.processes import Launch, ProcessExit, run_all

_SANITIZER_SLOWDOWN = 10

Task = tuple[Case, Build]


@dataclass
class Runner:
    kernels: Path
    seed: int = 0
    sanitize: bool = False
    progress: Progress = silent
    gpu_jobs: int | None = None
    counts: bool = False
    _done: dict[tuple[str, str, Build], CaseRun] = field(default_factory=dict)

    def run(self, backend: Backend, tasks: Sequence[Task]) -> list[CaseRun]:
        """No case runs twice on equal builds."""
        keys = [(backend.name, case.id, build) for case, build in tasks]
        new = {key: task for key, task in zip(keys, tasks, strict=True) if key not in self._done}
        sanitized = {key: task for key, task in new.items() if self.is_sanitized(backend, task[0])}
        plain = {key: task for key, task in new.items() if key not in sanitized}
        self._done.update(zip(plain, self.launch(backend, [*plain.values()]), strict=True))
        for prefix in backend.sanitizers() if sanitized else ():
            self._done.update(
                zip(sanitized, self.launch(backend, [*sanitized.values()], prefix), strict=True)
            )
            sanitized = {
                key: task for key, task in sanitized.items() if self._done[key].outcome is RunOutcome.PASS
            }
        return [self._done[key] for key in keys]

    def is_sanitized(self, backend: Backend, case: Case) -> bool:
        return backend.has_sanitizer and (self.sanitize or case.options.sanitize)

    def _jobs(self, backend: Backend) -> int:
        return self.gpu_jobs if self.gpu_jobs and backend.uses_gpu else backend.jobs

    def launch(
        self,
        backend: Backend,
        tasks: Sequence[Task],
        prefix: Sequence[str] = (),
        *,
        bench: bool = False,
        trace: bool = False,
    ) -> list[CaseRun]:
        """A trace fills in only `ops`, and needs a build of no more than ggml-base."""
        if not tasks:
            return []
        runs = {}
        label = f"{backend.name}: {'timing' if bench else 'tracing' if trace else 'running'}"
        with (
            # If judging one run raises, as at a stub, the others are still writing there.
            tempfile.TemporaryDirectory(prefix="patchkit-", ignore_cleanup_errors=True) as scratch,
            self.progress(
                f"{label} {count(len({case.id for case, _ in tasks}), 'case')}", len(tasks)
            ) as advance,
        ):
            launches = []
            for number, (case, build) in enumerate(tasks):
                names = backend.name, backend.session, backend.ggml_device
                job = Job(
                    case, self.kernels, *names, build, self.seed, bool(prefix), bench, trace, self.counts
                )
                launches.append(prepare(job, backend, prefix, Path(scratch, str(number))))
            if trace:
                exits = run_all(launches, cores())
            else:
                exits = backend.run_all(launches, 1 if bench else self._jobs(backend))
            for number, ended in exits:
                channel = Channel(launches[number].folder)
                judge = judge_sanitized_run if prefix else judge_run
                runs[number] = _traced(channel) if trace else judge(backend, tasks[number][0], channel, ended)
                advance(1)
        return [runs[number] for number in range(len(tasks))]

    def run_instrumented(
        self, backend: Backend, cases: Sequence[Case], build: Build, counters: Path
    ) -> Iterator[tuple[Case, ProcessExit]]:
        """Each exit comes while its run's folder is still there."""
        if not cases:
            return
        label = f"{backend.name}: measuring the coverage of {count(len(cases), 'case')}"
        with (
            tempfile.TemporaryDirectory(prefix="patchkit-") as scratch,
            self.progress(label, len(cases)) as advance,
        ):
            launches = []
            for number, case in enumerate(cases):
                names = backend.name, backend.session, backend.ggml_device
                job = Job(case, self.kernels, *names, build, self.seed, instrumented=True)
                launch = prepare(job, backend, (), Path(scratch, str(number)))
                variables = {**gcov.environment(counters, launch.folder), **backend.coverage_environment()}
                launches.append(replace(launch, env={**launch.env, **variables}))
            for number, ended in run_all(launches, self._jobs(backend)):
                yield cases[number], ended
                advance(1)


def environment(backend: Backend, case: Case) -> dict[str, str]:
    # Without GGML_NO_BACKTRACE, ggml attaches a debugger before it aborts.
    return {**os.environ, "GGML_NO_BACKTRACE": "1", **backend.environment(case), **case.options.env}


def prepare(job: Job, backend: Backend, prefix: Sequence[str], folder: Path) -> Launch:
    from patchkit.verify.driver import worker  # it needs NumPy

    folder.mkdir()
    Channel(folder).send(job)
    options = job.case.options
    preload = {"LD_PRELOAD": preload_library(job.case, folder.parent)} if options.preload else {}
    variables = environment(backend, job.case) | preload
    timeout = options.timeout * (_SANITIZER_SLOWDOWN if prefix else backend.slowdown)
    launch = Launch(folder, variables, timeout, function=worker.main)
    # The loader reads its variables only at exec.
    if prefix or preload or any(name.startswith(loader.PREFIXES) for name in options.env):
        variables["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, sys.path))  # it starts elsewhere
        return replace(launch, command=[*prefix, sys.executable, "-m", worker.__name__, str(folder)])
    return launch


def _traced(channel: Channel) -> CaseRun:
    reply = channel.reply()
    return CaseRun(RunOutcome.NOT_RUN, ops=reply.run.ops if reply else ())
