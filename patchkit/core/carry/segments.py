"""Cutting a file into segments around our hunks, at lines that both upstreams clearly share."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cache, cached_property
from typing import NamedTuple, cast

from patchkit.core.carry.align import Alignment
from patchkit.core.carry.source_text import Definition, SourceText, indentation, is_significant, keys_of
from patchkit.core.planning.view import PlacedHunk
from patchkit.core.planning.weave import Change, Key


class SegmentLine(NamedTuple):
    """A line of the old file, or one that a hunk adds. A set of hunks has a bit for each."""

    key: Key
    data: bytes
    writer: int
    removers: int

    def is_in(self, hunks: int) -> bool:
        return hunks & self.writer == self.writer and not hunks & self.removers


class Segment:
    """A part of a file that hunks change. It copies its lines, so that the file's analysis can be freed."""

    def __init__(
        self, items: Sequence[PlacedHunk], pair: Alignment, olds: range, news: range, path: str, marker: bytes
    ) -> None:
        """Each item comes after those that it builds on. `path` is in the new upstream."""
        self.items, self.olds, self.news, self.path, self.marker = items, olds, news, path, marker
        old, new = pair.old, pair.new
        self._old_lines = {n: old.lines[n] for n in olds}
        self.new_lines = new.lines[news.start : news.stop]
        self.bounds = {n: new.lines[n] for n in (news.start - 1, news.stop) if 0 <= n < len(new.lines)}
        significant = (
            n
            for n in range(max(olds.start - 1, 0), min(olds.stop + 1, len(old.keys)))
            if is_significant(old.keys[n])
        )
        kept = ((old.lines[i], new.lines[j]) for i in significant if (j := pair.forward(i)) is not None)
        self.is_reindented = any(indentation(a) != indentation(b) for a, b in kept)

    @cached_property
    def lines(self) -> list[SegmentLine]:
        """Every line that any set of the hunks has, in order."""
        lines: dict[Key, SegmentLine] = {
            (n,): SegmentLine((n,), data, 0, 0) for n, data in self._old_lines.items()
        }
        for number, change in enumerate(map(change_of, self.items)):
            for key in change.removed:
                lines[key] = lines[key]._replace(removers=lines[key].removers | 1 << number)
            for key, data in zip(change.added, change.added_lines, strict=True):
                lines[key] = SegmentLine(key, data, 1 << number, 0)
        return sorted(lines.values())

    @cached_property
    def spans(self) -> list[range]:
        """Where each hunk is in `lines`."""
        index = {line.key: n for n, line in enumerate(self.lines)}
        return [range(index[first], index[last] + 1) for first, last in map(_ends, self.items)]

    @cached_property
    def needs(self) -> list[int]:
        """Each hunk, with those whose lines it changes or stands among."""
        needs: list[int] = []
        for number, span in enumerate(self.spans):
            hunks = 1 << number
            for other, its_needs in zip(self.spans, needs, strict=False):
                if other.start < span.stop and span.start < other.stop:
                    hunks |= its_needs
            needs.append(hunks)
        return needs

    @cached_property
    def old_code(self) -> list[bytes]:
        return [self.code(line.data) for line in self.lines]

    @cached_property
    def new_code(self) -> list[bytes]:
        return [*map(self.code, self.new_lines)]

    def code(self, line: bytes) -> bytes:
        """A line without its spacing and the marker."""
        return b"".join(keys_of(line.replace(self.marker, b"")))

    def code_with(self, hunks: int) -> list[bytes]:
        return [code for code, line in zip(self.old_code, self.lines, strict=True) if line.is_in(hunks)]

    def members(self, hunks: int) -> list[PlacedHunk]:
        return [item for number, item in enumerate(self.items) if hunks >> number & 1]


def change_of(item: PlacedHunk) -> Change:
    assert item.change
    return item.change


def segments(edits: Sequence[PlacedHunk], pair: Alignment, path: str, marker: bytes) -> Iterator[Segment]:
    """`edits` are all that our patches make to the old text. One that upstream moved away may have none."""
    edits = [it for it in edits if change_of(it).removed or change_of(it).added]
    bounds = _Bounds(edits, pair)
    found: dict[tuple[int, int], list[PlacedHunk]] = {}
    for item in edits:
        first, last = (cast(int, key[0]) for key in _ends(item))
        found.setdefault((bounds.nearest(first, -1), bounds.nearest(last + 1, 1)), []).append(item)
    for (top, bottom), items in found.items():
        if ranges := bounds.between(top, bottom, items):
            yield Segment(items, pair, *ranges, path, marker)


def _ends(item: PlacedHunk) -> tuple[Key, Key]:
    keys = (*change_of(item).removed, *change_of(item).added)
    return min(keys), max(keys)


class _Bounds:
    """A segment ends at a significant line that no hunk changes and that cannot be mistaken for another."""

    def __init__(self, edits: Sequence[PlacedHunk], pair: Alignment) -> None:
        self.pair = pair
        changes = [*map(change_of, edits)]
        self._removed = {key[0] for it in changes for key in it.removed if len(key) == 1}
        self._added = {key for it in changes for key in keys_of(b"".join(it.added_lines))}
        self._occurrences = cache(_occurrences)

    def nearest(self, start: int, step: int) -> int:
        """The first bound from this old line up (-1) or down (1), or else the index just outside the file."""
        lines = self.pair.old.significant_from(start, step)
        return next(filter(self._is_bound, lines), -1 if step < 0 else len(self.pair.old.keys))

    def between(self, top: int, bottom: int, items: Sequence[PlacedHunk]) -> tuple[range, range] | None:
        """The old and the new lines between two bounds, or within the hunks' definition if that has moved."""
        old, new = self.pair.old, self.pair.new
        ends = {-1: -1, len(old.keys): len(new.keys)}
        new_top, new_bottom = (ends.get(n, self.pair.forward(n)) for n in (top, bottom))
        assert new_top is not None and new_bottom is not None
        if new_top < new_bottom and not any(
            self._is_foreign(n, top, bottom) for n in range(new_top + 1, new_bottom)
        ):
            return range(top + 1, bottom), range(new_top + 1, new_bottom)
        definition = old.definition_at(top) if top >= 0 else None
        partner, last = self.pair.partners.get(definition), max(_ends(it)[1] for it in items)
        if definition and partner and last < (definition.end,) <= (bottom,):
            return range(top + 1, definition.end), range(new_top + 1, partner.end)
        return (range(top + 1, bottom), range(new_top + 1, new_bottom)) if new_top < new_bottom else None

    def _is_foreign(self, new_line: int, top: int, bottom: int) -> bool:
        line = self.pair.back(new_line)
        return line is not None and not top < line < bottom and self._is_bound(line)

    def _is_bound(self, line: int) -> bool:
        old, new, key = self.pair.old, self.pair.new, self.pair.old.keys[line]
        if line in self._removed or key in self._added or (new_line := self.pair.forward(line)) is None:
            return False
        places = (old, old.definition_at(line)), (new, new.definition_at(new_line))
        return is_significant(key) and all(self._occurrences(*place)[key] == 1 for place in places)


def _occurrences(text: SourceText, definition: Definition | None) -> Counter[bytes]:
    return Counter(text.keys[definition.start : definition.end] if definition else text.keys)
