"""The difference between two lists of lines."""

from __future__ import annotations

import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import compress, count, pairwise
from operator import ne
from typing import NamedTuple

# Above this many pairs of lines, difflib may ignore very common lines to stay fast.
_EXHAUSTIVE = 250_000
_BRIDGED = 2
_WORDY = re.compile(rb"[\w\x80-\xff]")


class Splice(NamedTuple):
    """Lines [start, end) of some text become `lines`."""

    start: int
    end: int
    lines: tuple[bytes, ...]

    def moved(self, by: int) -> Splice:
        return Splice(self.start + by, self.end + by, self.lines)


def apply_splices(lines: Sequence[bytes], splices: Iterable[Splice]) -> list[bytes]:
    """The splices are in order and do not overlap."""
    result: list[bytes] = []
    done = 0
    for splice in splices:
        result += [*lines[done : splice.start], *splice.lines]
        done = splice.end
    return [*result, *lines[done:]]


def trimmed(old: Sequence[bytes], new: Sequence[bytes], at: int = 0) -> Splice:
    """Leave out what both sides share at the start, then at the end. `old` begins at line `at`."""
    shortest = min(len(old), len(new))
    head = next(compress(count(), map(ne, old, new)), shortest)
    tail = next(compress(range(shortest - head), map(ne, reversed(old), reversed(new))), shortest - head)
    return Splice(at + head, at + len(old) - tail, tuple(new[head : len(new) - tail]))


def diff_lines(old: Sequence[bytes], new: Sequence[bytes]) -> list[Splice]:
    """A patience diff: match the lines that are unique on both sides, then look between them."""
    found = []
    todo = [Splice(0, len(old), tuple(new))]
    while todo:
        span = todo.pop()
        span = trimmed(old[span.start : span.end], span.lines, span.start)
        before, after = old[span.start : span.end], span.lines
        if matches := _unique_matches(before, after) or _common_matches(before, after):
            for (i, j), (next_i, next_j) in pairwise([(-1, -1), *matches, (len(before), len(after))]):
                if next_i > i + 1 or next_j > j + 1:
                    todo.append(Splice(span.start + i + 1, span.start + next_i, after[j + 1 : next_j]))
        elif before or after:
            found.append(span)
    return sorted(found)


def distance(old: Sequence[bytes], new: Sequence[bytes]) -> int:
    """How many lines are removed and added."""
    return sum(it.end - it.start + len(it.lines) for it in diff_lines(old, new))


def merge_lines(base: Sequence[bytes], ours: Sequence[bytes], theirs: Sequence[bytes]) -> list[bytes] | None:
    """Both sides' changes, or None if two different ones touch."""
    splices = sorted({*diff_lines(base, ours), *diff_lines(base, theirs)})
    return apply_splices(base, splices) if all(a.end < b.start for a, b in pairwise(splices)) else None


def join_close_splices(
    lines: Sequence[bytes], splices: Iterable[Splice], keep_apart: Callable[[int], bool] = lambda line: False
) -> list[Splice]:
    """Two rewrites with only a brace or a blank line between them read better as one."""
    result: list[Splice] = []
    for splice in splices:
        last = result[-1] if result else None
        gap = range(last.end if last else 0, splice.start)
        if last and len(gap) <= _BRIDGED and not any(_WORDY.search(lines[n]) or keep_apart(n) for n in gap):
            whole = (*last.lines, *lines[last.end : splice.start], *splice.lines)
            result[-1] = trimmed(lines[last.start : splice.end], whole, last.start)
        else:
            result.append(splice)
    return result


def equivalent_splices(lines: Sequence[bytes], splice: Splice, low: int, high: int) -> Iterator[Splice]:
    """Each way to write the same insertion or deletion within lines [low, high), from the top down."""
    if splice.lines and splice.end > splice.start:
        yield splice
        return
    start, end, added = splice.start, splice.end, splice.lines
    while start > low and lines[start - 1] == (added[-1] if added else lines[end - 1]):
        start, end, added = start - 1, end - 1, added[-1:] + added[:-1]
    yield Splice(start, end, added)
    while end < high and lines[end] == (added[0] if added else lines[start]):
        start, end, added = start + 1, end + 1, added[1:] + added[:1]
        yield Splice(start, end, added)


def _unique_matches(old: Sequence[bytes], new: Sequence[bytes]) -> list[tuple[int, int]]:
    """The longest run, in order on both sides, of lines that each side has once."""
    in_old, in_new = Counter(old), Counter(new)
    position = {line: j for j, line in enumerate(new) if in_new[line] == 1 == in_old[line]}
    pile_tops: list[int] = []
    below: dict[int, int] = {}
    old_index = {position[line]: i for i, line in enumerate(old) if line in position}
    for j in old_index:
        pile = bisect_left(pile_tops, j)
        below[j] = pile_tops[pile - 1] if pile else -1
        pile_tops[pile : pile + 1] = [j]
    run = []
    j = pile_tops[-1] if pile_tops else -1
    while j >= 0:
        run.append((old_index[j], j))
        j = below[j]
    return run[::-1]


def _common_matches(old: Sequence[bytes], new: Sequence[bytes]) -> list[tuple[int, int]]:
    if set(old).isdisjoint(new):
        return []
    from difflib import SequenceMatcher

    matcher = SequenceMatcher(None, old, new, autojunk=len(old) * len(new) > _EXHAUSTIVE)
    return [(i + n, j + n) for i, j, size in matcher.get_matching_blocks() for n in range(size)]
