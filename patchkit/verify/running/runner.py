"""Runs cases on builds, and tells an outcome from a fault of the harness."""

from __future__ import annotations

import os
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from patchkit.core.errors import BadInput, CannotRun
from patchkit.core.messages import count
from patchkit.verify.backends.base import Backend, RebuildNeeded
from patchkit.verify.backends.standalone.includes import files_of
from patchkit.verify.backends.standalone.kernel import Kernel
from patchkit.verify.building.compiler import Progress, silent
from patchkit.verify.building.tools import BuildFailed, compiler, cores, digest
from patchkit.verify.building.tools import run as run_tool
from patchkit.verify.building.variants import Build
from patchkit.verify.cases.declaration import Case
from patchkit.verify.driver.exit_status import true_status
from patchkit.verify.driver.job import Channel, Job, Phase
from patchkit.verify.results import CaseRun, RunOutcome
from patchkit.verify.running import loader
from patchkit.verify.running.processes import STOPPED_FROM_OUTSIDE, Launch, ProcessExit, last_lines, run_all

_WORKER = "patchkit.verify.driver.worker"
_SANITIZER_SLOWDOWN = 10

Task = tuple[Case, Build]


@dataclass
class Runner:
    kernels: Path
    seed: int = 0
    sanitize: bool = False
    progress: Progress = silent
    gpu_jobs: int | None = None
    _done: dict[tuple[str, str, Build], CaseRun] = field(default_factory=dict)

    def run(self, backend: Backend, tasks: Sequence[Task]) -> list[CaseRun]:
        """No case runs twice on equal builds."""
        keys = [(backend.name, case.id, build) for case, build in tasks]
        new = {key: task for key, task in zip(keys, tasks, strict=True) if key not in self._done}
        watched = {key: task for key, task in new.items() if self.is_sanitized(backend, task[0])}
        plain = {key: task for key, task in new.items() if key not in watched}
        self._done.update(zip(plain, self.launch(backend, [*plain.values()]), strict=True))
        for prefix in backend.sanitizers() if watched else ():
            self._done.update(zip(watched, self.launch(backend, [*watched.values()], prefix), strict=True))
            watched = {
                key: task for key, task in watched.items() if self._done[key].outcome is RunOutcome.PASS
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
            tempfile.TemporaryDirectory(prefix="patchkit-") as scratch,
            self.progress(
                f"{label} {count(len({case.id for case, _ in tasks}), 'case')}", len(tasks)
            ) as advance,
        ):
            launches = []
            for number, (case, build) in enumerate(tasks):
                names = backend.name, backend.session, backend.ggml_device
                job = Job(case, self.kernels, *names, build, self.seed, bool(prefix), bench, trace)
                launches.append(_prepare(job, backend, prefix, Path(scratch, str(number))))
            if trace:
                exits = run_all(launches, cores())
            else:
                exits = backend.run_all(launches, 1 if bench else self._jobs(backend))
            for number, ended in exits:
                channel = Channel(launches[number].folder)
                judge = _judge_sanitized if prefix else _judge
                runs[number] = _traced(channel) if trace else judge(backend, tasks[number][0], channel, ended)
                advance(1)
        return [runs[number] for number in range(len(tasks))]


def environment(backend: Backend, case: Case) -> dict[str, str]:
    # Without GGML_NO_BACKTRACE, ggml attaches a debugger before it aborts.
    return {**os.environ, "GGML_NO_BACKTRACE": "1", **backend.environment(case), **case.options.env}


