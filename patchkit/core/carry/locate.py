"""Where a change belongs in the new tree: the lines that it replaces, or the point at which it inserts."""

from __future__ import annotations

from dataclasses import dataclass, replace

from patchkit.core.carry.definitions import successor
from patchkit.core.carry.follow import AMBIGUOUS, CHANGED, NotFollowed, follow
from patchkit.core.carry.source_text import is_significant
from patchkit.core.carry.surroundings import LineRange
from patchkit.core.carry.tree_pair import TreePair
from patchkit.core.linediff import Splice, equivalent_splices
from patchkit.core.scopes.blocks import Scope

ABOVE, BELOW = -1, 1


@dataclass(frozen=True)
class Destination:
    run: LineRange  # empty for an insertion
    side: int = ABOVE  # the neighbour that it was found by
    doubt: str = ""


def locate(
    trees: TreePair, run: LineRange, ours: tuple[bytes, ...], quoted: LineRange
) -> Destination | NotFollowed:
    """`quoted` is the lines of the anchor, which tell the neighbour that the author held on to."""
    found = _by_content(trees, run, quoted)
    if isinstance(found, Destination) and not found.doubt:
        return found
    place = _by_diff(trees, run, ours) or _by_anchor(trees, run, quoted)
    return Destination(place) if place else found


def _by_content(trees: TreePair, run: LineRange, quoted: LineRange) -> Destination | NotFollowed:
    if any(map(is_significant, run.keys)):
        found = follow(trees, run)
        return found if isinstance(found, NotFollowed) else Destination(found)
    # A brace or a point between lines has no identity but that of the nearest significant lines.
    sides = {side: _by_neighbour(trees, run, side) for side in (ABOVE, BELOW)}
    places = {side: place for side, place in sides.items() if isinstance(place, LineRange)}
    if not places:
        return next((lost for lost in sides.values() if isinstance(lost, NotFollowed)), CHANGED)
    if places.get(ABOVE) == places.get(BELOW):
        return Destination(places[ABOVE])
    places = {side: it for side, it in places.items() if _scope(it) == _scope(run)} or places
    if run.size:
        return Destination(next(iter(places.values()))) if len(places) == 1 else AMBIGUOUS
    is_held_below = not any(run.text.keys[quoted.start : run.start]) and quoted.end > run.start
    side = BELOW if BELOW in places and (is_held_below or ABOVE not in places) else ABOVE
    other = "below" if side == ABOVE else "above"
    doubt = (
        "upstream added lines at the same point"
        if len(places) == 2
        else f"upstream changed what is {other} it"
    )
    return Destination(places[side], side, doubt)


def _scope(run: LineRange) -> object:
    """Less the outermost block, which upstream may have renamed."""
    return run.outline.scope_above(run.start)[1:], bool(run.outline.scope_above(run.start))


def _by_neighbour(trees: TreePair, run: LineRange, side: int) -> LineRange | NotFollowed | None:
    wide = run.widened(side)
    found = wide and follow(trees, wide)
    if wide is None or not isinstance(found, LineRange):
        return found
    return replace(found, start=run.start + found.start - wide.start, size=run.size)


def _by_diff(trees: TreePair, run: LineRange, ours: tuple[bytes, ...]) -> LineRange | None:
    """As a three-way merge has it: upstream changed neither these lines nor the one on each side."""
    path = trees.new_path_of(run.path)
    pair, lines = trees.alignment(run.path, path), run.text.lines
    if run.definition and run.definition not in pair.partners:
        if not (renamed := successor(trees, run)):
            return None  # a diff alone cannot tell a rename from a near-copy
        path, pair = renamed
    # A diff puts each change as low as it can go, so that two at one point are seen to touch.
    *_, lowest = equivalent_splices(lines, Splice(run.start, run.end, ours), run.start, len(lines))
    first = min(run.start, lowest.start - 1)
    ends = {-1: -1, len(lines): len(pair.new.keys)}
    top, *rest = (ends.get(n, pair.forward(n)) for n in range(first, lowest.end + 1))
    if top is None or path not in trees.new or rest != [*range(top + 1, top + len(rest) + 1)]:
        return None
    place = LineRange(path, pair.new, top + run.start - first, run.size)
    return place if _closed_above(place) == _closed_above(run) else None


def _closed_above(run: LineRange) -> Scope:
    """The block that the line above ends. A diff may pair its brace with that of a new block below it."""
    if not run.start or not run.edges[0].startswith((b"}", b"#endif")):
        return ()
    return tuple(
        it for it in run.outline.scope(run.start - 1) if it not in run.outline.scope_above(run.start)
    )


def _by_anchor(trees: TreePair, run: LineRange, quoted: LineRange) -> LineRange | None:
    """The whole anchor may be plain to follow where the changed lines alone are not."""
    found = follow(trees, quoted) if 0 < run.size < quoted.size else None
    if not isinstance(found, LineRange):
        return None
    return replace(found, start=found.start + run.start - quoted.start, size=run.size)
