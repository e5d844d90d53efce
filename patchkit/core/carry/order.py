"""A patch's insertions at one point go by where their anchors start, so new anchors could swap them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace

from patchkit.core.anchoring import edits_for
from patchkit.core.carry.outcome import HunkResult, Outcome
from patchkit.core.carry.trees import Trees
from patchkit.core.linediff import Splice, apply_splices, slides
from patchkit.core.model import Patch
from patchkit.core.plan import Plan
from patchkit.core.view import Placed, splices_in_order
from patchkit.core.weave import Key


def keep_order(trees: Trees, results: Iterable[tuple[Placed, HunkResult]]) -> Iterator[HunkResult]:
    """New results for the insertions that would change places: the first takes in the others."""
    points: dict[object, dict[Key, HunkResult]] = defaultdict(dict)
    for item, it in results:
        if item.change and item.change.added and not item.change.removed and it.carried:
            points[item.origin, it.old_line, it.new_path, it.new_line][item.change.added[0]] = it
    for point in points.values():
        if len(point) > 1:
            yield from _joined_if_swapped(trees, [point[key] for key in sorted(point)])


def _joined_if_swapped(trees: Trees, results: list[HunkResult]) -> Iterator[HunkResult]:
    first = results[0]
    path, at, text = first.new_path, first.new_line - 1, trees.new_text(first.new_path)
    placed = Plan(trees.new, [Patch("", hunks=tuple(hunk for it in results for hunk in it.carried))]).placed()
    splices = [next(slides(text.lines, it.splice, at, at)) for it in placed if it.splice]
    if any(it.end > it.start for it in splices):
        return  # they take in a byte order mark or a line with no ending, and so have no order
    both = Splice(at, at, tuple(line for it in splices for line in it.lines))
    if apply_splices(text.lines, splices_in_order(placed)) == apply_splices(text.lines, [both]):
        return
    [edit] = edits_for(path, text, [both])
    outcome = Outcome.REANCHORED if path == first.hunk.file else Outcome.MOVED
    for it in results:
        carried = (replace(edit, place=it.hunk.place),) if it is first else ()
        yield replace(it, outcome=outcome, carried=carried)
