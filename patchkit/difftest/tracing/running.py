"""Builds a program for one side, and runs it on this machine: watched, or with counters."""

from __future__ import annotations

import os
import select
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

import psutil
from threadpoolctl import threadpool_limits

from patchkit.core.errors import CannotRun, Place
from patchkit.difftest.cases import Case, CaseOptions
from patchkit.difftest.driver.job import Job
from patchkit.difftest.engine import Engine
from patchkit.difftest.processes import (
    LOG,
    STOPPED_FROM_OUTSIDE,
    ProcessExit,
    last_lines,
    read_log,
    search_variable,
)
from patchkit.difftest.running.exits import apply_checkers
from patchkit.difftest.running.launching import counted_run, prepare
from patchkit.difftest.running.side import Side
from patchkit.difftest.runs import CaseRun, Cause, Fault, RunOutcome
from patchkit.difftest.target import Target
from patchkit.difftest.targets.ggml import GgmlBuilder
from patchkit.difftest.targets.remote.launcher import LAUNCHER, Launcher
from patchkit.difftest.targets.vulkan.lazy import LOADED, LOADED_VARIABLE
from patchkit.difftest.tracing.connection import ProgramEnded, Spool, StoppedProgram, Unreadable, Weights
from patchkit.difftest.tracing.program import Program
from patchkit.difftest.tracing.watching import Observations, Suspect, Watcher
from patchkit.difftest.trees import Pair
from patchkit.emulator.report import REPORT_FILE, REPORT_VARIABLE
from patchkit.graphs.definitions import Reference
from patchkit.graphs.nodes import ONLY_VIEWS, read_signatures

_VARIABLE = "PATCHKIT_TRACE"  # hook.inc reads it
_POLL_SECONDS = 0.05
_COUNTED_TIMEOUTS = 10  # for the whole run with counters, which gives no sign of life


@dataclass(frozen=True)
class Trace:
    side: Side
    run: CaseRun  # a pass if the program exited with 0, whatever it computed
    seen: Observations
    ended_in_graph: bool
    output: str  # its standard output


@dataclass(frozen=True)
class Tracer:
    engine: Engine
    target: Target
    program: Program
    references: Mapping[str, Reference]
    timeout: float  # seconds for one node, or between two graphs, before the target's slowdown

    def side(self, pair: Pair, is_stock: bool = False) -> Side:
        builder = self.target.builder
        assert isinstance(builder, GgmlBuilder)
        target = replace(self.target, builder=self.program.builder(builder), launcher=self._count_lines)
        case = Case(
            self.program.name, {}, CaseOptions(program=self.program.target), Place(self.program.name), 0
        )
        return self.engine.side(replace(pair, files=frozenset()), target, [case], is_stock)

    def trace(self, side: Side) -> Trace:
        """`side` is built. The program starts again if it needs what its build left out."""
        (case,) = side.request.cases
        while (trace := self._watch(side)).run.needs:
            side.grow([(case, trace.run)])
        return trace

    def _watch(self, side: Side) -> Trace:
        job = side.runner.job(side.target, *side.task(side.request.cases[0]))
        header = side.variant.tree[f"{side.variant.sources.ggml}include/ggml.h"].data.decode("latin-1")
        precise = {"CPU", *[job.ggml_device] * side.target.device.is_precise}
        with ExitStack() as stack:
            scratch = stack.enter_context(side.context.store.scratch())
            # A socket's path must be short, and the cache's need not be.
            address = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="patchkit-")), "trace")
            listener, folder = stack.enter_context(socket.socket(socket.AF_UNIX)), scratch / "run"
            listener.bind(str(address))
            listener.listen()
            signatures, faults = read_signatures(header), _new_faults(side.target, job, folder)
            watcher = Watcher(
                self.references, signatures, "GGML_TENSOR_FLAG_COMPUTE" in header, precise, faults, scratch
            )
            stack.enter_context(threadpool_limits(1, "blas"))  # its idle threads would spin while ggml's work
            process = stack.enter_context(self._started(job, folder, {_VARIABLE: str(address)}))
            has_hung = False
            try:
                _serve(listener, process, watcher, side, self._patience)
            except TimeoutError:
                has_hung = True
            ended = ProcessExit(_end(process), read_log(folder), has_hung, folder)
            run, output = self._outcome(job, ended), read_log(folder / "work")
            if not watcher.running:
                watcher.note_faults(Suspect(job.ggml_device, watcher.seen.graphs, (), None))  # as in a copy
        if watcher.running and has_hung:
            run = replace(run, outcome=RunOutcome.CRASH)
            watcher.seen.add(replace(watcher.running, run=run))
        elif watcher.running and not run.needs and run.outcome is not RunOutcome.NOT_RUN:
            detail = f"{ended.cause}\n{last_lines(ended.log)}".strip()
            watcher.seen.add(
                replace(watcher.running, run=replace(run, outcome=RunOutcome.CRASH, detail=detail))
            )
        return Trace(side, run, watcher.seen, bool(watcher.running), output)

    @property
    def _patience(self) -> float:
        return self.timeout * self.target.slowdown

    def _outcome(self, job: Job, ended: ProcessExit) -> CaseRun:
        said = last_lines(ended.log)
        if ended.timed_out:
            detail = f"no answer in {self._patience:g} s\n{said}".strip()
            return CaseRun(RunOutcome.NOT_RUN, detail, cause=Cause.TIMEOUT)
        if ended.status in STOPPED_FROM_OUTSIDE:
            raise CannotRun(
                f"{self.program.name} was killed from outside; is there enough memory?", detail=said
            )
        run = (
            CaseRun(RunOutcome.CRASH, f"{ended.cause}\n{said}".strip())
            if ended.status
            else CaseRun(RunOutcome.PASS)
        )
        checked = apply_checkers(self.target, job, run, ended)
        # A fault is a finding at its node, and no failure of the program.
        return replace(checked, outcome=run.outcome, detail=run.detail) if checked.faults else checked

    def _count_lines(self, target: Target, jobs: Sequence[Job], *_: object) -> Iterator[tuple[int, CaseRun]]:
        (job,) = jobs
        with self.engine.context.store.scratch() as scratch:
            with self._started(job, folder := scratch / "run", {}) as process:
                with suppress(subprocess.TimeoutExpired):
                    process.wait(_COUNTED_TIMEOUTS * self._patience)
                has_hung = process.poll() is None
                ended = ProcessExit(_end(process), read_log(folder), has_hung, folder)
            run = counted_run(target, job, ended)
            yield 0, replace(run, detail=run.detail or f"ended with {ended.cause}") if ended.status else run

    @contextmanager
    def _started(
        self, job: Job, folder: Path, variables: Mapping[str, str]
    ) -> Iterator[subprocess.Popen[bytes]]:
        """In the user's folder, where its arguments are, so what our libraries write is sent elsewhere."""
        env = {"OMP_WAIT_POLICY": "passive", **prepare(job, self.target, (), folder).env, **variables}
        (folder / "work").mkdir()
        env |= {REPORT_VARIABLE: str(folder / REPORT_FILE), LOADED_VARIABLE: str(folder / "work" / LOADED)}
        env[search_variable()] = os.pathsep.join(
            filter(None, (str(job.build.folder), env.get(search_variable())))
        )
        launcher = Launcher.from_text(env[LAUNCHER]) if job.build.elsewhere else Launcher()
        if not (job.build.programs / self.program.target).is_file():
            raise CannotRun(f"the target {self.program.target} is no program")
        command = [*launcher.command(job.build, self.program.target), *self.program.arguments]
        with (
            (folder / LOG).open("ab") as log,
            (folder / "work" / LOG).open("ab") as output,
            subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=output, stderr=log, env=env
            ) as process,
        ):
            try:
                yield process
            finally:
                _end(process)


