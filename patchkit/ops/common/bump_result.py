"""What `bump` returns."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from patchkit.core.carry.results import HunkResult, PatchResult
from patchkit.core.model import Status
from patchkit.ops.common.carrying import hunk_json, tally
from patchkit.ops.common.furthest import Stop
from patchkit.ops.common.moved_tree import MovedTree
from patchkit.ops.common.result import Result
from patchkit.tree.history import LogEntry

if TYPE_CHECKING:
    from patchkit.ops.common.bump_verify import BumpVerification


@dataclass(frozen=True, kw_only=True)
class BumpResult(Result):
    old: str  # each a SPEC, without any login
    new: str
    patches: Sequence[PatchResult]
    still_parked: Sequence[str]  # those that were parked before, and so were not tried
    dry_run: bool
    written: bool
    moves_pin: bool  # false where the tree is its own upstream
    is_same_pin: bool
    tree_is_new: bool  # the tree holds the new upstream, or will once the result is written
    commits: Mapping[HunkResult, LogEntry]  # upstream's, by the hunk that each merged or broke
    tree: MovedTree
    verification: BumpVerification | None = None
    stopped_by: Stop | None = None  # with --furthest, if it did not go all the way
    reverted: Sequence[str] = ()  # the merged backports whose change upstream has reverted or rewritten
    lost: Sequence[str] = ()  # merged by an earlier bump, and not known to be in the new upstream

    @property
    def ok(self) -> bool:
        return not self.blocked and not self.problems

    @property
    def hunks(self) -> list[HunkResult]:
        return [hunk for patch in self.patches for hunk in patch.hunks]

    @property
    def blocked(self) -> list[str]:
        """The patches that are in conflict or under review, or require one that is."""
        return [it.patch.name for it in self.patches if it.is_stuck]

    def commit_behind(self, hunk: HunkResult) -> LogEntry | None:
        return self.commits.get(hunk)

    def _hunk_json(self, patch: str, hunk: HunkResult) -> dict[str, Any]:
        entry = self.commit_behind(hunk)
        return hunk_json(patch, hunk) | {"commit": entry and entry.id, "subject": entry and entry.subject}

    def _json(self) -> dict[str, Any]:
        stop = self.stopped_by
        return {
            "from": self.old,
            "to": self.new,
            "dry_run": self.dry_run,
            "written": self.written,
            "totals": tally(self.hunks),
            "parked": [*self.still_parked, *(self.blocked if self.written else ())],
            "patches": [
                {"name": it.patch.name, "outcome": patch_outcome(it), "waits_for": [*it.waits_for]}
                for it in self.patches
            ],
            "hunks": [self._hunk_json(it.patch.name, hunk) for it in self.patches for hunk in it.hunks],
            "reverted": [*self.reverted],
            "lost": [*self.lost],
            "entering": [*self.tree.entering],
            "leaving": [*self.tree.leaving],
            "verify": self.verification and self.verification.to_json(),
            "stopped_by": stop
            and {
                "commit": stop.entry.id,
                "subject": stop.entry.subject,
                "patches": [*stop.patches],
                "left": stop.left,
            },
            "problems": [],
        }


def patch_outcome(result: PatchResult) -> str:
    if result.is_stuck:
        return "conflict" if result.conflicts else "review" if result.stuck_hunks else "waiting"
    return "merged" if result.carried.status is Status.MERGED else "carried"
