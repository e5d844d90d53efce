"""Importing a fork over the patches of an earlier import, and keeping what people have added since."""

from __future__ import annotations

from collections.abc import Iterator, Set
from dataclasses import replace
from hashlib import sha256

from patchkit.core.editing.reassign import reassign
from patchkit.core.errors import Finding, Problem
from patchkit.core.model import UNASSIGNED, Hunk, Patch, Status, fingerprint
from patchkit.core.planning.plan import Plan
from patchkit.core.planning.view import PlacedHunk

# A checksum of each thing that an import wrote. The fork cannot tell, since its history may be rewritten.
Record = Set[str]

_FROM_COMMIT = ("subject", "body", "author")


def record_of(fresh: Plan) -> Record:
    record = set()
    for patch in fresh.applied:
        record |= {*map(_hunk_sum, patch.hunks)}
        record |= {_sum(patch.name, key, getattr(patch, key)) for key in _FROM_COMMIT}
        record |= {_sum(patch.name, "requires", other) for other in patch.requires}
    return record


def reimported(old: Plan, fresh: Plan, record: Record) -> Plan:
    """The hunks of `fresh`, in place of those of the patches of the same names and all unassigned ones."""
    replaced = [it for it in old.patches.values() if it.name in fresh.patches or it.name == UNASSIGNED]
    if problems := [*_lost_hunks(old, replaced, fresh, record)]:
        raise Finding(problems)
    updated = [_updated(it, fresh.patches.get(it.name, Patch(it.name)), record) for it in replaced]
    plan = Plan(old.upstream, [*old.patches.values(), *fresh.patches.values(), *updated], like=fresh)
    staying = {name for name, patch in plan.patches.items() if patch.hunks or not patch.is_applied}
    needs = [
        (patch.name, other)
        for patch in replaced
        for other in patch.requires
        if staying >= {patch.name, other} and _sum(patch.name, "requires", other) not in record
    ]
    changed = {name for name, _ in needs} | {patch.name for patch in updated if patch.after}
    return reassign(plan, fresh.placed(), changed, plan.patches, needs).check() if changed else plan


def _updated(old: Patch, new: Patch, record: Record) -> Patch:
    unedited = (key for key in _FROM_COMMIT if _sum(old.name, key, getattr(old, key)) in record)
    commented = {hunk: hunk for hunk in old.hunks}  # a hunk keeps its comments by its place
    return replace(
        old,
        hunks=tuple(commented.get(hunk, hunk) for hunk in new.hunks),
        requires=new.requires,
        parked=None,
        status=Status.PENDING if old.status is Status.MERGED else old.status,
        **{key: getattr(new, key) for key in unedited},
    )


def _lost_hunks(old: Plan, replaced: list[Patch], fresh: Plan, record: Record) -> Iterator[Problem]:
    known = {*record, *record_of(fresh)}
    coming = {*map(_effect, fresh.placed())}
    ours, theirs = old.view(), fresh.view()
    for patch in replaced:
        placed = {item.hunk: item for item in old.placements[patch.name].placed}
        for hunk in (it for it in patch.hunks if _hunk_sum(it) not in known):
            item = placed.get(hunk)
            path = (item and ours.path_of(item.origin)) or hunk.file
            if not item or (_effect(item) not in coming and ours.get(path) != theirs.get(path)):
                yield Problem(
                    f"{patch.name} has a change in {item.where if item else hunk.file} that the fork lacks",
                    hunk.place,
                    "commit it to the fork, or delete this hunk, and import again",
                    kind="exists",
                    patches=(patch.name,),
                )


def _effect(item: PlacedHunk) -> object:
    """What a hunk does, whatever its anchor is."""
    return (item.hunk.file, item.splice) if item.splice else item.hunk


def _hunk_sum(hunk: Hunk) -> str:
    return fingerprint(Patch("", hunks=(hunk,)))


def _sum(*parts: str) -> str:
    return sha256(repr(parts).encode()).hexdigest()[:16]
