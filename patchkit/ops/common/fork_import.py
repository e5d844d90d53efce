"""`import --fork`: a patch for each of a fork's own commits, and the rest as unassigned hunks."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from patchkit.core.editing.amend import hunk_error
from patchkit.core.editing.incremental import IncrementalPlan
from patchkit.core.errors import BadInput, Finding, Problem
from patchkit.core.files import Changes
from patchkit.core.fork.replay import Replayer, Step
from patchkit.core.fork.undone import Pruning
from patchkit.core.model import UNASSIGNED, Patch
from patchkit.core.planning.plan import Plan
from patchkit.formats.diff_import import replacement_patch, unique_names, without_replaced
from patchkit.formats.patch_reader import name_from_subject

if TYPE_CHECKING:
    from patchkit.branches.fork import Fork
    from patchkit.tree.history import LogEntry


@dataclass(frozen=True)
class ImportedCommit:
    entry: LogEntry
    outcome: str  # imported, upstream, reverted, revert, conflict, undone or empty
    patch: str = ""
    conflicts: Sequence[str] = ()  # the files in which a merge made something else of its change

    def to_json(self) -> dict[str, Any]:
        about = {"commit": self.entry.id, "subject": self.entry.subject, "outcome": self.outcome}
        return about | {"patch": self.patch or None, "conflicts": [*self.conflicts]}


def import_fork(plan: Plan, fork: Fork, force: bool) -> tuple[Plan, list[str], list[ImportedCommit]]:
    """The plan whose tree is the fork's tip, the names of its patches, and what became of each commit."""
    to_tip = fork.changes()
    _require_hunks_can_hold(to_tip)
    pruning = Pruning(Replayer(plan.upstream, to_tip), fork.commits())
    steps = pruning.pruned.steps
    entries = [entry for entry in fork.own if entry not in fork.cut_off]
    lasting = [entry for entry in entries if entry.id in steps and steps[entry.id].changes]
    names = unique_names(name_from_subject(entry.subject) for entry in lasting)
    name_of = {entry.id: name for entry, name in zip(lasting, names, strict=True)}
    work = [(_described(name_of[entry.id], entry), steps[entry.id]) for entry in lasting]
    work += [(Patch(UNASSIGNED), pruning.pruned.rest)] if pruning.pruned.rest.changes else []
    plan = _with_steps(_making_room(plan, [patch for patch, _ in work], force), work)
    if plan.changes() != to_tip:
        raise AssertionError("the patches do not give the fork's tree")
    commits = [_judged(entry, name_of.get(entry.id, ""), pruning, fork) for entry in entries]
    return plan, [patch.name for patch, _ in work], commits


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


def _making_room(plan: Plan, patches: list[Patch], force: bool) -> Plan:
    """Any hunk that stayed would be a difference from the fork."""
    without, _ = without_replaced(plan, patches, force)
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
    emptied = [replace(it, hunks=(), requires=(), after=()) for it in without.applied]
    return without.with_patches(*emptied)


def _with_steps(plan: Plan, work: list[tuple[Patch, Step]]) -> Plan:
    so_far = IncrementalPlan(plan)
    for patch, step in work:
        so_far.amend(replacement_patch(so_far.patches, patch), step.changes, None, step.renames)
    return so_far.whole().check()


def _judged(entry: LogEntry, patch: str, pruning: Pruning, fork: Fork) -> ImportedCommit:
    if entry.id in fork.taken:
        return ImportedCommit(entry, "upstream")
    first, last = pruning.whole.steps[entry.id], pruning.pruned.steps[entry.id]
    if patch:
        return ImportedCommit(entry, "imported", patch, last.conflicts)
    if not (first.sources or first.conflicts):
        return ImportedCommit(entry, "empty")
    if not (first.changes or first.conflicts):
        return ImportedCommit(entry, "upstream")
    if entry.id in (*pruning.reverts, *pruning.reverts.values()):
        return ImportedCommit(entry, "revert" if entry.id in pruning.reverts else "reverted")
    return ImportedCommit(entry, "conflict" if first.conflicts else "undone", conflicts=first.conflicts)
