"""Runs graph after graph on one build, in a process that is replaced when a graph kills or spoils it."""

from __future__ import annotations

import multiprocessing
from dataclasses import replace
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any

from patchkit.core.errors import CannotRun
from patchkit.difftest import processes
from patchkit.difftest.cases import Case
from patchkit.difftest.driver import server
from patchkit.difftest.driver.job import Job
from patchkit.difftest.driver.server import Message
from patchkit.difftest.processes import LOG, ProcessExit, last_lines, read_log
from patchkit.difftest.running.exits import judge_run
from patchkit.difftest.running.launching import prepare
from patchkit.difftest.runs import CaseRun, Cause
from patchkit.difftest.target import Target
from patchkit.graphs.builder import Headers
from patchkit.graphs.definitions import OP_MODULES
from patchkit.graphs.graph import Graph

_START_SECONDS = 120


class NoDevice(CannotRun):
    """Nothing can run on this build."""


class Worker:
    def __init__(self, target: Target, job: Job, folder: Path) -> None:
        self._target, self.job, self._folder = target, job, folder
        launch = prepare(job, target, (), folder)
        # Idle threads must not spin, since every core has a worker.
        self._launch = replace(launch, env={"OMP_WAIT_POLICY": "passive", **launch.env})
        self._kept = {*folder.iterdir(), folder / LOG}
        self._server: BaseProcess | None = None
        self._is_open = False

    def headers(self) -> Headers:
        self._open()
        headers: Headers = self._ask(Message.HEADERS, _START_SECONDS)
        return headers

    def run(self, case: Case, graph: Graph, seconds: float) -> CaseRun:
        """Judged as a case's run is, so it raises as that does. It raises TimeoutError too."""
        self._open()
        self._clear_folder()
        answer = self._ask(graph, seconds)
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
                self.restart()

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

    def _open(self) -> None:
        if not self._server:
            self._connection, theirs = multiprocessing.Pipe()
            launch = replace(self._launch, function=f"{server.__name__}:serve", arguments=[theirs])
            self._server = processes.start(launch, server.__name__, *OP_MODULES)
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
            if self._connection.poll(seconds):
                return self._connection.recv()
        except (EOFError, ConnectionError):
            said = last_lines(read_log(self._folder))
            raise NoDevice(
                "a process of the sweep was killed; is there enough memory?", detail=said
            ) from None
        self.stop()
        raise TimeoutError

    def _clear_folder(self) -> None:
        (self._folder / LOG).write_bytes(b"")
        for path in self._folder.iterdir():
            if path not in self._kept and path.is_file():
                path.unlink()
