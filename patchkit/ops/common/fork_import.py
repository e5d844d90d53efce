"""`import --fork`: a patch for each of a fork's own commits, and the rest as unassigned hunks."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from patchkit.core.editing.amend import hunk_error
from patchkit.core.editing.incremental import IncrementalPlan
from patchkit.core.errors import BadInput, Problem
from patchkit.core.files import Changes
from patchkit.core.fork.reimport import RECORD, Record, kept_names, record_of, reimported
from patchkit.core.fork.replay import ForkCommit, Replayer, Step
from patchkit.core.fork.undone import Pruning
from patchkit.core.model import UNASSIGNED, Patch
from patchkit.core.planning.plan import Plan
from patchkit.formats.diff_import import replacement_patch, require_free_names, unique_names
from patchkit.formats.patch_reader import name_from_subject

if TYPE_CHECKING:
    from patchkit.branches.fork import Fork
    from patchkit.tree.history import LogEntry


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
    marks = {name: _marks(entry, steps[entry.id]) for entry, name in zip(lasting, names, strict=True)}
    kept = kept_names(marks, record := _read_record(folder))
    name_of = {entry.id: kept[name] for entry, name in zip(lasting, names, strict=True)}
    work = [(patch_of_commit(name_of[entry.id], entry), steps[entry.id]) for entry in lasting]
    work += [(Patch(UNASSIGNED), pruning.pruned.rest)] if pruning.pruned.rest.changes else []
    require_free_names(plan, [patch for patch, _ in work], force)
    fresh = _with_steps(Plan(plan.upstream, [], like=plan), work)
    plan = reimported(plan, fresh, record, force)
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

    record = record_of(fresh, {kept[name]: it for name, it in marks.items()})
    files = {RECORD: "".join(f"{it}\n" for it in sorted(record)).encode()} if work else {}
    names = [*dict.fromkeys([*(patch.name for patch, _ in work), *plan.patches])]
    return ImportedFork(
        plan, [it for it in names if plan.placements[it].placed], [*map(judged, entries)], files
    )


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


def patch_of_commit(name: str, entry: LogEntry) -> Patch:
    body = entry.body.replace("\r\n", "\n").strip("\n")
    return Patch(name, entry.subject, body=body and f"{body}\n", author=entry.author)


def _marks(entry: LogEntry, step: Step) -> list[str]:
    """A rebase changes a commit's id, and seldom its message or its files."""
    files = repr(sorted(step.changes))
    return [entry.id, entry.body + files, files, entry.body, name_from_subject(entry.subject)]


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
