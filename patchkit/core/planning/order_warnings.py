"""Warnings for insertions at one point whose order depends only on the names of their patches."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise

from patchkit.core.errors import Problem
from patchkit.core.model import UNASSIGNED
from patchkit.core.planning.plan import Plan
from patchkit.core.planning.view import PlacedHunk
from patchkit.core.planning.weave import Key, is_ordered_by_name


def order_warnings(plan: Plan) -> Iterator[Problem]:
    """One for each pair of patches. Following its hint keeps the order that the pair has now."""
    points: dict[object, dict[Key, PlacedHunk]] = defaultdict(dict)
    for item in plan.placed():
        if item.patch != UNASSIGNED and item.inserted:
            points[item.origin, item.text_of, item.inserted[:-1]][item.inserted] = item
    told = set()
    for point in points.values():
        for keys in pairwise(sorted(point)):
            first, second = point[keys[0]], point[keys[1]]
            pair = a, b = first.patch, second.patch
            is_stated = a == b or plan.is_after(b, a) or plan.requires(a, b) or plan.requires(b, a)
            if not is_stated and pair not in told and is_ordered_by_name(*keys):
                told.add(pair)
                yield Problem(
                    f"{a} and {b} insert at one point of {second.hunk.file}, "
                    "and only their names decide the order",
                    second.hunk.place,
                    f'to keep it if either is renamed, give {b} after = ["{a}"]',
                    kind="order",
                    patches=(b, a),
                )
