"""The result of carrying a hunk or a patch."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum

from patchkit.core.linediff import Splice
from patchkit.core.model import Hunk, Patch


class CarryOutcome(str, Enum):
    KEPT = "kept"
    REANCHORED = "re-anchored"
    MOVED = "moved"
    MERGED = "merged"
    CONFLICT = "conflict"


@dataclass(frozen=True)
class ConflictRegion:
    """The lines of a conflict in three versions: old upstream, new upstream and ours."""

    path: str  # in the new upstream
    old_start: int
    new_start: int
    old: tuple[bytes, ...]
    new: tuple[bytes, ...]
    ours: tuple[bytes, ...]
    above: tuple[bytes, ...] = ()  # a few lines on each side of `new`
    below: tuple[bytes, ...] = ()


@dataclass(frozen=True)
class HunkResult:
    hunk: Hunk
    outcome: CarryOutcome
    carried: tuple[Hunk, ...] = ()  # what takes the hunk's place
    note: str = ""  # why it is a conflict; for any other outcome, what a person should review
    old_line: int = 0  # these count from 1, and are 0 for a whole file
    new_path: str = ""
    new_line: int = 0
    regions: tuple[ConflictRegion, ...] = ()
    is_follow_on: bool = False  # a conflict only in that it builds on a required hunk which is in conflict
    landed: tuple[Splice, ...] = ()  # of a whole file in conflict, the changes that did find their place


@dataclass(frozen=True)
class PatchResult:
    patch: Patch
    hunks: tuple[HunkResult, ...]
    carried: Patch  # on the new upstream, less any hunk in conflict
    waits_for: tuple[str, ...] = ()  # the patches in conflict that it requires, directly or not

    @property
    def conflicts(self) -> list[HunkResult]:
        """Its own, which will not go away when the patches that it waits for are resolved."""
        return [it for it in self.hunks if it.outcome is CarryOutcome.CONFLICT and not it.is_follow_on]

    @property
    def is_stuck(self) -> bool:
        return bool(self.conflicts or self.waits_for)
