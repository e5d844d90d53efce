"""Judging by the surrounding lines whether two ranges of equal lines are the same code."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby, islice, takewhile

from patchkit.core.carry.align import Alignment
from patchkit.core.carry.source_text import Definition, SourceText, is_significant
from patchkit.core.scopes.blocks import Block, BlockKind, Scope
from patchkit.core.scopes.comments import code_of
from patchkit.core.scopes.outline import Outline

_REACH = 12  # significant lines, above and below, that count as context
_FADE = 0.85  # each counts this much less than the one before it
_DIRECTIVES = BlockKind.DIRECTIVE_IF, BlockKind.DIRECTIVE_ELSE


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

    @cached_property
    def signature(self) -> bytes:
        """The code of its definition up to the first brace."""
        lines = self.text.lines[self.definition.start : self.definition.end] if self.definition else []
        size = next((n for n, line in enumerate(lines, 1) if b"{" in line), 1)
        return b" ".join(code_of(self.path, lines[:size])).partition(b"{")[0]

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
    old_scope, new_scope = (it.outline.scope(it.significant[0]) for it in (old, new))
    old_labels, new_labels = map(_innermost_labels, (old_scope, new_scope))
    if old_labels and new_labels and not old_labels & new_labels:
        return False
    left, entered = set(old_scope) - set(new_scope), set(new_scope) - set(old_scope)
    has_other_branch = all(any(it.kind in _DIRECTIVES for it in some) for some in (left, entered))
    ignored = (BlockKind.LABEL, BlockKind.STATEMENT, *(() if has_other_branch else _DIRECTIVES))
    # Upstream may add or remove a block around the lines. One that lives on without them is another matter.
    sides = (old, left, pair.forward), (new, entered, pair.back)
    return all(
        counterpart(line) is None
        for run, blocks, counterpart in sides
        for line in _first_lines(run, {it for it in blocks if it.kind not in ignored})
    )


def _innermost_labels(scope: Scope) -> set[Block]:
    runs = [set(blocks) for kind, blocks in groupby(scope, lambda it: it.kind) if kind is BlockKind.LABEL]
    return runs[-1] if runs else set()


def _first_lines(run: LineRange, blocks: set[Block]) -> Iterator[int]:
    """The significant lines that open these blocks around a run."""
    line = run.significant[0]
    while blocks and line >= 0:
        if opened := blocks.difference(run.outline.scope_above(line)):
            blocks, key = blocks - opened, run.text.keys[line]
            # The last line of a long signature may as well be another function's.
            is_own = any(it.kind is not BlockKind.NAMED or it.text in key for it in opened)
            if is_own and line < run.significant[0] and is_significant(key):
                yield line
        line -= 1
