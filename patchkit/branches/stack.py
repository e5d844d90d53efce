"""Planning the commits of the pull requests' branches, and the parents of each."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial

from patchkit.core.errors import Problem
from patchkit.core.files import Changes
from patchkit.core.model import UNASSIGNED, Patch
from patchkit.core.planning.plan import Plan

# The patches that a commit holds and that no other of them requires. () is the base.
Heads = tuple[str, ...]


@dataclass(frozen=True)
class PlannedCommit:
    heads: Heads
    parents: tuple[Heads, ...]
    changes: Changes  # from the first parent
    message: str
    author: str = ""
    stands_alone: bool = False


def local_dependencies(plan: Plan, patches: Iterable[Patch]) -> Iterator[Problem]:
    """A pull request cannot stand on something that never goes upstream."""
    local = {it.name for it in plan.patches.values() if it.status.stays_local} | {UNASSIGNED}
    for patch in patches:
        for name in sorted(plan.closure(patch.requires) & local):
            kind = (
                "belongs to no pull request"
                if name == UNASSIGNED
                else f"is {plan.patches[name].status.value}"
            )
            yield Problem(
                f"{patch.name} requires {name}, which {kind}, so its pull request could not stand alone",
                patch.place_of("requires"),
                f"make {patch.name} local too, or send {name} upstream",
                kind="requires-local",
                patches=(patch.name, name),
            )


def heads_below(plan: Plan, name: str) -> Heads:
    """The applied patches that this one stands on, without those that another of them requires."""
    below: set[str] = set()
    todo = [*plan.patches[name].requires]
    while todo:
        if (other := todo.pop()) not in below:
            below.add(other)
            todo += () if plan.patches[other].is_applied else plan.patches[other].requires
    applied = {other for other in below if plan.patches[other].is_applied}
    return tuple(sorted(applied.difference(*(plan.placements[other].sees for other in applied))))


def _changes_between(plan: Plan, parent: Heads, heads: Heads, marker: bytes) -> Changes:
    """Only the files of the patches that `heads` adds are woven."""
    added = plan.placed(plan.closure(heads) - plan.closure(parent))
    views = plan.view(parent), plan.view(heads)
    changes = {}
    for path in sorted({path for item in added for view in views if (path := view.path_of(item.origin))}):
        old, new = (view.file(it, marker) if (it := view.origin_at(path)) else None for view in views)
        if old != new:
            changes[path] = new
    return changes


def planned_commits(plan: Plan, marker: bytes) -> Iterator[PlannedCommit]:
    """A commit for each applied patch, and a merge below one that requires several. Parents come first."""
    below = {patch.name: heads_below(plan, patch.name) for patch in plan.applied}
    built_on = {(name,) for heads in below.values() for name in heads} | {*below.values()}
    step = partial(_changes_between, plan, marker=marker)
    merged: set[Heads] = set()
    for patch in plan.applied:
        heads = below[patch.name]
        if len(heads) > 1 and heads not in merged:
            merged.add(heads)
            message = f"Merge {', '.join(heads[:-1])} and {heads[-1]}\n"
            yield PlannedCommit(heads, tuple((name,) for name in heads), step(heads[:1], heads), message)
        body = patch.body.replace("\r\n", "\n").replace("\0", "").strip("\n").rstrip()
        message = f"{patch.subject}\n\n{body}\n" if body else f"{patch.subject}\n"
        own = (patch.name,)
        yield PlannedCommit(
            own, (heads,), step(heads, own), message, patch.author, not heads and own not in built_on
        )
