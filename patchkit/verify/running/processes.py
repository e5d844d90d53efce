"""Each run has a process of its own, forked from one that has already imported NumPy."""

from __future__ import annotations

import contextlib
import multiprocessing
import os
import signal
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess
from pathlib import Path

LOG = "log"
STOPPED_FROM_OUTSIDE = {-signal.SIGKILL, -signal.SIGTERM, -signal.SIGINT, -signal.SIGHUP}  # as exit statuses


@dataclass(frozen=True)
class Launch:
    folder: Path  # its output goes to LOG there, and it works in a folder inside
    env: Mapping[str, str]  # all of it
    timeout: float
    command: Sequence[str] = ()
    function: Callable[[Path], None] | None = None  # called with `folder` where there is no command


@dataclass(frozen=True)
class ProcessExit:
    status: int  # minus the signal's number, if one ended it
    log: str
    timed_out: bool = False
    folder: Path = Path()  # its launch's

    @property
    def cause(self) -> str:
        return (
            f"exit status {self.status}" if self.status >= 0 else signal.strsignal(-self.status) or "a signal"
        )


def run_all(launches: Sequence[Launch], jobs: int) -> Iterator[tuple[int, ProcessExit]]:
    """Each launch's index and exit, as it ends."""
    waiting = deque(enumerate(launches))
    running: dict[BaseProcess, tuple[int, float]] = {}
    try:
        while waiting or running:
            while waiting and len(running) < jobs:
                index, launch = waiting.popleft()
                running[start(launch)] = index, time.monotonic() + launch.timeout
            soonest = min(deadline for _, deadline in running.values())
            ended = wait([process.sentinel for process in running], max(0, soonest - time.monotonic()))
            for process, (index, deadline) in list(running.items()):
                if process.sentinel in ended or time.monotonic() >= deadline:
                    timed_out = process.sentinel not in ended
                    status = end(process)
                    del running[process]
                    folder = launches[index].folder
                    yield index, ProcessExit(status, read_log(folder), timed_out, folder)
    finally:
        for process in running:
            end(process)


def read_log(folder: Path) -> str:
    return (folder / LOG).read_text("utf-8", "replace") if (folder / LOG).exists() else ""


def start(launch: Launch, *modules: str) -> BaseProcess:
    """If it is the first, all later ones find these modules imported too."""
    # These import this module, and some need NumPy.
    from patchkit.verify.backends import ggml
    from patchkit.verify.driver import graph, worker

    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([worker.__name__, graph.__name__, ggml.__name__, "numpy.random", *modules])
    process = context.Process(target=_enter, args=(launch,))
    process.start()
    return process


def end(process: BaseProcess) -> int:
    """End it, with whatever it started."""
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid or 0, signal.SIGKILL)
    process.kill()
    process.join()
    return process.exitcode or 0


def _enter(launch: Launch) -> None:
    os.setsid()
    with contextlib.suppress(ImportError):  # without it, a crash may leave a core file
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    log = os.open(launch.folder / LOG, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(log, 1)
    os.dup2(log, 2)
    (launch.folder / "work").mkdir(exist_ok=True)
    os.chdir(launch.folder / "work")
    os.environ.clear()
    os.environ.update(launch.env)
    if launch.command:
        os.execvp(launch.command[0], list(launch.command))
    elif launch.function:
        launch.function(launch.folder)


def last_lines(log: str, count: int = 6) -> str:
    return "\n".join(line[:300] for line in [*filter(str.strip, log.splitlines())][-count:])
