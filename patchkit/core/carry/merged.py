"""Whether upstream now has a change of ours, in whole or in part."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Set
from dataclasses import replace
from itertools import takewhile

from patchkit.core.carry.evidence import Run
from patchkit.core.carry.follow import follow
from patchkit.core.carry.text import WORD, Text, is_solid, keys_of, without_comments
from patchkit.core.carry.trees import Trees
from patchkit.core.files import File

_NEAR = 3  # solid lines on each side whose order must hold
_WIDEST = 40  # lines of context that may be needed to tell a deletion from its surroundings
_SAME_WORDS = 0.8


def find_merged(trees: Trees, old: Run, ours: Run, marker: bytes, is_move: bool) -> Run | None:
    """Where the new tree has `ours`, the lines that take the place of `old` in our patched file.

    `is_move` says that the patch adds elsewhere what it removes here, or the other way round.
    """
    home = trees.successor(old.path)
    new = trees.text(trees.new_text(home).data.replace(marker, b"")) if marker else trees.new_text(home)
    added = [key for key in ours.keys if is_solid(key) and key not in old.keys]
    if added and added[0] not in new.keys and not _may_be_abroad(trees, old, added[0]):
        return None
    unmarked = {home: File(new.data)} if new is not trees.new_text(home) else {}
    patched = trees.with_files({old.path: File(ours.text.data)}, unmarked, {old.path: home})
    ours = Run(ours.path, patched.old_text(ours.path), ours.start, ours.size)
    if (added or is_move) and (found := _find_with_surroundings(patched, old, ours)):
        return found
    if not added:
        return _find_between_neighbours(patched, old, ours)
    place = follow(patched, ours)
    if not isinstance(place, Run) or not _is_in_order(ours, place) or _still_has_removed(old, ours, place):
        return _find_includes(old, ours, patched.new_text(home), home)
    if _gain(ours.keys, old, place) <= 0:
        return None  # lines like ours, which were there all along
    if old.size and isinstance(stays := follow(trees, old), Run) and not _overlap(stays, place):
        return None
    return place


def _find_with_surroundings(patched: Trees, old: Run, ours: Run) -> Run | None:
    """Our lines amid two neighbours on each side are a stretch that the old file did not have."""
    wide, home = _with_neighbours(_with_neighbours(ours)), patched.successor(old.path)
    if not wide.size or not wide.found_in(home, patched.new_text(home)) or old.text.find(wide.keys):
        return None
    place = follow(patched, wide)
    if not isinstance(place, Run) or place.name != wide.name:
        return None
    return replace(place, start=place.start + ours.start - wide.start, size=ours.size)


def _may_be_abroad(trees: Trees, run: Run, key: bytes) -> bool:
    """Whether another file has our line. None need be read if the run's surroundings stayed in theirs."""
    pair = trees.alignment(run.path, trees.successor(run.path))
    near = [*run.solid, *(index for side in run.neighbours for index in side[:1])]
    return all(pair.forward(index) is None for index in near) and bool(trees.destinations(run.path, [key]))


def _find_between_neighbours(patched: Trees, old: Run, ours: Run) -> Run | None:
    """A deletion, say, shows only in that the lines on both sides of it have met."""
    at_top, at_bottom = ours.widened(-1) is None, ours.widened(1) is None
    wide = _with_neighbours(ours)
    # Take in more of them until the lines are some that the old file did not have.
    while not (at_top or at_bottom) and _times(wide.keys, old) and wide != _with_neighbours(wide):
        if wide.size > ours.size + _WIDEST:
            return None
        wide = _with_neighbours(wide)
    place = follow(patched, wide) if wide.size else None
    if not isinstance(place, Run):
        return None
    found = replace(place, start=place.start + ours.start - wide.start, size=ours.size)
    removed = Counter(filter(is_solid, old.keys)) - Counter(ours.keys)
    if any(_gain([key], old, found) >= 0 for key in removed):
        return None
    if at_top or at_bottom:  # the edge of the file is the neighbour
        is_there = not (at_top and place.start) and not (at_bottom and place.end < len(place.text.keys))
        return found if is_there else None
    return found if _gain(wide.keys, old, found) > 0 else None


def _with_neighbours(run: Run) -> Run:
    above, below = run.widened(-1), run.widened(1)
    start, end = above.start if above else 0, below.end if below else len(run.text.keys)
    return replace(run, start=start, size=end - start)


def _gain(keys: list[bytes], old: Run, new: Run) -> int:
    """How many more times these lines occur around the new run than around the old one."""
    if _is_inside(old) and _is_inside(new):
        return _times(keys, new) - _times(keys, old)
    return len(new.text.find(keys)) - len(old.text.find(keys))


