"""Finding hunks that only seem merged: a brace or a deletion may be upstream's own work."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from itertools import pairwise

from patchkit.core.carry.hunk_subsets import Match, candidate_hunks
from patchkit.core.carry.segments import Segment
from patchkit.core.carry.source_text import is_significant
from patchkit.core.planning.view import PlacedHunk


def doubtful_hunks(segment: Segment, match: Match) -> Iterator[tuple[PlacedHunk, bool]]:
    """The hunks about which the match may be wrong, and for each whether it is likely right."""
    if not match.distance:
        return
    code, pairs = segment.old_code, {-1: -1, **match.pairs, len(segment.lines): len(segment.news)}
    present = [n for n, line in enumerate(segment.lines) if line.is_in(match.hunks)]
    old, times, candidates = set(segment.code_with(0)), Counter(code), candidate_hunks(segment)

    def is_intact(lines: list[int]) -> bool:
        return all(a in pairs and pairs.get(b) == pairs[a] + 1 for a, b in pairwise(lines))

    def is_unique(line: int) -> bool:
        return is_significant(code[line]) and times[code[line]] == 1

    def up_to_unique(lines: list[int], end: int) -> list[int]:
        last = next((n for n, it in enumerate(lines) if is_unique(it)), None)
        return [*lines, end] if last is None else lines[: last + 1]

    for number, (item, span) in enumerate(zip(segment.items, segment.spans, strict=True)):
        own = [n for n in present if n in span]
        above = up_to_unique([n for n in reversed(present) if n < span.start], -1)[::-1]
        below = up_to_unique([n for n in present if n >= span.stop], len(segment.lines))
        if not candidates >> number & 1 or is_intact(above + own + below):
            continue
        # One line of our own is proof only if upstream left its two neighbours alone.
        is_clear = is_intact(above[-1:] + own + below[:1])
        if match.hunks >> number & 1:
            novel = {code[n] for n in own if is_significant(code[n])} - old
            has_side = any(map(is_intact, (above + own, own + below))) if own else is_clear
            if not has_side or len(novel) + is_clear < 2:
                yield item, has_side or (bool(novel) and is_intact(own))
        elif not is_clear and sum(map(is_unique, span)) < 2:
            yield item, True
