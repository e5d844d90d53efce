"""Searching the new upstream for one change of ours, and where it stands."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace
from itertools import takewhile

from patchkit.core.carry.follow import follow
from patchkit.core.carry.source_text import SourceText, is_significant
from patchkit.core.carry.surroundings import LineRange
from patchkit.core.carry.tree_pair import TreePair
from patchkit.core.files import File

_NEAR = 3  # significant lines on each side whose order must hold
_WIDEST = 40  # lines of context that may be needed to tell a deletion from its surroundings


def find_merged_change(trees: TreePair, old: LineRange, ours: LineRange, marker: bytes) -> LineRange | None:
    """Where the new tree has `ours`, the lines that take the place of `old` in our patched file."""
    home = trees.new_path_of(old.path)
    new = trees.text(trees.new_text(home).data.replace(marker, b"")) if marker else trees.new_text(home)
    added = [key for key in ours.keys if is_significant(key) and key not in old.keys]
    if added and added[0] not in new.keys and not _may_be_in_other_file(trees, old, added[0]):
        return None
    unmarked = {home: File(new.data)} if new is not trees.new_text(home) else {}
    patched = trees.with_files({old.path: File(ours.text.data)}, unmarked, {old.path: home})
    ours = LineRange(ours.path, patched.old_text(ours.path), ours.start, ours.size)
    if added and (found := _find_with_surroundings(patched, old, ours)):
        return found
    if not added:
        return _find_between_neighbours(patched, old, ours)
    place = follow(patched, ours)
    if (
        not isinstance(place, LineRange)
        or not _is_in_order(ours, place)
        or _still_has_removed(old, ours, place)
    ):
        return _find_includes(old, ours, patched.new_text(home), home)
    if _extra_copies(ours.keys, old, place) <= 0:
        return None  # lines like ours, which were there all along
    if old.size and isinstance(stays := follow(trees, old), LineRange) and not _overlap(stays, place):
        return None
    return place


def _find_with_surroundings(patched: TreePair, old: LineRange, ours: LineRange) -> LineRange | None:
    """Our lines amid two neighbours on each side are a stretch that the old file did not have."""
    wide, home = _with_neighbours(_with_neighbours(ours)), patched.new_path_of(old.path)
    if not wide.size or not wide.found_in(home, patched.new_text(home)) or old.text.find(wide.keys):
        return None
    place = follow(patched, wide)
    if not isinstance(place, LineRange) or place.name != wide.name:
        return None
    return replace(place, start=place.start + ours.start - wide.start, size=ours.size)


def _may_be_in_other_file(trees: TreePair, run: LineRange, key: bytes) -> bool:
    """Whether another file has our line. None need be read if the run's surroundings stayed in theirs."""
    pair = trees.alignment(run.path, trees.new_path_of(run.path))
    near = [*run.significant, *(index for side in run.neighbours for index in side[:1])]
    return all(pair.forward(index) is None for index in near) and bool(trees.destinations(run.path, [key]))


def _find_between_neighbours(patched: TreePair, old: LineRange, ours: LineRange) -> LineRange | None:
    """A deletion, say, shows only in that the lines on both sides of it have met."""
    at_top, at_bottom = ours.widened(-1) is None, ours.widened(1) is None
    wide = _with_neighbours(ours)
    # Take in more of them until the lines are some that the old file did not have.
    while not (at_top or at_bottom) and _occurrences(wide.keys, old) and wide != _with_neighbours(wide):
        if wide.size > ours.size + _WIDEST:
            return None
        wide = _with_neighbours(wide)
    place = follow(patched, wide) if wide.size else None
    if not isinstance(place, LineRange):
        return None
    found = replace(place, start=place.start + ours.start - wide.start, size=ours.size)
    removed = Counter(filter(is_significant, old.keys)) - Counter(ours.keys)
    if any(_extra_copies([key], old, found) >= 0 for key in removed):
        return None
    if at_top or at_bottom:  # the edge of the file is the neighbour
        is_there = not (at_top and place.start) and not (at_bottom and place.end < len(place.text.keys))
        return found if is_there else None
    return found if _extra_copies(wide.keys, old, found) > 0 else None


def _with_neighbours(run: LineRange) -> LineRange:
    above, below = run.widened(-1), run.widened(1)
    start, end = above.start if above else 0, below.end if below else len(run.text.keys)
    return replace(run, start=start, size=end - start)


def _extra_copies(keys: list[bytes], old: LineRange, new: LineRange) -> int:
    """How many more times these lines occur around the new run than around the old one."""
    if _is_inside(old) and _is_inside(new):
        return _occurrences(keys, new) - _occurrences(keys, old)
    return len(new.text.find(keys)) - len(old.text.find(keys))


def _occurrences(keys: list[bytes], near: LineRange) -> int:
    """How often these lines occur in, or reach into, the definition around a run; else in its file."""
    starts, around = near.text.find(keys), near.definition
    if around is None or not _is_inside(near):
        return len(starts)
    return sum(around.start - len(keys) < start < around.end for start in starts)


def _is_inside(run: LineRange) -> bool:
    return run.definition is not None and run.end <= run.definition.end


def _is_in_order(ours: LineRange, place: LineRange) -> bool:
    """The same lines on the wrong side of a neighbour are another change."""
    (above, below), (new_above, new_below) = (
        [[run.text.keys[index] for index in side] for side in run.neighbours] for run in (ours, place)
    )
    crossed = [key for key in above[:_NEAR] if key in new_below and key not in (*new_above, *below)]
    crossed += [key for key in below[:_NEAR] if key in new_above and key not in (*new_below, *above)]
    return not crossed


def _still_has_removed(old: LineRange, ours: LineRange, place: LineRange) -> bool:
    removed = set(old.keys) - {b"", *ours.keys}
    return any(now in removed and now != wanted for now, wanted in zip(place.edges, ours.edges, strict=True))


def _overlap(a: LineRange, b: LineRange) -> bool:
    return a.path == b.path and a.start < b.end and b.start < a.end


def _find_includes(old: LineRange, ours: LineRange, new: SourceText, path: str) -> LineRange | None:
    """An added #include is merged wherever upstream sorted it in."""
    wanted = [key for key in ours.keys if key]
    if old.size or not all(key.startswith(b"#include") and key not in old.text.keys for key in wanted):
        return None
    found = [new.keys.index(key) for key in wanted if key in new.keys]
    return LineRange(path, new, found[0], 1) if len(found) == len(wanted) else None


def is_repeated_at(old: LineRange, place: LineRange, ours: list[bytes]) -> bool:
    """Whether upstream inserted these very lines at the point where we insert them."""

    def beside(point: LineRange) -> int:
        keys, size = point.text.keys, len(ours)
        sides = range(point.start, len(keys), size), range(point.start - size, -1, -size)
        return sum(1 for side in sides for _ in takewhile(lambda n: keys[n : n + size] == ours, side))

    return not old.size and any(ours) and beside(place) > beside(old)
