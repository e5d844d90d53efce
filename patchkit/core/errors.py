"""An error is a value: what is wrong, where, and what to type next."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple


class Place(NamedTuple):
    """A file that the user can open, and a line in it (0 for the whole file)."""

    file: str
    line: int = 0

    def __str__(self) -> str:
        return f"{self.file}:{self.line}" if self.line else self.file


@dataclass(frozen=True)
class Problem:
    """One thing that is wrong."""

    message: str
    place: Place | None = None
    hint: str = ""
    detail: str = ""  # quoted source text, shown indented under the message
    kind: str = "error"  # a stable word for scripts: anchor, conflict, hand-edit, ...
    patches: tuple[str, ...] = ()


class PatchkitError(Exception):
    exit_status: int

    def __init__(
        self, problems: str | Iterable[Problem], place: Place | None = None, hint: str = "", detail: str = ""
    ) -> None:
        self.problems = [Problem(problems, place, hint, detail)] if isinstance(problems, str) else [*problems]
        super().__init__("; ".join(problem.message for problem in self.problems))


class Finding(PatchkitError):
    """The input was understood, and something in it is wrong: an anchor, a conflict, a failed case."""

    exit_status = 1


class BadInput(PatchkitError):
    """Wrong usage or unreadable input."""

    exit_status = 2


class CannotRun(PatchkitError):
    """The machine lacks something: a toolchain, a device, the network, disk space."""

    exit_status = 3
