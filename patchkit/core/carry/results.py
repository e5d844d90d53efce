"""The result of carrying a hunk or a patch."""

from __future__ import annotations

from dataclasses import dataclass, replace
from enum import Enum

from patchkit.core.carry.surroundings import LineRange
from patchkit.core.linediff import Splice
from patchkit.core.model import Hunk, Patch
from patchkit.core.scopes.blocks import BlockKind
from patchkit.core.scopes.comments import code_of


class CarryOutcome(str, Enum):
    KEPT = "kept"
    REANCHORED = "re-anchored"
    MOVED = "moved"
    MERGED = "merged"
    REVIEW = "review"
    CONFLICT = "conflict"


@dataclass(frozen=True, eq=False)
class CarriedChange:
    """One change of lines, and the place that is proposed for it in the new tree."""

    old: LineRange
    ours: tuple[bytes, ...]  # what takes the place of `old`
    place: LineRange
    lines: tuple[bytes, ...] | None = None  # what takes the place of `place`; None if upstream has it already
    doubt: str = ""  # about the place

    @property
    def is_only_comment(self) -> bool:
        """A change of comments or spacing means the same under any condition, and beside any code."""
        scopes = (it.outline.scope_above(it.start) for it in (self.old, self.place))
        is_quoted = any(it.kind in (BlockKind.STRING, BlockKind.COMMENT) for scope in scopes for it in scope)
        return not is_quoted and code_of(self.old.path, self.old.lines) == code_of(self.old.path, self.ours)

    @property
    def old_splice(self) -> Splice:
        return Splice(self.old.start, self.old.end, self.ours)

    @property
    def new_splice(self) -> Splice:
        return Splice(self.place.start, self.place.end, self.lines or ())


Doubt = tuple[CarriedChange, str]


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
    note: str = ""  # why it is a conflict; for any other outcome, why it is not proved
    old_line: int = 0  # these count from 1, and are 0 for a whole file
    new_path: str = ""
    new_line: int = 0
    regions: tuple[ConflictRegion, ...] = ()
    is_follow_on: bool = False  # a conflict only in that it builds on a required hunk which is in conflict
    landed: tuple[Splice, ...] = ()  # of a whole file in conflict, the changes that did find their place
    has_moved: bool = False  # to another file, or past another function
    proposal: CarryOutcome | None = None  # under review, the outcome that it has once it is accepted

    @property
    def is_merged(self) -> bool:
        return CarryOutcome.MERGED in (self.outcome, self.proposal)

    @property
    def is_stuck(self) -> bool:
        return self.outcome in (CarryOutcome.REVIEW, CarryOutcome.CONFLICT)

    def carried_as(self, *hunks: Hunk) -> HunkResult:
        outcome = CarryOutcome.KEPT if hunks == (self.hunk,) else CarryOutcome.REANCHORED
        is_moved = self.new_path != self.hunk.file
        return replace(self, outcome=CarryOutcome.MOVED if is_moved else outcome, carried=hunks)

    def doubted(self, *reasons: str) -> HunkResult:
        """With more reasons for a review. A conflict has reason enough."""
        notes = dict.fromkeys(it for text in (self.note, *reasons) if text for it in text.split("; "))
        return self if self.outcome is CarryOutcome.CONFLICT else replace(self, note="; ".join(notes))

    def held_for_review(self) -> HunkResult:
        """If it is not proved, `carried` becomes a proposal."""
        if self.is_stuck or not self.note:
            return self
        return replace(self, outcome=CarryOutcome.REVIEW, proposal=self.outcome)


@dataclass(frozen=True)
class PatchResult:
    patch: Patch
    hunks: tuple[HunkResult, ...]
    carried: Patch  # on the new upstream, less any hunk in conflict
    waits_for: tuple[str, ...] = ()  # the stuck patches that it requires, directly or not

    @property
    def stuck_hunks(self) -> list[HunkResult]:
        """Its own, which will not go away when the patches that it waits for are resolved."""
        return [it for it in self.hunks if it.is_stuck and not it.is_follow_on]

    @property
    def conflicts(self) -> list[HunkResult]:
        return [it for it in self.stuck_hunks if it.outcome is CarryOutcome.CONFLICT]

    @property
    def is_stuck(self) -> bool:
        return bool(self.stuck_hunks or self.waits_for)
