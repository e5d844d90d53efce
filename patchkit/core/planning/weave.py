"""One order for every line that any patch writes into a file.

A line's key is the key of the line that it replaces or follows, and one more step. Sorted keys are the
file, for any set of patches, so a change found in its own patch's view has one place in every larger view.
"""

from __future__ import annotations

import sys
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import pairwise
from typing import NamedTuple, cast

from patchkit.core.files import split_lines
from patchkit.core.linediff import Splice
from patchkit.core.planning.anchors import Text

# (line of the original text, step, step, ...), where a step is (follows, *Turn, line of the change).
# The step of a change that was moved behind another starts with that one's, less its line.
Key = tuple[object, ...]
_Step = tuple[object, ...]

TOP: Key = (-1,)
BOTTOM: Key = (sys.maxsize,)


class InsertionOrder(NamedTuple):
    """Of the insertions at one point, the lowest turn goes first."""

    rank: int  # minus the length of the longest `requires` chain
    patch: str
    anchor_at: int = 0  # these two decide between a patch's own hunks
    checksum: int = 0


@dataclass(frozen=True, eq=False)
class Change:
    """The lines that a hunk removes and adds, by their keys."""

    removed: tuple[Key, ...]
    removed_lines: tuple[bytes, ...]
    added: tuple[Key, ...]
    added_lines: tuple[bytes, ...]


def moved_behind(change: Change, other: Key) -> Change:
    """An insertion, right behind the one at its point that holds the line `other`, and all inside that."""
    first = change.added[0]
    level = max(1, next(n for n, (a, b) in enumerate(zip(first, other, strict=False)) if a != b))
    stem = (*cast(_Step, other[level])[:-1], sys.maxsize)
    added = tuple((*other[:level], (*stem, *cast(_Step, key[-1])[1:])) for key in change.added)
    return replace(change, added=added)


def is_ordered_by_name(first: Key, second: Key) -> bool:
    """For the keys of two insertions at one point."""
    parts = zip(cast(_Step, first[-1]), cast(_Step, second[-1]), strict=False)
    return isinstance(next((a for a, b in parts if a != b), None), str)


@cache
def _line_keys(bits: int) -> list[Key]:
    """Copying these is many times quicker than making them."""
    return list(zip(range(1 << bits)))


def _weave(changes: Sequence[Change], keys: list[Key], lines: list[bytes]) -> tuple[list[Key], list[bytes]]:
    for change in changes:
        if change.removed:
            first, last = bisect_left(keys, change.removed[0]), bisect_right(keys, change.removed[-1])
            removed = set(change.removed)
            staying = [n for n in range(first, last) if keys[n] not in removed]
            keys[first:last], lines[first:last] = [keys[n] for n in staying], [lines[n] for n in staying]
        if change.added:
            at = bisect_left(keys, change.added[0])
            keys[at:at], lines[at:at] = change.added, change.added_lines
    return keys, lines


class WovenText:
    """A text with changes woven in. Each change comes after those that it builds on."""

    def __init__(self, original: Text, changes: Sequence[Change] = ()) -> None:
        self._original = original
        self._changes = changes

    def extended(self, changes: Sequence[Change]) -> WovenText:
        """With more changes, at no cost for those that it has."""
        woven = WovenText(self._original, [*self._changes, *changes])
        woven._keyed = _weave(changes, [*self.keys], [*self.lines])
        woven.text = Text(b"".join(woven.lines))
        return woven

    def continued(self, original: Text, changes: Sequence[Change]) -> WovenText | None:
        """The weave of these changes into that text, or None unless this one is its beginning."""
        done = len(self._changes)
        if original.data != self._original.data or changes[:done] != self._changes:
            return None
        return self.extended(changes[done:]) if len(changes) > done else self

    @cached_property
    def _keyed(self) -> tuple[list[Key], list[bytes]]:
        lines = list(self._original.lines)
        return _weave(self._changes, _line_keys(len(lines).bit_length())[: len(lines)], lines)

    @property
    def keys(self) -> list[Key]:
        return self._keyed[0]

    @property
    def lines(self) -> list[bytes]:
        return self._keyed[1] if self._changes else self._original.lines

    @cached_property
    def text(self) -> Text:
        """Lines that no change names are woven as one piece, so a large file is never split."""
        if not self._changes:
            return self._original
        named = {cast(int, key[0]) for it in self._changes for key in (*it.removed, *it.added[:1])}
        starts = sorted({0, *named, *(line + 1 for line in named)} - {-1})
        offsets = [*map(self._original.offset_of, starts), None]
        pieces = [self._original.data[start:end] for start, end in pairwise(offsets)]
        return Text(b"".join(_weave(self._changes, list(zip(starts)), pieces)[1]))

    def between(self, start: int, end: int) -> list[bytes]:
        if self._changes:
            return self.lines[start:end]
        text = self._original
        return split_lines(text.data[text.offset_of(start) : text.offset_of(end)])

    def key(self, line: int) -> Key:
        """The key of a line, or TOP and BOTTOM just outside the text."""
        if line < 0:
            return TOP
        if not self.between(line, line + 1):
            return BOTTOM
        return self.keys[line] if self._changes else (line,)

    def gaps(self, other: WovenText) -> list[tuple[int, int, int, int]]:
        """Each stretch in which two weaves of one text differ: its start and end here, then in the other."""
        named = {key for it in {*self._changes} ^ {*other._changes} for key in (*it.removed, *it.added)}
        gaps: list[tuple[int, int, int, int]] = []
        for key in sorted(named):
            start, other_start = bisect_left(self.keys, key), bisect_left(other.keys, key)
            end, other_end = bisect_right(self.keys, key), bisect_right(other.keys, key)
            if end - start != other_end - other_start:
                if gaps and gaps[-1][1::2] == (start, other_start):
                    start, _, other_start, _ = gaps.pop()
                gaps.append((start, end, other_start, other_end))
        return gaps

    def change(self, splice: Splice, order: InsertionOrder) -> Change:
        """A splice of this text, in terms that hold in every view."""
        lines = range(splice.start, splice.end)
        removed = tuple(self.keys[splice.start : splice.end] if self._changes else zip(lines))
        parent = removed[0] if removed else self.key(splice.start - 1)
        added = tuple((*parent, (not removed, *order, n)) for n in range(len(splice.lines)))
        return Change(removed, tuple(self.between(splice.start, splice.end)), added, splice.lines)
