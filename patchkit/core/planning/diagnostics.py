"""Explaining an anchor that does not occur exactly once."""

from __future__ import annotations

from collections import Counter
from difflib import SequenceMatcher, get_close_matches, ndiff
from itertools import islice

from patchkit.core.files import split_lines
from patchkit.core.messages import printable
from patchkit.core.planning.anchors import LF, occurrences

_MOST_MATCHES = 6
_MOST_LINES = 40
_WIDEST = 300


def show_matches(path: str, text: bytes, anchor: bytes) -> str:
    lines = split_lines(text)
    blank_lead = len(anchor) - len(anchor.lstrip()) if anchor.strip() else 0
    found = islice(occurrences(text, anchor), _MOST_MATCHES + 1)
    numbers = [text.count(LF, 0, at + blank_lead) for at in found]
    rows = [f"{path}:{n + 1}: {_row(lines[n]).strip()}" for n in dict.fromkeys(numbers[:_MOST_MATCHES])]
    return "\n".join([*rows, "..."] if len(numbers) > _MOST_MATCHES else rows)


def show_nearest(path: str, text: bytes, anchor: bytes) -> str:
    """The lines most like the anchor, with the differences marked. Empty if nothing is like it."""
    lines = [_row(line) for line in split_lines(text)]
    wanted = [_row(line) for line in split_lines(anchor)]
    start = _best_start(lines, wanted)
    if start is None:
        return ""
    nearest = lines[start : start + len(wanted)]
    if nearest == wanted:
        return f"nearest text, at {path}:{start + 1}, differs only in its line endings or far along a line"
    if wanted[0] == wanted[0].lstrip():  # the anchor may start inside a line
        nearest[0] = nearest[0].lstrip()
    same = next((n for n, (a, b) in enumerate(zip(wanted, nearest, strict=False)) if a != b), 0)
    shown_lines = slice(max(same - 3, 0), same + _MOST_LINES)
    rows = ndiff(wanted[shown_lines], nearest[shown_lines])
    title = f"nearest text, at {path}:{start + 1} (- anchor, + file):"
    return "\n".join([title, *(row.rstrip("\n") for row in rows)])


def _row(line: bytes) -> str:
    return printable(line[:_WIDEST]).rstrip("\r\n")


def _best_start(lines: list[str], wanted: list[str]) -> int | None:
    """Each line of the anchor votes, by its length, for where the anchor would start."""
    where: dict[str, list[int]] = {}
    for number, line in enumerate(lines):
        where.setdefault(line.strip(), []).append(number)
    stripped = [line.strip() for line in wanted[:_MOST_LINES]]
    longest = max(stripped, key=len)
    votes: Counter[int] = Counter()
    for offset, line in enumerate(stripped):
        alike = [line] if line in where else []
        if line == longest and not alike:
            alike = get_close_matches(line, where, n=3, cutoff=0.5)
        for match in alike:
            for number in where[match]:
                votes[max(number - offset, 0)] += len(line)

    def likeness(start: int) -> float:
        pairs = zip(stripped, lines[start : start + len(stripped)], strict=False)
        return sum(SequenceMatcher(None, ours, theirs.strip()).ratio() * len(ours) for ours, theirs in pairs)

    return max((start for start, weight in votes.most_common(8) if weight), key=likeness, default=None)
