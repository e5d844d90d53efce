"""Merged hunks that may be upstream's own work, since upstream lacks what goes with them.

Two sides that each add an op and raise the count of ops by one have not made the same change.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping

from patchkit.core.carry.results import CarryOutcome, HunkResult
from patchkit.core.model import Content
from patchkit.core.planning.view import PlacedHunk
from patchkit.core.scopes.outline import code_of

_COUNTS = re.compile(rb"count|num|size|len|max|total|last|assert|\bn_|\[ ?\d", re.I)
_INCLUDE = re.compile(rb"# include ")
_NUMBER = re.compile(rb"\d+")


def partial_merges(results: Mapping[PlacedHunk, HunkResult]) -> Iterator[tuple[PlacedHunk, str]]:
    merged = [item for item, it in results.items() if it.outcome is CarryOutcome.MERGED]
    unmerged = {item.patch for item in results.keys() - merged}
    resizing = {item.patch for item in results if merged and _changes_length(item)}
    for item in merged:
        if item.patch in unmerged and _changes_code(item):
            yield (
                item,
                "upstream has this hunk but not the rest of its patch, so it may be for another change",
            )
        elif resizing & unmerged and item.patch not in resizing and _changes_a_count(item):
            yield item, "upstream changed this count as we do, but lacks lines of ours that it may count"


def _code(item: PlacedHunk) -> tuple[list[bytes], list[bytes]]:
    """What the hunk removes and adds, less what it does no harm for both sides to do."""
    sides = (item.change.removed_lines, item.change.added_lines) if item.change else ((), ())
    old, new = ([it for it in code_of(item.hunk.file, side) if not _INCLUDE.match(it)] for side in sides)
    return old, new


def _changes_code(item: PlacedHunk) -> bool:
    old, new = _code(item)
    return old != new or (isinstance(item.hunk, Content) and not item.creates)


def _changes_length(item: PlacedHunk) -> bool:
    old, new = _code(item)
    return len(new) != len(old)


def _changes_a_count(item: PlacedHunk) -> bool:
    old, new = map(b"\n".join, _code(item))
    return old != new and _NUMBER.split(old) == _NUMBER.split(new) and bool(_COUNTS.search(new))
