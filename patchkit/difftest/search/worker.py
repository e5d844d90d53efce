"""Runs graph after graph on one build, in a process that is replaced when a graph kills or spoils it."""

from __future__ import annotations

import multiprocessing
from contextlib import suppress
from dataclasses import replace
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any

import psutil

from patchkit.core.errors import CannotRun
from patchkit.difftest import processes
from patchkit.difftest.cases import Case
from patchkit.difftest.driver import server
from patchkit.difftest.driver.job import Channel, Job, Phase
from patchkit.difftest.driver.server import Message
from patchkit.difftest.processes import LOG, ProcessExit, last_lines, read_log
from patchkit.difftest.running.exits import judge_run
from patchkit.difftest.running.launching import prepare
from patchkit.difftest.runs import CaseRun, Cause, RunOutcome
from patchkit.difftest.target import Target
from patchkit.graphs.builder import Headers
from patchkit.graphs.definitions import OP_MODULES
from patchkit.graphs.graph import Graph

_START_SECONDS, _POLL_SECONDS = 120, 0.5


def _cpu_seconds(pid: int | None) -> float:
    """Of all that descend from this process."""
    total = 0.0
    with suppress(psutil.Error):
        for process in psutil.Process(pid).children(recursive=True):
            total += sum(process.cpu_times()[:4])
    return total


class NoDevice(CannotRun):
    """Nothing can run on this build."""


class Worker:
    def __init__(self, target: Target, job: Job, folder: Path) -> None:
        self._target, self.job, self._folder = target, job, folder
        launch = prepare(job, target, (), folder)
        # Idle threads must not spin, since every core has a worker.
        env = {"OMP_WAIT_POLICY": "passive", **({"PATCHKIT_IGNORES_RESULTS": "1"} if job.counters else {})}
        self._launch = replace(launch, env=env | dict(launch.env))
        self._kept = {*folder.iterdir(), folder / LOG}
        self._server: BaseProcess | None = None
        self._is_open = False

    def headers(self) -> Headers:
        self.open()
        headers: Headers = self._ask(Message.HEADERS, _START_SECONDS)
        return headers

    def run(self, case: Case, graph: Graph, seconds: float) -> CaseRun:
        """Judged as a case's run is, so it raises as that does."""
        self.open()
        self._clear_folder()
        try:
            answer = self._ask(Graph(graph.calls, {}), seconds)
        except TimeoutError:
            is_hang = Channel(self._folder).phase() is Phase.INSIDE
            outcome = RunOutcome.CRASH if is_hang else RunOutcome.NOT_RUN
            return CaseRun(outcome, f"no answer in {seconds:g} s", ops=(case.op,), cause=Cause.TIMEOUT)
        self._is_open = answer is Message.DONE
        is_spoiled = True
        try:
            ended = ProcessExit(0 if self._is_open else answer, read_log(self._folder), folder=self._folder)
            run = judge_run(self._target, replace(self.job, case=case), ended)
            # A checker names each fault only once in a process.
            is_spoiled = bool(run.faults) or run.cause is Cause.STRAY_WRITE
            return run
        finally:
            if is_spoiled:
                self.write_counters()
                self.restart()

    def write_counters(self) -> None:
        if self._is_open:
            self._is_open = self._ask(Message.COUNT, _START_SECONDS) is Message.DONE

    def restart(self) -> None:
        if self._is_open:
            self._ask(Message.EXIT, _START_SECONDS)
            self._is_open = False

    def stop(self) -> None:
        if self._server:
            processes.end(self._server)
            self._server.close()
            self._connection.close()
        self._server, self._is_open = None, False

    def open(self) -> None:
        if not self._server:
            self._connection, theirs = multiprocessing.Pipe()
            launch = replace(self._launch, function=f"{server.__name__}:serve", arguments=[theirs])
            self._server = processes.start(launch, server.__name__, "gguf", *OP_MODULES)
            theirs.close()
        if not self._is_open:
            self._clear_folder()
            if self._ask(Message.OPEN, _START_SECONDS) is not Message.DONE:
                said = last_lines(read_log(self._folder))
                raise NoDevice(f"the {self._target.label} backend did not start", detail=said)
            self._is_open = True

    def _ask(self, request: Graph | Message, seconds: float) -> Any:
        """Where the process ends instead of answering, this gives its exit status."""
        try:
            self._connection.send(request)
            if self._wait(seconds):
                return self._connection.recv()
        except (EOFError, ConnectionError):
            said = last_lines(read_log(self._folder))
            why = "did not start" if request is Message.OPEN else "was killed; is there enough memory?"
            raise NoDevice(f"a process of the {self._target.label} backend {why}", detail=said) from None
        self.stop()
        raise TimeoutError

    def _wait(self, seconds: float) -> bool:
        """Until the processes have worked or slept this long. To wait for a core is neither."""
        worked, slept, before = 0.0, 0.0, None
        while not self._connection.poll(_POLL_SECONDS):
            now = _cpu_seconds(self._server.pid if self._server else None)
            worked += min(max(now - before, 0), _POLL_SECONDS) if before is not None else 0
            slept, before = slept + _POLL_SECONDS if now == before else 0, now
            if max(worked, slept) >= seconds:
                return False
        return True

    def _clear_folder(self) -> None:
        (self._folder / LOG).write_bytes(b"")
        for path in (*self._folder.iterdir(), *self._folder.glob("work/*")):
            if path not in self._kept and path.is_file():
                path.unlink()
