"""Importing a fork over the patches of an earlier import, and keeping what people have added since."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import replace
from hashlib import sha256
from itertools import product
from typing import cast

from patchkit.core.editing.reassign import reassign
from patchkit.core.errors import Finding, Place, Problem
from patchkit.core.model import UNASSIGNED, Content, Hunk, Patch, Status, fingerprint
from patchkit.core.planning.plan import Plan
from patchkit.core.planning.view import PlacedHunk

# A checksum of each thing that an import wrote. The fork cannot tell, since its history may be rewritten.
Record = Set[str]
RECORD = "fork.sums"  # in the registry
# By patch, what tells its commit from others: the surest first, and last the name that its subject gives.
Marks = Mapping[str, Sequence[str]]

_FROM_COMMIT = ("subject", "body", "author")


def record_of(fresh: Plan, marks: Marks) -> Record:
    record = set()
    for patch in fresh.applied:
        record |= {_hunk_sum(patch.name, hunk) for hunk in patch.hunks}
        record |= {_sum(patch.name, key, getattr(patch, key)) for key in _FROM_COMMIT}
        record |= {_sum(patch.name, "requires", other) for other in patch.requires}
        record |= {_sum(patch.name, "commit", mark) for mark in marks.get(patch.name, ())}
    return record | {*map(_change_sum, fresh.placed())}


def kept_names(marks: Marks, record: Record) -> dict[str, str]:
    """Commits of one subject are numbered. Each keeps its number, which its `status` and the rest go with."""
    groups: dict[str, list[str]] = defaultdict(list)
    for name, (*_, subject) in marks.items():
        groups[subject].append(name)
    kept: dict[str, str] = {}
    for names in groups.values():
        free = [*names]
        for level, name in product(range(len(marks[names[0]])), names):
            olds = (old for old in free if _sum(old, "commit", marks[name][level]) in record)
            if name not in kept and (old := next(olds, None)):
                kept[name] = old
                free.remove(old)
        kept |= zip([it for it in names if it not in kept], free, strict=True)
    return kept


def reimported(old: Plan, fresh: Plan, record: Record, force: bool) -> Plan:
    """The hunks of `fresh`, in place of those of the patches of the same names and all unassigned ones.

    A hunk that was assigned to another patch since the last import goes there again.
    """
    if not force and (problems := [*_in_the_way(old, ())]):
        raise Finding(problems)
    moves, missing = _assigned(old, [it for it in fresh.placed() if _change_sum(it) in record], record)
    names = {*fresh.patches, UNASSIGNED, *moves.values()}
    replaced = [it for it in old.patches.values() if it.name in names]
    problems = [*_in_the_way(old, names), *_lost_hunks(old, replaced, fresh, record)]
    if problems := problems or [*_taken_out(old, fresh, missing)]:
        raise Finding(problems)
    updated = [_updated(it, fresh.patches.get(it.name), record) for it in replaced]
    plan = Plan(old.upstream, [*old.patches.values(), *fresh.patches.values(), *updated], like=fresh)
    placed = [replace(it, patch=moves[it]) if it in moves else it for it in fresh.placed()]
    staying = {it.patch for it in placed} | {it.name for it in plan.patches.values() if not it.is_applied}
    needs = [
        (patch.name, other)
        for patch in replaced
        for other in patch.requires
        if staying >= {patch.name, other} and _sum(patch.name, "requires", other) not in record
    ]
    changed = {name for name, _ in needs} | {patch.name for patch in updated if patch.after}
    changed |= {*moves.values(), *(it.patch for it in moves)}
    plan = reassign(plan, placed, changed, plan.patches, needs).check() if changed else plan
    return plan.with_patches(*(_with_comments(plan.patches[it.name], it) for it in replaced))


def _assigned(
    old: Plan, known: list[PlacedHunk], record: Record
) -> tuple[dict[PlacedHunk, str], list[PlacedHunk]]:
    """Of the changes that the last import made, those that another patch has now, and those that none has."""
    here: dict[str, list[PlacedHunk]] = defaultdict(list)
    for item in old.placed():
        here[item.origin.path].append(item)
    owners = {it: to.patch for it in known if (to := _holder(it, here[it.origin.path], record))}
    missing = [it for it in known if it not in owners]
    missing = [it for it in missing if not any(_has_lines(other, it) for other in here[it.origin.path])]
    for item in reversed(missing):  # in one patch, a change and its undoing cancel out again
        near = (it for it in known if it.origin == item.origin and (not it.change or _touches(it, item)))
        names = [name for it in near if (name := owners.get(it, it.patch)) in old.patches]
        owners[item] = names[-1] if names else item.patch
    return {it: name for it, name in owners.items() if name not in (it.patch, UNASSIGNED)}, missing


def _holder(item: PlacedHunk, here: list[PlacedHunk], record: Record) -> PlacedHunk | None:
    """The hunk that stands for this change of the fork's. `assign` may have joined it to another."""

    def distance(other: PlacedHunk) -> tuple[int, ...]:
        ours, theirs = ({*b"".join(_lines(it)).splitlines()} for it in (item, other))
        is_other = _effect(other) != _effect(item)
        return is_other, -len(ours & theirs), bool(other.change), other.patch != item.patch

    near = [it for it in here if _effect(it) == _effect(item) or _touches(it, item)]
    mine = [it for it in near if _hunk_sum(it.patch, it.hunk) not in record]
    found = [it for it in near if _has_lines(it, item)] or mine
    best = min(found, key=distance, default=None)
    return item if best and best not in mine else best


