"""`import --fork`: a patch for each of a fork's own commits, and the rest as unassigned hunks."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from patchkit.core.editing.amend import hunk_error
from patchkit.core.editing.incremental import IncrementalPlan
from patchkit.core.errors import BadInput, Finding, Problem
from patchkit.core.files import Changes
from patchkit.core.fork.reimport import Record, record_of, reimported
from patchkit.core.fork.replay import ForkCommit, Replayer, Step
from patchkit.core.fork.undone import Pruning
from patchkit.core.model import UNASSIGNED, Patch
from patchkit.core.planning.plan import Plan
from patchkit.formats.diff_import import replacement_patch, require_free_names, unique_names
from patchkit.formats.patch_reader import name_from_subject

if TYPE_CHECKING:
    from patchkit.branches.fork import Fork
    from patchkit.tree.history import LogEntry

RECORD = "fork.sums"  # in the registry


@dataclass(frozen=True)
class ImportedCommit:
    entry: LogEntry
    outcome: str  # imported, upstream, reverted, revert, conflict, redundant, undone or empty
    patch: str = ""
    conflicts: Sequence[str] = ()  # the files in which a merge made something else of its change

    def to_json(self) -> dict[str, Any]:
        about = {"commit": self.entry.id, "subject": self.entry.subject, "outcome": self.outcome}
        return about | {"patch": self.patch or None, "conflicts": [*self.conflicts]}


class ImportedFork(NamedTuple):
    plan: Plan  # its tree is the fork's tip
    names: list[str]
    commits: list[ImportedCommit]
    files: dict[str, bytes]  # to be saved with the patches


def import_fork(plan: Plan, folder: Path, fork: Fork, force: bool) -> ImportedFork:
    """`folder` is the registry's."""
    to_tip = fork.changes()
    _require_hunks_can_hold(to_tip)
    commits = {commit.id: commit for commit in fork.commits()}
    replayer = Replayer(plan.upstream, to_tip)
    pruning = Pruning(replayer, [*commits.values()])
    steps = pruning.pruned.steps
    entries = [entry for entry in fork.own if entry not in fork.cut_off]
    lasting = [entry for entry in entries if entry.id in steps and steps[entry.id].changes]
    names = unique_names(name_from_subject(entry.subject) for entry in lasting)
    name_of = {entry.id: name for entry, name in zip(lasting, names, strict=True)}
    work = [(_described(name_of[entry.id], entry), steps[entry.id]) for entry in lasting]
    work += [(Patch(UNASSIGNED), pruning.pruned.rest)] if pruning.pruned.rest.changes else []
    _require_room(plan, [patch for patch, _ in work], force)
    fresh = _with_steps(Plan(plan.upstream, [], like=plan), work)
    plan = reimported(plan, fresh, _read_record(folder))
    made = plan.changes()
    if wrong := [path for path in {*made, *to_tip} if made.get(path, "") != to_tip.get(path, "")]:
        raise AssertionError(f"the patches do not give the fork's {min(wrong)}")

    def judged(entry: LogEntry) -> ImportedCommit:
        if entry.id in name_of:
            return ImportedCommit(entry, "imported", name_of[entry.id], steps[entry.id].conflicts)
        if entry.id in fork.taken:
            return ImportedCommit(entry, "upstream")
        outcome = _why_skipped(entry, commits[entry.id], replayer, pruning, fork)
        conflicts = pruning.whole.steps[entry.id].conflicts or steps[entry.id].conflicts
        return ImportedCommit(entry, outcome, conflicts=conflicts if outcome == "conflict" else ())

    files = {RECORD: "".join(f"{it}\n" for it in sorted(record_of(fresh))).encode()} if work else {}
    return ImportedFork(plan, [patch.name for patch, _ in work], [*map(judged, entries)], files)


def _read_record(folder: Path) -> Record:
    path = folder / RECORD
    return set(path.read_text("latin-1").split()) if path.exists() else set()


def _require_hunks_can_hold(changes: Changes) -> None:
    hint = "change that in a commit on top of the fork, and make it TIP"
    if problems := [
        Problem(f"no hunk can hold the change to {path!r}, which {fault}", hint=hint)
        for path, file in changes.items()
        if (fault := hunk_error(path, file))
    ]:
        raise BadInput(problems)


def _described(name: str, entry: LogEntry) -> Patch:
    body = entry.body.replace("\r\n", "\n").strip("\n")
    return Patch(name, entry.subject, body=body and f"{body}\n", author=entry.author)


def _require_room(plan: Plan, patches: list[Patch], force: bool) -> None:
    """Any hunk that stayed would be a difference from the fork."""
    require_free_names(plan, patches, force)
    replaced = {UNASSIGNED, *(patch.name for patch in patches)} if force else set()
    if in_the_way := [it for it in plan.applied if it.hunks and it.name not in replaced]:
        hint = "drop it, or import the fork into a new registry"
        raise Finding(
            Problem(
                f"the registry has {it.name}, so its tree would not be the fork's",
                it.place,
                hint,
                kind="exists",
                patches=(it.name,),
            )
            for it in in_the_way
        )


def _with_steps(plan: Plan, work: list[tuple[Patch, Step]]) -> Plan:
    so_far = IncrementalPlan(plan)
    for patch, step in work:
        so_far.amend(replacement_patch(so_far.patches, patch), step.changes, None, step.renames)
    return so_far.whole().check()


def _why_skipped(
    entry: LogEntry, commit: ForkCommit, replayer: Replayer, pruning: Pruning, fork: Fork
) -> str:
    if not commit.changes:
        return "empty"
    if entry.id in (*pruning.reverts, *pruning.reverts.values()):
        return "revert" if entry.id in pruning.reverts else "reverted"
    # If upstream had the result all along, the commit only undoes something that the fork did.
    if replayer.has_result(replayer.base, commit) and not replayer.has_result(
        fork.upstream_of(entry), commit
    ):
        return "upstream"
    if pruning.whole.steps[entry.id].conflicts or pruning.pruned.steps[entry.id].conflicts:
        return "conflict"
    return "redundant" if replayer.has_result(replayer.tip, commit) else "undone"
