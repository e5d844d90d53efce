"""Builds a program for one side, and runs it on this machine: watched, or with counters."""

from __future__ import annotations

import glob
import os
import re
import select
import signal
import socket
import subprocess
import tempfile
import time
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Literal, NamedTuple

import psutil
from threadpoolctl import threadpool_limits

from patchkit.core.errors import CannotRun, Place
from patchkit.difftest.cases import Case, CaseOptions
from patchkit.difftest.driver.job import Job
from patchkit.difftest.engine import Engine
from patchkit.difftest.processes import (
    LOG,
    STOPPED_FROM_OUTSIDE,
    Launch,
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
from patchkit.difftest.tracing.connection import (
    Part,
    ProgramEnded,
    Spool,
    StoppedProgram,
    Unreadable,
    Weights,
)
from patchkit.difftest.tracing.history import FileHistory
from patchkit.difftest.tracing.observations import Observations, Suspect
from patchkit.difftest.tracing.outputs import (
    Discrepancy,
    Exclusions,
    Output,
    first_difference,
    logged_lines,
    printed_lines,
)
from patchkit.difftest.tracing.program import Program
from patchkit.difftest.tracing.results import Mismatch, Recording, Rerun
from patchkit.difftest.tracing.streams import SEEKS, STDERR, STDOUT, Streams, inherited_inputs
from patchkit.difftest.tracing.system_calls import Supervisor, SystemCall
from patchkit.difftest.tracing.watching import Watcher
from patchkit.difftest.tracing.written import CALLS, REFUSED, FileWatcher
from patchkit.difftest.trees import Pair
from patchkit.emulator.report import REPORT_FILE, REPORT_VARIABLE, REUSE_VARIABLE
from patchkit.emulator.runtime import CACHE_VARIABLE
from patchkit.graphs.definitions import Reference
from patchkit.graphs.nodes import read_signatures

_VARIABLE = "PATCHKIT_TRACE"  # hook.inc reads it
_MODE_VARIABLE = "PATCHKIT_TRACE_MODE"
# Where the hook stops: at each node, at each part, around each graph, after each read, or nowhere.
_Mode = Literal["watch", "count", "results", "reads", "plain"]
_COERCED_LOCALES = "C.UTF-8", "C.utf8", "UTF-8"  # Python sets one as it starts, if the user has none
_POLL_SECONDS = 0.05
_LOST = "a process has no connection to `patchkit trace`"  # as hook.inc says it


@dataclass(frozen=True)
class Trace:
    side: Side
    run: CaseRun  # a pass if the program exited with 0, whatever it computed
    seen: Observations
    ended_in_graph: bool
    shown: str  # the end of its standard output
    recording: Recording
    seconds: float  # that it took
    output: Output
    unwatched: Mismatch | None = None  # how an unwatched run failed or differed


class _UnwatchedRun(NamedTuple):
    run: CaseRun
    mismatch: Mismatch | None
    output: Output


@dataclass(frozen=True)
class Tracer:
    engine: Engine
    target: Target
    program: Program
    references: Mapping[str, Reference]
    timeout: float  # seconds for one node, or between two graphs, before the target's slowdown
    files: FileHistory
    ignored: Exclusions
    inputs: Mapping[int, int] = field(default_factory=inherited_inputs)
    counted_shapes: set[object] = field(default_factory=set)  # the nodes that the runs with counters computed

    def side(self, pair: Pair, is_stock: bool = False) -> Side:
        builder = self.target.builder
        assert isinstance(builder, GgmlBuilder)
        target = replace(self.target, builder=self.program.builder(builder), launcher=self._count_lines)
        options = CaseOptions(program=self.program.target, timeout=self.timeout)
        case = Case(self.program.name, {}, options, Place(self.program.name), 0)
        return self.engine.side(replace(pair, files=frozenset()), target, [case], is_stock)

    def trace(self, side: Side) -> Trace:
        """`side` is built. The program starts again if it needs what its build left out."""
        (case,) = side.request.cases
        while (trace := self._watch(side)).run.needs:
            side.grow([(case, trace.run)])
        seen = trace.seen
        if trace.run.outcome is not RunOutcome.PASS or not seen.graphs:
            return trace
        self.files.is_complete = True
        if path := self.files.consumed:
            return replace(trace, unwatched=Mismatch(_consumed(path), discrepancy=Discrepancy.CONSUMED))
        if not seen.suspects:  # watching moves memory and repeats nodes, which may hide a stale cache
            found = self._unwatched(trace, side, "results").mismatch
            if found and found.is_fault and not (seen.unchecked or seen.has_callback):
                detail = f"{found.detail} when the program ran unwatched, though its inputs were the same"
                seen.add(Suspect("", found.graph, (), None, CaseRun(RunOutcome.WRONG, detail)))
            elif found:
                trace = replace(trace, unwatched=found)
            else:
                plain = self._unwatched(trace, side, "plain")
                output = trace.output._replace(logged=plain.output.logged)
                trace = replace(trace, unwatched=plain.mismatch, output=output)
        # Other devices and other threads may race with the program.
        if seen.has_threads or seen.nodes.keys() - {"CPU"}:
            run, found, _ = self._unwatched(trace, side, "reads")
            whole = Suspect(self.target.device.ggml_name, seen.graphs, (), None, run)
            known = {fault for it in seen.suspects.values() for fault in it.run.faults}
            seen.add_faults(whole, [it for it in run.faults if it not in known])
            if run.outcome is RunOutcome.WRONG:
                seen.add(replace(whole, run=replace(run, headline="an error in its use of the device")))
            elif not (trace.unwatched or seen.suspects):
                trace = replace(trace, unwatched=found)
        return trace

    def against(self, trace: Trace, stock: Side) -> Mismatch | None:
        """A patch may also change how a graph is built, what it is given, or what is made of its results."""
        return self._unwatched(trace, stock, "stock").mismatch

    def left_alone(self, trace: Trace, side: Side) -> Mismatch | None:
        """With its own results, and with no hook to change the addresses that malloc gives."""
        return self._unwatched(trace, side, "plain").mismatch

    def _unwatched(self, trace: Trace, side: Side, kind: _Mode | Literal["stock"]) -> _UnwatchedRun:
        """Each graph is computed once."""
        (case,), context = side.request.cases, side.context
        job = side.runner.job(side.target, *side.task(case))
        options = replace(job.case.options, timeout=self.timeout + trace.seconds)
        job = replace(job, case=replace(job.case, options=options))
        rerun = Rerun(trace.recording, is_stock=kind == "stock")
        mode: _Mode = "results" if kind == "stock" else kind
        sanitizer = self.target.sanitizer if mode == "reads" else None
        compared = "output" if mode == "plain" else mode
        title = f"{side.variant.label}: running it unwatched, to compare its {compared}"
        with context.store.scratch() as scratch, context.step(title):
            launch = self._prepare(job, scratch)
            checks = sanitizer.race_variables(launch.folder / "work") if sanitizer else {}
            reuse = {REUSE_VARIABLE: "1"} if mode == "results" else {}  # as in reuse.inc
            ended, output = self._run(job, launch, rerun.serve, mode, **checks, **reuse)
            run = self._outcome(replace(job, sanitized=bool(checks)), ended)
        if run.needs:
            side.grow([(case, run)])
            return self._unwatched(trace, side, kind)
        if run.outcome is not RunOutcome.PASS:
            return _UnwatchedRun(run, rerun.mismatch or Mismatch(f"it failed: {run.detail}"), output)
        found = rerun.mismatch or (rerun.at_end() if mode == "results" else None)
        if (not found or found.results_agree) and (other := first_difference(trace.output, output)):
            found = Mismatch(other.detail, discrepancy=other.kind)
        return _UnwatchedRun(run, found, output)

    def _watch(self, side: Side) -> Trace:
        job, start = side.runner.job(side.target, *side.task(side.request.cases[0])), time.monotonic()
        header = side.variant.ggml_header
        signatures, has_flag = read_signatures(header), "GGML_TENSOR_FLAG_COMPUTE" in header
        precise = {"CPU", *[job.ggml_device] * side.target.device.is_precise}

        def progress(graph: int, device: str, nodes: int) -> AbstractContextManager[Callable[[int], None]]:
            return side.context.progress(f"{side.variant.label}: checking graph {graph}, on {device}", nodes)

        # Idle threads of BLAS would spin while ggml's work.
        with side.context.store.scratch() as scratch, threadpool_limits(1, "blas"):
            faults = _new_faults(side.target, job, scratch / "run")
            recording = Recording(Spool(file := tempfile.TemporaryFile(dir=scratch), True))  # noqa: SIM115
            weakref.finalize(recording, file.close)
            watcher = Watcher(
                self.references, signatures, has_flag, precise, faults, scratch, progress, recording
            )
            ended, output = self._run(job, self._prepare(job, scratch), partial(_watch, watcher), "watch")
            run, shown = self._outcome(job, ended), read_log(ended.folder / "work")
            if not watcher.running:
                # As in a copy.
                watcher.seen.add_faults(Suspect(job.ggml_device, watcher.seen.graphs, (), None), faults())
        if watcher.running and (ended.timed_out or not (run.needs or run.outcome is RunOutcome.NOT_RUN)):
            detail = run.detail if ended.timed_out else f"{ended.cause}\n{last_lines(ended.log)}".strip()
            run = replace(run, outcome=RunOutcome.CRASH, detail=detail)
            watcher.seen.add(replace(watcher.running, run=run))
        seconds = time.monotonic() - start
        return Trace(side, run, watcher.seen, bool(watcher.running), shown, recording, seconds, output)

    def _outcome(self, job: Job, ended: ProcessExit) -> CaseRun:
        said = last_lines(ended.log)
        if ended.timed_out:
            whose = "" if ended.status else " from a child that it left running"
            detail = f"no answer in {ended.seconds:g} s{whose}\n{said}".strip()
            return CaseRun(RunOutcome.NOT_RUN, detail, cause=Cause.TIMEOUT)
        if _LOST in ended.log:
            return CaseRun(RunOutcome.NOT_RUN, f"{_LOST}: its children must inherit ${_VARIABLE}")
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
        def compute(program: StoppedProgram) -> None:
            for part in (it for it in program.stops() if isinstance(it, Part)):
                self.counted_shapes.update(it.form for it in part.nodes)
                program.compute(0, len(part.nodes))

        (job,) = jobs
        with self.engine.context.store.scratch() as scratch:
            ended, _ = self._run(job, self._prepare(job, scratch), compute, "count")
            run = counted_run(target, job, ended)
            yield 0, replace(run, detail=run.detail or f"ended with {ended.cause}") if ended.status else run

    def _prepare(self, job: Job, scratch: Path) -> Launch:
        launch = prepare(job, self.target, (), scratch / "run")
        (launch.folder / "work").mkdir()
        return launch

    def _run(
        self, job: Job, launch: Launch, serve: Callable[[StoppedProgram], None], mode: _Mode, **variables: str
    ) -> tuple[ProcessExit, Output]:
        """In the user's folder, where its arguments are."""
        if self.files.consumed:
            raise CannotRun(f"{self.program.name} must run again", detail=_consumed(self.files.consumed))
        env, folder = _environment(job, launch), launch.folder
        launcher = Launcher.from_text(env[LAUNCHER]) if job.build.elsewhere else Launcher()
        if not (job.build.programs / self.program.target).is_file():
            raise CannotRun(f"the target {self.program.target} is no program")
        patterns = [re.compile(re.escape(bytes(job.build.folder))), *self.ignored.text]  # as in argv[0]
        logs = {STDOUT: folder / "work" / LOG, STDERR: folder / LOG}
        with ExitStack() as stack:
            keep = stack.enter_context
            # A socket's path must be short, and the cache's need not be.
            address = os.path.join(keep(tempfile.TemporaryDirectory(prefix="patchkit-")), "trace")
            own = folder, job.counters, env.get(CACHE_VARIABLE), os.path.dirname(address)
            ignored = (f"{glob.escape(os.path.realpath(it))}/*" for it in own if it)
            files = FileWatcher([*ignored, *self.ignored.files], patterns, self.files)
            streams = Streams(self.inputs, logs, stack)
            for path in streams.input_files:
                files.note_input(path)

            def note(call: SystemCall) -> None:
                (streams.note_seek if call.name in SEEKS else files.note)(call)

            listener = keep(socket.create_server(address, family=socket.AF_UNIX))
            # Its children inherit one end, so the other shows when the last of them has ended.
            ours, theirs = map(keep, socket.socketpair())
            start = partial(
                subprocess.Popen,
                [*launcher.command(job.build, self.program.target), *self.program.arguments],
                env={**env, _VARIABLE: address, _MODE_VARIABLE: mode, **variables},
                pass_fds=[theirs.fileno(), *(it for it in streams.given if it > STDERR)],
            )
            supervisor = Supervisor((*CALLS, *SEEKS), REFUSED, note, self.files.errors.add)
            process = keep(supervisor.running(start, streams.given))
            theirs.close()
            try:
                spool = Spool(stack.enter_context(tempfile.TemporaryFile(dir=folder)))
                for program in _connections(
                    listener,
                    lambda: process.returncode is None or not _is_ready(ours, 0),
                    spool,
                    launch.timeout,
                    is_total=mode not in ("watch", "count"),
                ):
                    with suppress(ProgramEnded, ConnectionError):
                        serve(program)
                has_hung = False
            except Unreadable:
                raise CannotRun(f"the results of {self.program.name} cannot be read") from None
            except TimeoutError:
                has_hung = True
            finally:
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(process.pid, signal.SIGKILL)
            streams.check(self.program.name)
        output = files.finish(printed_lines(logs[STDOUT].read_bytes(), patterns))
        if mode == "plain":
            output = output._replace(logged=logged_lines(logs[STDERR].read_bytes(), patterns))
        if files.spared:
            message = f"{self.program.name} was stopped when it ran again, before it changed {files.spared}"
            raise CannotRun(message, hint="its first run left that file alone, so have each run do the same")
        return ProcessExit(process.returncode, read_log(folder), has_hung, folder, launch.timeout), output


def _environment(job: Job, launch: Launch) -> dict[str, str]:
    """It finds the build's libraries, and what ours write stays out of the user's folder."""
    libraries = filter(None, (str(job.build.folder), launch.env.get(search_variable())))
    env = {**launch.env}
    if env.get("LC_CTYPE") in _COERCED_LOCALES:
        del env["LC_CTYPE"]
        env |= {name: it for name, it in psutil.Process().environ().items() if name == "LC_CTYPE"}
    return {
        **env,
        search_variable(): os.pathsep.join(libraries),
        REPORT_VARIABLE: str(launch.folder / REPORT_FILE),
        LOADED_VARIABLE: str(launch.folder / "work" / LOADED),
    }


def _consumed(path: str) -> str:
    return f"it removed {path}, or read and then changed it, so another run could lose data"


def _is_ready(end: socket.socket, seconds: float) -> bool:
    return bool(select.select([end], [], [], seconds)[0])


def _connections(
    listener: socket.socket, is_running: Callable[[], bool], spool: Spool, timeout: float, is_total: bool
) -> Iterator[StoppedProgram]:
    """One at a time, whatever thread or process it is of. Raises TimeoutError if the program hangs."""
    weights: Weights = {}
    last_heard = time.monotonic()
    while (is_waiting := _is_ready(listener, _POLL_SECONDS)) or is_running():
        if is_waiting:
            with listener.accept()[0] as connection:
                connection.settimeout(timeout)
                yield StoppedProgram(connection, weights, spool)
            last_heard = last_heard if is_total else time.monotonic()
        if time.monotonic() > last_heard + timeout:
            raise TimeoutError


def _watch(watcher: Watcher, program: StoppedProgram) -> None:
    try:
        watcher.watch(program)
    except (ProgramEnded, ConnectionError):
        if not watcher.running:
            watcher.seen.unchecked["a graph that the program ended in"] += 1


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
