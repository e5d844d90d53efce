"""What every operation returns, and how it is spelled as JSON."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

from patchkit.core.errors import Problem
from patchkit.core.urls import without_logins
from patchkit.ops.common.paths import from_cwd


@dataclass(frozen=True, kw_only=True)
class Result:
    problems: list[Problem] = field(default_factory=list)
    warnings: list[Problem] = field(default_factory=list)

    @property
    def ok(self) -> bool:
        """Whether the command would exit with 0."""
        return not self.problems

    def __bool__(self) -> bool:
        return self.ok

    def to_json(self) -> dict[str, Any]:
        """What the command prints under --json."""
        problems = {"problems": [*map(problem_json, self.problems)]} if self.problems else {}
        warnings = {"warnings": [*map(problem_json, self.warnings)]} if self.warnings else {}
        return {"ok": self.ok, **self._json(), **warnings, **problems}

    def _json(self) -> dict[str, Any]:
        return {}


class Failure(Result):
    """A finding stopped the operation, so there are only problems to report."""

    @property
    def ok(self) -> Literal[False]:
        return False

    def __bool__(self) -> Literal[False]:
        return False

    if not TYPE_CHECKING:  # a type checker would take it to mean that every field exists

        def __getattr__(self, name):
            problems = vars(self).get("problems", ())  # a copy has none while it is being made
            reasons = "; ".join(f"{it.place}: {it.message}" if it.place else it.message for it in problems)
            raise AttributeError(f"the result has no {name!r}, because the operation failed: {reasons}")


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
