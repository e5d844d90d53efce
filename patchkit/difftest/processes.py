"""Every test has a process of its own, forked from one that has already imported NumPy."""

from __future__ import annotations

import contextlib
import multiprocessing
import os
import re
import signal
import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from multiprocessing import forkserver
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess
from pathlib import Path
from pkgutil import resolve_name
from types import ModuleType

LOG = "log"
# As exit statuses. Windows lacks two of them, and `report` imports this there.
STOPPED_FROM_OUTSIDE = {-it for it in signal.Signals if it.name in ("SIGKILL", "SIGTERM", "SIGINT", "SIGHUP")}

_PRELOADED = (
    *(f"{__package__}.{it}" for it in ("quiet_numpy", "driver.worker", "driver.graph")),
    "numpy.random",
)
_ESCAPES = re.compile(
    r"\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b\n]*(\x07|\x1b\\)?|[\x00-\x08\x0b-\x1f\x7f-\x9f]"
)
_GRACE = 2  # seconds in which a build tool can stop its own children
_KEPT_BYTES = 16 << 20  # of a log's end
_STARTING = threading.Lock()


@dataclass(frozen=True)
class Launch:
    folder: Path  # its output goes to LOG there
    env: Mapping[str, str]  # all of it
    timeout: float
    command: Sequence[str] = ()
    function: str = ""  # as module:name. With no command, it is called with `folder` and `arguments`
    arguments: Sequence[object] = ()
    cwd: Path | None = None  # by default, work/ in the folder


@dataclass(frozen=True)
class ProcessExit:
    status: int  # minus the signal's number, if one ended it
    log: str
    timed_out: bool = False
    folder: Path = Path()  # its launch's
    seconds: float = 0

    @property
    def cause(self) -> str:
        return (
            f"exit status {self.status}" if self.status >= 0 else signal.strsignal(-self.status) or "a signal"
        )


def run_all(launches: Sequence[Launch], jobs: int) -> Iterator[tuple[int, ProcessExit]]:
    """Each launch's index and exit, as it ends."""
    waiting = deque(enumerate(launches))
    running: dict[BaseProcess, tuple[int, Launch, float]] = {}  # with the time at which each started
    try:
        while waiting or running:
            while waiting and len(running) < jobs:
                index, launch = waiting.popleft()
                running[start(launch)] = index, launch, time.monotonic()
            soonest = min(since + launch.timeout for _, launch, since in running.values())
            ended = wait([process.sentinel for process in running], max(0, soonest - time.monotonic()))
            for process, (index, launch, since) in list(running.items()):
                if (has_ended := process.sentinel in ended) or time.monotonic() >= since + launch.timeout:
                    status, seconds = end(process), time.monotonic() - since
                    del running[process]
                    log = read_log(launch.folder)
                    yield index, ProcessExit(status, log, not has_ended, launch.folder, seconds)
    finally:
        for process in running:
            end(process)


def read_log(folder: Path) -> str:
    with contextlib.suppress(FileNotFoundError), (folder / LOG).open("rb") as log:
        log.seek(max(0, log.seek(0, os.SEEK_END) - _KEPT_BYTES))
        return plain(log.read().decode("utf-8", "replace"))
    return ""


def plain(output: str) -> str:
    """Without what a terminal would obey."""
    return _ESCAPES.sub("", output)


def search_variable() -> str:
    """The one that tells the dynamic loader where libraries are."""
    return "DYLD_LIBRARY_PATH" if sys.platform == "darwin" else "LD_LIBRARY_PATH"


def start_server(*modules: str) -> None:
    """The process that all others are forked from. If it is new, it imports these while we go on."""
    forkserver.set_forkserver_preload([*_PRELOADED, *modules])
    forkserver.ensure_running()


def start(launch: Launch, *modules: str) -> BaseProcess:
    start_server(*modules)
    process = multiprocessing.get_context("forkserver").Process(target=_enter, args=(launch,))
    with _STARTING:  # multiprocessing would have the child run the caller's script again
        main, sys.modules["__main__"] = sys.modules["__main__"], ModuleType("__main__")
        try:
            process.start()
        finally:
            sys.modules["__main__"] = main
    return process


def end(process: BaseProcess) -> int:
    """End it, with whatever it started."""
    for number, patience in ((signal.SIGTERM, _GRACE), (signal.SIGKILL, 0)):
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid or 0, number)
        process.join(patience)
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
    os.chdir(launch.cwd or launch.folder / "work")
    os.environ.clear()
    os.environ.update(launch.env)
    if launch.command:
        _end_with_parent()
        # Python ignores them, and a program would inherit that.
        for number in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(number, signal.SIG_DFL)
        os.execvp(launch.command[0], list(launch.command))
    threading.Thread(target=_kill_group_after_parent, daemon=True).start()
    resolve_name(launch.function)(launch.folder, *launch.arguments)


def _kill_group_after_parent() -> None:
    """A kernel that loops for ever would never notice that we were killed, here or under QEMU."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os.killpg(0, signal.SIGKILL)


def _end_with_parent() -> None:
    """If we are killed, a command must not go on writing to a tree that the next run will use."""
    parent = multiprocessing.parent_process()
    watch = "exec 3<&0; (trap '' TERM; read -r _ <&3; kill -TERM 0; sleep 1; kill -KILL 0) >/dev/null 2>&1 &"
    subprocess.run(["/bin/sh", "-c", watch], stdin=parent.sentinel if parent else None, check=True)


def last_lines(log: str, count: int = 6) -> str:
    return "\n".join(line[:300] for line in [*filter(str.strip, log.splitlines())][-count:])