def _prepare(job: Job, backend: Backend, prefix: Sequence[str], folder: Path) -> Launch:
    folder.mkdir()
    Channel(folder).send(job)
    options = job.case.options
    preload = {"LD_PRELOAD": _preload_library(job.case, folder.parent)} if options.preload else {}
    variables = environment(backend, job.case) | preload
    timeout = options.timeout * (_SANITIZER_SLOWDOWN if prefix else backend.slowdown)
    launch = Launch(folder, variables, timeout, function=f"{_WORKER}:main")
    # The loader reads its variables only at exec.
    if prefix or preload or any(name.startswith(loader.PREFIXES) for name in options.env):
        variables["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, sys.path))  # it starts elsewhere
        return replace(launch, command=[*prefix, sys.executable, "-m", _WORKER, str(folder)])
    return launch


def _preload_source(case: Case) -> Path:
    return Path(case.place.file).parent / case.options.preload


def _preload_library(case: Case, scratch: Path) -> str:
    """The library that a case preloads, from the folder that it works in: LD_PRELOAD cannot hold a space."""
    source = _preload_source(case)
    library = scratch / f"{digest(source)}.so"
    if not library.exists():
        try:
            run_tool(
                [*compiler(), "-shared", "-fPIC", str(source), "-o", str(library)], f"compile {source.name}"
            )
        except BuildFailed as failure:
            raise BadInput(f"{case.id}: {failure}", case.place, detail=failure.output) from None
    return f"../../{library.name}"


def _traced(channel: Channel) -> CaseRun:
    reply = channel.reply()
    return CaseRun(RunOutcome.NOT_RUN, ops=reply.run.ops if reply else ())


def _judge_sanitized(backend: Backend, case: Case, channel: Channel, ended: ProcessExit) -> CaseRun:
    """`ended` is the sanitizer's end, and not the case's."""
    reply = channel.reply()
    if (reply and reply.finished) or (ended.status in STOPPED_FROM_OUTSIDE and not ended.timed_out):
        return _judge(backend, case, channel, ended)
    if channel.phase() is Phase.STARTING:
        said = "no answer in time" if ended.timed_out else last_lines(ended.log, 1).strip("= ") or ended.cause
        return CaseRun(RunOutcome.NOT_RUN, f"the sanitizer could not start it: {said}")
    ended = replace(ended, status=true_status(channel.folder, ended.status))
    try:
        return _judge(backend, case, channel, ended)
    except RebuildNeeded:
        raise
    except CannotRun:
        run = backend.interpret(case, CaseRun(RunOutcome.CRASH), ended)
        if run.outcome is RunOutcome.NOT_RUN:  # the sanitizer says that it gave up
            return run
        raise


def _judge(backend: Backend, case: Case, channel: Channel, ended: ProcessExit) -> CaseRun:
    if case.options.preload and "cannot be preloaded" in ended.log:  # the loader only warns
        raise CannotRun(
            f"{case.id}: {case.options.preload} was not loaded", case.place, detail=ended.log[:500]
        )
    reply = channel.reply()
    run = reply.run if reply else CaseRun(RunOutcome.NOT_RUN)
    if reply and reply.problem:
        raise BadInput(
            [replace(reply.problem, message=f"{case.id} on {backend.name}: {reply.problem.message}")]
        )
    if not (reply and reply.finished):
        has_computed = bool(run.ops) or not backend.ggml_device
        run = replace(
            run, outcome=RunOutcome.CRASH, detail=_describe_crash(case, channel.phase(), has_computed, ended)
        )
    if run.refused and not case.options.force and run.outcome is not RunOutcome.NOT_RUN:
        anyway = f"run anyway: {run.outcome.value}" + (f", {run.detail}" if run.detail else "")
        refused = f"supports_op refuses {run.refused}"
        run = replace(run, outcome=RunOutcome.UNSUPPORTED, detail=f"{refused}; {anyway}", headline=refused)
    run = backend.interpret(case, run, ended)
    if run.outcome is not RunOutcome.PASS and not (run.outcome is RunOutcome.WRONG and run.error_map):
        run = replace(run, error=None)  # it is that of checks passed on the way, and explains nothing
    if not case.options.preload:
        return replace(run, reads=channel.reads())
    sources = files_of(Kernel(str(_preload_source(case)), ""), {})
    return replace(run, device=f"a stand-in ({case.options.preload})", reads=channel.reads().union(sources))


def _describe_crash(case: Case, phase: Phase, has_computed: bool, ended: ProcessExit) -> str:
    """How the code under test ended its process. Raises if something else did."""
    said = last_lines(ended.log)
    if ended.timed_out and phase is not Phase.INSIDE:
        hint = "give it longer, as in @case(timeout=600)"
        raise CannotRun(f"{case.id} ran out of time outside the code under test", case.place, hint, said)
    if ended.timed_out:
        return f"no answer in {case.options.timeout:g} s\n{said}".strip()
    if ended.status in STOPPED_FROM_OUTSIDE:
        raise CannotRun(
            f"{case.id} was killed from outside; is there enough memory?", case.place, detail=said
        )
    # A kernel that spoils the heap may be found out only later, by a signal.
    if phase is Phase.STARTING or (phase is Phase.OUTSIDE and (ended.status >= 0 or not has_computed)):
        raise CannotRun(
            f"{case.id} ended outside the code under test: {ended.cause}", case.place, detail=said
        )
    return f"{ended.cause}\n{said}".strip()
