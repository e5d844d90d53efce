"""Which sets of hunks bring a segment of the old upstream closest to the new one.

It is an edit distance in which each hunk may be applied for free. What is left is upstream's own work.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count

from patchkit.core.carry.segments import Segment, change_of
from patchkit.core.carry.source_text import indentation, is_significant

_MOST_STATES = 50_000
_MOST_WITHOUT_A_CHOICE = 1_000  # where upstream cannot have taken any hunk

State = tuple[int, int, int]  # the next of the segment's lines, the next new line, and the hunks applied


@dataclass(frozen=True)
class Match:
    hunks: int
    distance: int
    pairs: dict[int, int]  # for each of the segment's lines that the new upstream has, where in its segment


def closest_matches(segment: Segment) -> list[Match]:
    """All that tie for the least distance. Empty if the segment is so changed that the search gives up."""
    search = _SubsetSearch(segment)
    goal = len(segment.lines), len(segment.news)
    most = (_MOST_STATES if search.starting else _MOST_WITHOUT_A_CHOICE) + 4 * len(segment.lines)
    came_from: dict[State, tuple[State, bool] | None] = {}
    waiting: dict[int, list[tuple[State, tuple[State, bool] | None]]] = defaultdict(list)
    waiting[0] = [((0, 0, hunks), None) for hunks in search.choices(0, 0)]
    for distance in count():
        ends, todo = [], waiting[distance]
        while todo:
            state, step = todo.pop()
            if state in came_from:
                continue
            came_from[state] = step
            if len(came_from) > most:
                return []
            if state[:2] == goal:
                ends.append(state)
            for cost, following, is_pair in search.steps(*state):
                waiting[distance + cost].append((following, (state, is_pair)))
        if ends:
            break
    return [Match(end[2], distance, dict(_pairs(came_from, end))) for end in sorted(ends)]


def _pairs(came_from: dict[State, tuple[State, bool] | None], state: State) -> Iterator[tuple[int, int]]:
    while step := came_from[state]:
        state, is_pair = step
        if is_pair:
            yield state[:2]


def candidate_hunks(segment: Segment) -> int:
    """The hunks of which the new upstream has every line that no other hunk removes."""
    new, lacking = set(segment.new_code), 0
    for line, code in zip(segment.lines, segment.old_code, strict=True):
        if not line.removers and code not in new:
            lacking |= line.writer
    return sum(1 << number for number, needs in enumerate(segment.needs) if not needs & lacking)


class _SubsetSearch:
    def __init__(self, segment: Segment) -> None:
        self.segment, self.lines = segment, segment.lines
        self.old, self.new = segment.old_code, segment.new_code
        self.starting: dict[int, list[int]] = defaultdict(list)
        self.earlier: list[int] = [0] * len(segment.items)  # the hunks that are decided before each
        self.respacing = 0
        decided, candidates = 0, candidate_hunks(segment)
        for number in sorted(range(len(segment.items)), key=lambda n: segment.spans[n].start):
            change = change_of(segment.items[number])
            if candidates >> number & 1:
                self.starting[segment.spans[number].start].append(number)
            if [*map(segment.code, change.removed_lines)] == [*map(segment.code, change.added_lines)]:
                self.respacing |= 1 << number
            self.earlier[number], decided = decided, decided | 1 << number
        # Upstream seldom writes, by chance, a line that we have too.
        known = set(filter(is_significant, self.old))
        self.costs = [1 + (code in known) for code in self.new]

    def choices(self, index: int, hunks: int) -> list[int]:
        """These hunks, with and without each that begins at this line."""
        found = [hunks]
        for number in self.starting.get(index, ()):
            needs = self.segment.needs[number]
            found += [it | needs for it in found if needs & ~it and not needs & ~it & self.earlier[number]]
        return found

    def steps(self, i: int, j: int, hunks: int) -> Iterator[tuple[int, State, bool]]:
        """Each way on: its cost, where it leads, and whether it pairs two lines."""
        line = self.lines[i] if i < len(self.lines) else None
        if line and not line.is_in(hunks):
            yield from ((0, (i + 1, j, it), False) for it in self.choices(i + 1, hunks))
            return
        if j < len(self.new):
            yield self.costs[j], (i, j + 1, hunks), False
        for following in self.choices(i + 1, hunks) if line else ():
            if j < len(self.new) and self._is_same(i, j):
                yield 0, (i + 1, j + 1, following), True
            if not self.lines[i].writer:  # a hunk is taken with all of its lines, or not at all
                yield 1, (i + 1, j, following), False
                if j < len(self.new):
                    yield self.costs[j], (i + 1, j + 1, following), False

    def _is_same(self, i: int, j: int) -> bool:
        line, segment = self.lines[i], self.segment
        if (line.writer | line.removers) & self.respacing:
            return line.data == segment.new_lines[j]
        if self.old[i] != self.new[j]:
            return False
        # Only its indentation tells one closing brace from the next.
        is_brace = self.old[i].startswith(b"}") and not segment.is_reindented
        return not is_brace or indentation(line.data) == indentation(segment.new_lines[j])
