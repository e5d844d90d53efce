"""What every operation returns, and how it is spelled as JSON."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Literal

from patchkit.core.errors import BadInput, CannotRun, Place, Problem
from patchkit.core.urls import without_logins


@dataclass(frozen=True, kw_only=True)
class Result:
    problems: list[Problem] = field(default_factory=list)
    warnings: list[Problem] = field(default_factory=list)

    @property
    def ok(self) -> bool:
        """Whether the command would exit with 0."""
        return not self.problems

    def to_json(self) -> dict[str, Any]:
        """What the command prints under --json."""
        problems = {"problems": [*map(problem_json, self.problems)]} if self.problems else {}
        return {"ok": self.ok, **self._json(), **problems}

    def _json(self) -> dict[str, Any]:
        return {}


class Failure(Result):
    """A finding stopped the operation, so there are only problems to report."""

    @property
    def ok(self) -> Literal[False]:
        return False


@contextmanager
def system_errors() -> Iterator[None]:
    """Turn the errors of the file system into patchkit's own."""
    try:
        yield
    except RuntimeError as error:
        if not str(error).startswith("Symlink loop"):  # how Path.resolve says it before Python 3.13
            raise
        raise BadInput(str(error)) from error
    except BrokenPipeError:
        raise  # the reader of the output has gone, so there is nobody to tell
    except OSError as error:
        place = Place(str(error.filename)) if error.filename else None
        raise CannotRun(error.strerror or str(error), place) from error


def problem_json(problem: Problem) -> dict[str, Any]:
    return {
        "kind": problem.kind,
        "message": without_logins(problem.message),
        "file": problem.place and from_cwd(problem.place.file),
        "line": problem.place and (problem.place.line or None),
        "patches": list(problem.patches),
        "detail": without_logins(problem.detail),
        "hint": without_logins(problem.hint),
    }


def from_cwd(path: str | os.PathLike[str]) -> str:
    """A path under the working folder is shown relative to it."""
    try:
        return os.fspath(path).removeprefix(os.getcwd() + os.sep)
    except FileNotFoundError:  # the working folder was one that a patch had made
        return os.fspath(path)
