"""Judging by the surrounding lines whether two ranges of equal lines are the same code."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice, takewhile

from patchkit.core.carry.align import Alignment
from patchkit.core.carry.source_text import Definition, SourceText, is_significant
from patchkit.core.scopes.outline import Outline

_REACH = 12  # significant lines, above and below, that count as context
_FADE = 0.85  # each counts this much less than the one before it


@dataclass(frozen=True)
class LineRange:
    """Some lines of a file, one after the other. With none, the point above line `start`."""

    path: str
    text: SourceText
    start: int
    size: int

    @property
    def end(self) -> int:
        return self.start + self.size

    @property
    def lines(self) -> list[bytes]:
        return self.text.lines[self.start : self.end]

    @property
    def outline(self) -> Outline:
        return self.text.outline(self.path)

    @cached_property
    def keys(self) -> list[bytes]:
        return self.text.keys[self.start : self.end]

    @cached_property
    def significant(self) -> list[int]:
        """The indexes of its significant lines, or of all its lines if none is."""
        every = range(self.start, self.end)
        return [index for index in every if is_significant(self.text.keys[index])] or [*every]

    @cached_property
    def definition(self) -> Definition | None:
        if self.size:
            return self.text.definition_at(self.significant[0])
        around = self.text.definition_at(self.start)
        return around if around and around.start < self.start else None

    @property
    def edges(self) -> tuple[bytes, bytes]:
        """The keys of the line above and the line below."""
        keys = self.text.keys
        return keys[self.start - 1] if self.start else b"", keys[self.end] if self.end < len(keys) else b""

    @property
    def name(self) -> bytes:
        return self.definition.name if self.definition else b""

    @property
    def conditions(self) -> dict[bytes, int]:
        """The `#if`s that hold both before and after its first significant line."""
        before, after = (self.text.conditions(self.significant[0] + n) for n in (0, 1))
        return {self.text.keys[at]: at for at in before if at in after}

    def widened(self, side: int) -> LineRange | None:
        """The range, extended to the nearest significant line above (-1) or below (1), if there is one."""
        reached = next(self.text.significant_from(self.start - 1 if side < 0 else self.end, side), None)
        if reached is None:
            return None
        start, end = min(self.start, reached), max(self.end, reached + 1)
        return LineRange(self.path, self.text, start, end - start)

    def found_in(self, path: str, text: SourceText) -> list[LineRange]:
        return [LineRange(path, text, start, self.size) for start in text.find(self.keys)]

    @cached_property
    def neighbours(self) -> list[list[int]]:
        """The nearest significant lines above it, and those below. Only its own definition counts."""
        inside = range(len(self.text.keys))
        if self.definition and self.end <= self.definition.end:
            inside = range(self.definition.start, self.definition.end)
        sides = self.text.significant_from(self.start - 1, -1), self.text.significant_from(self.end, 1)
        return [[*takewhile(inside.__contains__, islice(side, _REACH))] for side in sides]


def shared_context(old: LineRange, new: LineRange) -> Iterator[tuple[int, int, float]]:
    """The lines that stand near both runs, on the same side: each one's two indexes, and its weight."""
    for old_side, new_side in zip(old.neighbours, new.neighbours, strict=True):
        keys = [new.text.keys[index] for index in new_side]
        for distance, index in enumerate(old_side):
            if old.text.keys[index] in keys:
                at = keys.index(old.text.keys[index])
                keys[at] = b""
                yield index, new_side[at], _FADE ** max(distance, at)


def context_score(old: LineRange, new: LineRange) -> float:
    """About how many of the lines around the old run also stand around the new one."""
    return sum(weight for _, _, weight in shared_context(old, new))


def has_neighbour(old: LineRange, new: LineRange) -> bool:
    """Whether the nearest significant line on one side, at least, is the same for both."""
    return any(weight == 1 for _, _, weight in shared_context(old, new))


def same_blocks(pair: Alignment, old: LineRange, new: LineRange) -> bool:
    """False if the runs lie in definitions, cases or blocks that are known to be different ones."""
    was, now = old.definition, new.definition
    if (was in pair.partners or now in pair.origins) and pair.partners.get(was) != now:
        return False
    (old_labels, old_blocks), (new_labels, new_blocks) = _around(old), _around(new)
    if old_labels and new_labels and not old_labels & new_labels:
        return False
    old_ifs, new_ifs = old.conditions, new.conditions
    if old_ifs.keys() - new_ifs and new_ifs.keys() - old_ifs:
        old_blocks, new_blocks = old_blocks | old_ifs, new_blocks | new_ifs
    # Upstream may add or remove a block around the lines. One that lives on without them is another matter.
    left = (pair.forward(index) for key, index in old_blocks.items() if key not in new_blocks)
    entered = (pair.back(index) for key, index in new_blocks.items() if key not in old_blocks)
    return all(index is None for index in (*left, *entered))


def _around(run: LineRange) -> tuple[set[bytes], dict[bytes, int]]:
    """The labels of the innermost `case` around a run, and the first lines of the other blocks."""
    text, labels, blocks = run.text, set(), {}
    last_label = None
    for index in text.enclosing(run.significant[0]):
        if not text.is_label(index):
            if is_significant(text.keys[index]):
                blocks[text.keys[index]] = index
        elif last_label in (None, index + 1):
            labels.add(text.keys[index].rpartition(b":")[0])
            last_label = index
    return labels, blocks
