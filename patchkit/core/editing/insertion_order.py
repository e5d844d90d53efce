"""Using `after` to keep insertions in their order, when the names that decided it change."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import combinations

from patchkit.core import graph
from patchkit.core.errors import Finding, Problem
from patchkit.core.model import UNASSIGNED, Patch
from patchkit.core.planning.plan import Plan
from patchkit.core.planning.view import PlacedHunk


def neighbours(placed: Iterable[PlacedHunk]) -> list[tuple[PlacedHunk, PlacedHunk]]:
    """Pairs of insertions by one line of upstream, each pair in its order.

    Outer ones come before those inside them, and near ones before far ones, since `after` is transitive.
    """
    points: dict[object, list[PlacedHunk]] = defaultdict(list)
    for item in sorted((item for item in placed if item.inserted), key=lambda item: item.inserted):
        points[item.origin, item.text_of, item.inserted[0]].append(item)
    pairs = [
        (len(first.inserted) + len(second.inserted), j - i, first, second)
        for items in points.values()
        for (i, first), (j, second) in combinations(enumerate(items), 2)
        if first.patch != second.patch
    ]
    return [pair[2:] for pair in sorted(pairs, key=lambda pair: pair[:2])]


def put_after(patches: Mapping[str, Patch], first: str, second: str) -> Patch | None:
    """The second patch, with `after` the first. None if it has that already, or cannot have it."""
    is_cycle = second in graph.closure(patches, [first], graph.predecessors)
    if is_cycle or first == UNASSIGNED or first in patches[second].after:
        return None
    return replace(patches[second], after=(*patches[second].after, first))


def in_old_order(old: Plan, new: Plan, renamed: Mapping[str, str], hint: str) -> Plan:
    """`new` has the hunks of `old`, or some of them. It gets the `after` that keeps their order.

    That may be impossible, as one `after` holds at every point where the two patches meet.
    """
    pairs = neighbours(old.placed())
    while swapped := [*_swapped(pairs, new, renamed)]:
        ordered = (put_after(new.patches, first.patch, second.patch) for first, second in swapped)
        if (patch := next(filter(None, ordered), None)) is None:
            first, second = swapped[0]
            cause = f"the lines of {first.patch} and {second.patch} in {second.hunk.file} would swap"
            raise _impossible(Problem(cause, second.hunk.place, patches=(first.patch, second.patch)), hint)
        new = new.with_patches(patch)
    broken = {renamed.get(name, name) for problem in old.problems for name in problem.patches}
    if problem := next((it for it in new.problems if broken.isdisjoint(it.patches)), None):
        raise _impossible(problem, hint)
    return new


def _impossible(cause: Problem, hint: str) -> Finding:
    message = f"no `after` keeps the insertions in their order: {cause.message}"
    return Finding([replace(cause, message=message, hint=hint, kind="order")])


def _swapped(
    pairs: Iterable[tuple[PlacedHunk, PlacedHunk]], plan: Plan, renamed: Mapping[str, str]
) -> Iterator[tuple[PlacedHunk, PlacedHunk]]:
    now = {(item.patch, id(item.hunk)): item for item in plan.placed()}
    for pair in pairs:
        first, second = (now.get((renamed.get(it.patch, it.patch), id(it.hunk))) for it in pair)
        if first and second and first.inserted > second.inserted:
            yield first, second