def _times(keys: list[bytes], near: Run) -> int:
    """How often these lines occur in, or reach into, the definition around a run; else in its file."""
    starts, around = near.text.find(keys), near.definition
    if around is None or not _is_inside(near):
        return len(starts)
    return sum(around.start - len(keys) < start < around.end for start in starts)


def _is_inside(run: Run) -> bool:
    return run.definition is not None and run.end <= run.definition.end


def _is_in_order(ours: Run, place: Run) -> bool:
    """The same lines on the wrong side of a neighbour are another change."""
    (above, below), (new_above, new_below) = (
        [[run.text.keys[index] for index in side] for side in run.neighbours] for run in (ours, place)
    )
    crossed = [key for key in above[:_NEAR] if key in new_below and key not in (*new_above, *below)]
    crossed += [key for key in below[:_NEAR] if key in new_above and key not in (*new_below, *above)]
    return not crossed


def _still_has_removed(old: Run, ours: Run, place: Run) -> bool:
    removed = set(old.keys) - {b"", *ours.keys}
    return any(
        now in removed and now != wanted for now, wanted in zip(_edges(place), _edges(ours), strict=True)
    )


def _edges(run: Run) -> tuple[bytes, bytes]:
    keys = run.text.keys
    return keys[run.start - 1] if run.start else b"", keys[run.end] if run.end < len(keys) else b""


def _overlap(a: Run, b: Run) -> bool:
    return a.path == b.path and a.start < b.end and b.start < a.end


def _find_includes(old: Run, ours: Run, new: Text, path: str) -> Run | None:
    """An added #include is merged wherever upstream sorted it in, unless that is under a further #if."""
    wanted = [key for key in ours.keys if key]
    if old.size or not all(key.startswith(b"#include") and key not in old.text.keys for key in wanted):
        return None
    found = [new.keys.index(key) for key in wanted if key in new.keys]
    conditions = _conditions(ours.text, ours.start)
    if len(found) < len(wanted) or any(not _conditions(new, index) <= conditions for index in found):
        return None
    return Run(path, new, found[0], 1)


def _conditions(text: Text, index: int) -> set[bytes]:
    return {text.keys[at] for at in text.conditions(index)}


def is_repeated_at(old: Run, place: Run, ours: list[bytes]) -> bool:
    """Whether upstream inserted these very lines at the point where we insert them."""

    def beside(point: Run) -> int:
        keys, size = point.text.keys, len(ours)
        sides = range(point.start, len(keys), size), range(point.start - size, -1, -size)
        return sum(1 for side in sides for _ in takewhile(lambda n: keys[n : n + size] == ours, side))

    return not old.size and any(ours) and beside(place) > beside(old)


def find_variant(trees: Trees, old: Run, place: Run, ours: Run, taken: Set[bytes]) -> int | None:
    """A line of the new tree that looks like part of our change, which must not be made a second time.

    `taken` are the lines that upstream has from other hunks of the patch.
    """
    if old.size and not ours.size and _edges(old) != _edges(place) and _gain(old.keys, old, place) < 0:
        return place.start  # of several such runs upstream deleted one, perhaps ours
    code = [key for key in keys_of(without_comments(b"".join(ours.lines))) if is_solid(key)]
    before, after = _scope(old), _scope(place)
    novel = [key for key in code if key not in before and key not in taken]
    found = [after[key] for key in novel if key in after]
    if found and 2 * len(found) >= len(novel):
        return min(found)
    defined = {it.name for it in Text(b"".join(ours.lines)).definitions}
    defined -= {it.name for it in old.text.definitions}
    if defined and (twice := [it.start for it in place.text.definitions if it.name in defined]):
        return twice[0]
    if old.size or place.path != trees.successor(old.path):
        return None
    fresh = sorted(_inserted_around(trees, old, place))
    words, theirs = _words(ours.lines), _words([place.text.lines[index] for index in fresh])
    return fresh[0] if words and len(words & theirs) >= _SAME_WORDS * len(words) else None


def _words(lines: list[bytes]) -> set[bytes]:
    return set(WORD.findall(without_comments(b"".join(lines))))


def _scope(run: Run) -> dict[bytes, int]:
    """The code of the definition around a run, or else of the whole file, and where each line of it is."""
    start, end = (run.definition.start, run.definition.end) if run.definition else (0, len(run.text.keys))
    return run.text.code(start, end)


def _inserted_around(trees: Trees, old: Run, point: Run) -> Iterator[int]:
    pair = trees.alignment(old.path, point.path)
    for side in (point.text.solid_from(point.start - 1, -1), point.text.solid_from(point.start, 1)):
        yield from takewhile(lambda index: pair.back(index) is None, side)