def _end(process: subprocess.Popen[bytes]) -> int:
    """With whatever it started."""
    with suppress(psutil.Error):
        for child in psutil.Process(process.pid).children(recursive=True) if process.poll() is None else ():
            child.kill()
    process.kill()
    return process.wait()


def _serve(
    listener: socket.socket, process: subprocess.Popen[bytes], watcher: Watcher, side: Side, timeout: float
) -> None:
    """One graph at a time, whatever thread or process it is of. Raises TimeoutError if the program hangs."""
    weights: Weights = {}
    last_heard = time.monotonic()
    with tempfile.TemporaryFile(dir=watcher.scratch) as file:
        while (is_waiting := select.select([listener], [], [], _POLL_SECONDS)[0]) or process.poll() is None:
            if not is_waiting and time.monotonic() > last_heard + timeout:
                raise TimeoutError
            if not is_waiting:
                continue
            with listener.accept()[0] as connection, suppress(ProgramEnded, ConnectionError):
                connection.settimeout(timeout)
                if (program := StoppedProgram(connection, weights, Spool(file))).device:
                    label = (
                        f"{side.variant.label}: checking graph {watcher.seen.graphs + 1}, on {program.device}"
                    )
                    total = sum(it.op not in ONLY_VIEWS for it in program.nodes)
                    try:
                        with side.context.progress(label, total) as advance:
                            watcher.watch(program, advance)
                    except Unreadable:
                        raise CannotRun(f"the results on {program.device} cannot be read") from None
                    except (ProgramEnded, ConnectionError):
                        if not watcher.running:
                            watcher.seen.unchecked["a graph that the program ended in"] += 1
            last_heard = time.monotonic()


def _new_faults(target: Target, job: Job, folder: Path) -> Callable[[], tuple[Fault, ...]]:
    """Gives those that the emulator has reported since the last call."""
    report, known, size = folder / REPORT_FILE, set[Fault](), 0

    def look() -> tuple[Fault, ...]:
        nonlocal size
        with suppress(FileNotFoundError), report.open("rb") as file:
            file.seek(size)
            size += len(news := file.read())
            if b'"fault"' in news:
                run = apply_checkers(target, job, CaseRun(RunOutcome.PASS), ProcessExit(0, "", folder=folder))
                new = tuple(it for it in run.faults if it not in known)
                known.update(new)
                return new
        return ()

    return look
