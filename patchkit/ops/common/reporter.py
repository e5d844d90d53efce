"""How an operation tells its caller what is going on, before there is a result."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, Protocol

from patchkit.core.errors import Problem
from patchkit.core.urls import without_logins


class Reporter(Protocol):
    def note(self, message: str) -> object: ...

    def warn(self, problems: Iterable[Problem]) -> None: ...

    def task(self, label: str, total: int) -> AbstractContextManager[Callable[[int], None]]:
        """A long job. Call what it yields with the size of each step."""

    def shell(self, command: str, folder: Path, env: Mapping[str, str]) -> int:
        """Run a command of the user's, whose output is progress too. Returns its exit status."""


class Progress(NamedTuple):
    """A step of a long job or, where `total` is None, a line of text."""

    message: str
    done: int = 0
    total: int | None = None


def as_warning(problem: Problem) -> Problem:
    """A problem with no kind of its own has the kind `error`, which a warning is not."""
    return replace(problem, kind="warning") if problem.kind == "error" else problem


class CallbackReporter:
    """Passes progress to a function, and keeps the warnings for the result."""

    def __init__(self, callback: Callable[[Progress], object] | None) -> None:
        self._callback = callback or (lambda progress: None)
        self.warnings: list[Problem] = []

    def note(self, message: str) -> None:
        self._callback(Progress(without_logins(message)))

    def warn(self, problems: Iterable[Problem]) -> None:
        self.warnings += map(as_warning, problems)

    @contextmanager
    def task(self, label: str, total: int) -> Iterator[Callable[[int], None]]:
        done = 0

        def advance(step: int) -> None:
            nonlocal done
            done += step
            self._callback(Progress(without_logins(label), done, total))

        advance(0)
        yield advance

    def shell(self, command: str, folder: Path, env: Mapping[str, str]) -> int:
        from subprocess import PIPE, STDOUT, Popen

        with Popen(command, shell=True, cwd=folder, env=env, stdout=PIPE, stderr=STDOUT) as process:
            for line in process.stdout or ():
                self.note(line.decode(errors="replace").rstrip("\r\n"))
        return process.returncode
