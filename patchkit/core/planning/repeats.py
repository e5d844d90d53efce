"""Hunks that fit, and would add lines a second time."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import cast

from patchkit.core.errors import Problem
from patchkit.core.model import Edit
from patchkit.core.planning.anchors import distinctiveness, seems_applied
from patchkit.core.planning.plan import Plan
from patchkit.core.planning.view import PlacedHunk
from patchkit.core.planning.weave import Key


def already_upstream(plan: Plan, marker: str) -> list[Problem]:
    """An insertion's anchor still fits once upstream has taken it, with or without the marker."""
    return [
        Problem(
            f"{item.where} already has what {item.patch} adds there",
            item.hunk.place,
            "if upstream took it, run `patchkit bump --from OLD --to NEW`; "
            "if it is meant twice, add upstream's copy to both `anchor` and `replace`",
            kind="already-applied",
            patches=(item.patch,),
        )
        for item in plan.placed()
        if _is_upstream(plan, item, marker.encode())
    ]


def _is_upstream(plan: Plan, item: PlacedHunk, marker: bytes) -> bool:
    if not isinstance(hunk := item.hunk, Edit) or item.origin.patch:
        return False
    return any(
        seems_applied(edit, plan.base.text(item.origin.path))
        and seems_applied(edit, plan.view(plan.patches[item.patch].requires).woven(item.origin).text)
        for edit in {hunk, replace(hunk, replace=hunk.replace.replace(marker, b""))}
    )


def added_by_both(hunks: Iterable[PlacedHunk], others: Iterable[PlacedHunk]) -> Iterator[Problem]:
    """Pairs that meet at one point, where half of what one adds is also in the other."""
    points = {(it.origin, it.text_of, point): it for it in hunks for point in _points(it)}
    for other in others:
        for item in filter(None, (points.get((other.origin, other.text_of, it)) for it in _points(other))):
            ours, theirs = _added(item), _added(other)
            if ours & theirs and 2 * len(ours & theirs) >= min(len(ours), len(theirs)):
                yield Problem(
                    f"conflict in {item.where}: {item.patch} and {other.patch} add the same line there",
                    hint="import only one of them, or make the second diff on top of the first",
                    kind="conflict",
                    patches=(item.patch, other.patch),
                )


def _points(item: PlacedHunk) -> list[Key]:
    """The lines below which the hunk adds."""
    if item.change and item.change.removed:
        return [(cast(int, item.change.removed[0][0]) - 1,), item.change.removed[-1]]
    return [item.inserted[:-1]] if item.inserted else []


def _added(item: PlacedHunk) -> set[bytes]:
    lines = item.change.added_lines if item.change else ()
    return {b"".join(line.split()) for line in lines if distinctiveness(line)}