def _touches(one: PlacedHunk, other: PlacedHunk) -> bool:
    """A key starts with the number of upstream's line."""
    if not (one.change and other.change):
        return isinstance(one.hunk, Content)
    if one.text_of:  # a `content` that was edited since has other numbers
        return True
    changes = one.change, other.change
    ours, theirs = ([cast(int, key[0]) for key in (*it.removed, *it.added)] for it in changes)
    return min(ours) <= max(theirs) + 1 and min(theirs) <= max(ours) + 1


def _has_lines(whole: PlacedHunk, part: PlacedHunk) -> bool:
    if not (whole.change and part.change):
        return whole.hunk == part.hunk
    return all(inner in outer for inner, outer in zip(_lines(part), _lines(whole), strict=True))


def _updated(old: Patch, new: Patch | None, record: Record) -> Patch:
    if new is None:
        return replace(old, hunks=(), requires=())
    unedited = (key for key in _FROM_COMMIT if _sum(old.name, key, getattr(old, key)) in record)
    return replace(
        old,
        hunks=new.hunks,
        requires=new.requires,
        parked=None,
        status=Status.PENDING if old.status is Status.MERGED else old.status,
        **{key: getattr(new, key) for key in unedited},
    )


def _with_comments(new: Patch, old: Patch) -> Patch:
    """A hunk keeps its comments by its place."""
    commented = {hunk: hunk for hunk in old.hunks}
    return replace(new, hunks=tuple(commented.get(hunk, hunk) for hunk in new.hunks))


def _refusal(message: str, place: Place | None, hint: str, name: str) -> Problem:
    return Problem(message, place, hint, kind="exists", patches=(name,))


def _in_the_way(old: Plan, replaced: Collection[str]) -> Iterator[Problem]:
    for patch in (it for it in old.applied if it.hunks and it.name not in replaced):
        message = f"the registry has {patch.name}, so its tree would not be the fork's"
        yield _refusal(message, patch.place, "drop it, or import the fork into a new registry", patch.name)


def _lost_hunks(old: Plan, replaced: list[Patch], fresh: Plan, record: Record) -> Iterator[Problem]:
    known = {*record, *record_of(fresh, {})}
    coming = {*map(_effect, fresh.placed())}
    ours, theirs = old.view(), fresh.view()
    for patch in replaced:
        placed = {item.hunk: item for item in old.placements[patch.name].placed}
        for hunk in (it for it in patch.hunks if _hunk_sum(patch.name, it) not in known):
            item = placed.get(hunk)
            path = (item and ours.path_of(item.origin)) or hunk.file
            if not item or (_effect(item) not in coming and ours.get(path) != theirs.get(path)):
                message = (
                    f"{patch.name} has a change in {item.where if item else hunk.file} that the fork lacks"
                )
                hint = "commit it to the fork, or delete this hunk, and import again"
                yield _refusal(message, hunk.place, hint, patch.name)


def _taken_out(old: Plan, fresh: Plan, missing: Iterable[PlacedHunk]) -> Iterator[Problem]:
    """`missing` are changes that the last import made, and no hunk of the registry makes now."""
    for item in missing:
        path, patch = fresh.view().path_of(item.origin) or item.hunk.file, old.patches.get(item.patch)
        if old.view().get(path) != fresh.view().get(path) and not (patch and patch.parked):
            message = (
                f"{item.patch} had a change in {item.where} that was taken out here, and the fork still has"
            )
            hint = f"revert it in the fork; or, to take it back, delete {RECORD} and import again"
            yield _refusal(message, patch.place if patch else None, hint, item.patch)


def _lines(item: PlacedHunk) -> tuple[bytes, ...]:
    sides = (item.change.removed_lines, item.change.added_lines) if item.change else ()
    return tuple(b"".join(side) and b"".join([b"\n", *side]) for side in sides)


def _effect(item: PlacedHunk) -> object:
    """What a hunk does, whatever its anchor is."""
    return (item.hunk.file, item.splice) if item.splice else item.hunk


def _change_sum(item: PlacedHunk) -> str:
    """The same after a bump or a rebase."""
    return _sum(item.hunk.file, repr(_lines(item))) if item.change else _hunk_sum("", item.hunk)


def _hunk_sum(name: str, hunk: Hunk) -> str:
    return _sum(name, fingerprint(Patch("", hunks=(hunk,))))


def _sum(*parts: str) -> str:
    return sha256(repr(parts).encode()).hexdigest()[:16]
