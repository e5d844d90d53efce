"""Where a change belongs in the new tree: the lines that it replaces, or the point at which it inserts."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from difflib import SequenceMatcher

from patchkit.core.carry.follow import AMBIGUOUS, CHANGED, ELSEWHERE, NotFollowed, follow
from patchkit.core.carry.source_text import is_significant
from patchkit.core.carry.surroundings import LineRange, same_blocks
from patchkit.core.carry.tree_pair import TreePair

ABOVE, BELOW = -1, 1

_SAME_POINT = NotFollowed("upstream put other lines between the two that this hunk inserts between")
_SPLITS = NotFollowed("upstream added lines here, and the insertion would split their statement")
_OTHER_BLOCK = NotFollowed("upstream changed the block that this hunk inserts into")
_ENDS_STATEMENT = re.compile(rb"|#(?!pragma).*|//.*|.*(?:[;{}:]|\*/)(?://.*)?")
_ALIKE = 0.6  # a line this similar to an old one, in its place, is that line edited


@dataclass(frozen=True)
class Destination:
    run: LineRange  # empty for an insertion
    side: int = ABOVE  # the neighbour that it was found by
    note: str = ""


def locate(trees: TreePair, run: LineRange, quoted: LineRange) -> Destination | NotFollowed:
    """`quoted` is the lines of the anchor, which tell the neighbour that the author held on to."""
    if any(map(is_significant, run.keys)):
        found = follow(trees, run)
        return found if isinstance(found, NotFollowed) else Destination(found)
    # A brace or a point between lines has no identity but that of the nearest significant lines.
    sides = {side: _by_neighbour(trees, run, side) for side in (ABOVE, BELOW)}
    places = {side: place for side, place in sides.items() if isinstance(place, LineRange)}
    if not places:
        return next((lost for lost in sides.values() if isinstance(lost, NotFollowed)), CHANGED)
    if run.size == 0:
        return _point(trees, run, quoted, places)
    first, *others = places.values()
    return Destination(first) if others in ([], [first]) else AMBIGUOUS


def closes_same_blocks(trees: TreePair, run: LineRange, place: LineRange) -> bool:
    """Whether each bare brace that closes a block from above the run still closes that block."""
    braces = (n for n, key in enumerate(run.keys) if key.startswith(b"}") and not is_significant(key))
    outer = (n for n in braces if max(run.text.enclosing(run.start + n), default=0) < run.start)
    return all(_is_same_block(trees, run, run.start + n, place, place.start + n) for n in outer)


def _is_same_block(trees: TreePair, run: LineRange, old_line: int, place: LineRange, new_line: int) -> bool:
    """Whether the innermost blocks around two lines begin alike, or with a line that upstream edited."""
    old, new = run.text.enclosing(old_line), place.text.enclosing(new_line)
    if not old or not new:
        return old == new
    if run.text.keys[old[0]] == place.text.keys[new[0]]:
        return True
    pair = trees.alignment(run.path, place.path)
    return len(old) == len(new) and pair.forward(old[0]) is None and pair.back(new[0]) is None


def _stays_in_its_block(trees: TreePair, run: LineRange, place: LineRange) -> bool:
    """If upstream put just one neighbour into a new block, the point could be inside that or outside."""
    if len(place.text.conditions(place.start)) > len(run.text.conditions(run.start)):
        return False
    old, new = run.text.code_from(run.start), place.text.code_from(place.start)
    return old is None or new is None or _is_same_block(trees, run, old, place, new)


def _by_neighbour(trees: TreePair, run: LineRange, side: int) -> LineRange | NotFollowed | None:
    wide = run.widened(side)
    if wide is None:
        return None
    found = follow(trees, wide)
    if isinstance(found, NotFollowed):
        return found
    shift = found.start - wide.start
    # A neighbour beyond a closing brace says nothing of which block the brace closes.
    fillers = (n for n in range(wide.start, wide.end) if run.text.keys[n] and n not in wide.significant)
    lines = ((replace(run, start=n, size=1), replace(found, start=n + shift, size=1)) for n in fillers)
    if not all(_has_same_enclosing_block(trees, *pair) for pair in lines):
        return ELSEWHERE
    return replace(found, start=run.start + shift, size=run.size)


def _has_same_enclosing_block(trees: TreePair, run: LineRange, place: LineRange) -> bool:
    """Whether the block around the line begins as it did or, in the same file, is that block edited."""
    old, new = ([it.text.keys[n] for n in it.text.enclosing(it.start)[:1]] for it in (run, place))
    if place.path != trees.new_path_of(run.path):
        return old == new
    is_followed = old == new and run.name != place.name  # into a helper, say
    return is_followed or same_blocks(trees.alignment(run.path, place.path), run, place)


def _point(
    trees: TreePair, run: LineRange, quoted: LineRange, places: dict[int, LineRange]
) -> Destination | NotFollowed:
    if len(places) == 2 and places[ABOVE] == places[BELOW]:
        return Destination(places[ABOVE])
    keys = run.text.keys
    quoted_lines = {ABOVE: keys[quoted.start : run.start], BELOW: keys[run.start : quoted.end]}
    held = [side for side, lines in quoted_lines.items() if any(lines)] or [ABOVE, BELOW]
    found = [side for side in held if side in places]
    if len(found) == 2:
        return _SAME_POINT
    side = found[0] if found else -held[0]
    place = places[side]
    if not found and not _is_edited(trees, run, place, -side):
        return CHANGED
    if _splits_statement(run, place):
        return _SPLITS
    if not _stays_in_its_block(trees, run, place):
        return _OTHER_BLOCK
    beside = "below" if side == ABOVE else "above"
    return Destination(place, side, f"upstream changed the line {beside} it" if found != held else "")


def _is_edited(trees: TreePair, run: LineRange, place: LineRange, side: int) -> bool:
    """Whether the neighbour on this side is still there, though changed."""
    old, new = run.widened(side), place.widened(side)
    if old is None or new is None or place.path != trees.new_path_of(run.path):
        return False
    is_new = trees.alignment(run.path, place.path).back(new.significant[0]) is None
    return is_new and SequenceMatcher(None, b"".join(old.keys), b"".join(new.keys)).ratio() >= _ALIKE


def _splits_statement(run: LineRange, place: LineRange) -> bool:
    """As after a new `template <...>` or a new `if (...)` without braces, or before a new `else`."""
    return _is_between_statements(run) and not _is_between_statements(place)


def _is_between_statements(point: LineRange) -> bool:
    keys = point.text.keys
    above, below = keys[point.start - 1] if point.start else b"", b"".join(keys[point.start :][:1])
    return bool(_ENDS_STATEMENT.fullmatch(above)) and not below.startswith(b"else")
