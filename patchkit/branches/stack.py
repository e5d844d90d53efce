"""Which commits a registry's pull requests consist of."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache

from patchkit.core.errors import Problem
from patchkit.core.files import Changes
from patchkit.core.model import UNASSIGNED, Patch, Status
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
    for patch in patches:
        for name in sorted(plan.closure(patch.requires)):
            if plan.patches[name].status is Status.LOCAL or name == UNASSIGNED:
                kind = "belongs to no pull request" if name == UNASSIGNED else "is local"
                yield Problem(
                    f"{patch.name} requires {name}, which {kind}, so its pull request could not stand alone",
                    patch.place_of("requires"),
                    f"make {patch.name} local too, or send {name} upstream",
                    kind="requires-local",
                    patches=(patch.name, name),
                )


def heads_below(plan: Plan, name: str) -> Heads:
    below = {other for other in plan.closure(plan.patches[name].requires) if plan.patches[other].is_applied}
    return tuple(sorted(below - plan.closure(it for other in below for it in plan.patches[other].requires)))


def drafts(plan: Plan, marker: bytes) -> Iterator[PlannedCommit]:
    """A commit for each applied patch, and a merge below one that requires several. Parents come first."""
    below = {patch.name: heads_below(plan, patch.name) for patch in plan.applied}
    built_on = {(name,) for heads in below.values() for name in heads} | {*below.values()}
    remembered = cache(lambda heads: plan.changes(heads, marker))

    def step(parent: Heads, heads: Heads) -> Changes:
        old = remembered(parent)
        new = remembered(heads) if heads in built_on else plan.changes(heads, marker)
        undone = {path: plan.upstream.get(path) for path in old if path not in new}
        return undone | {path: file for path, file in new.items() if path not in old or old[path] != file}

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
