"""Merged hunks that may be upstream's own work, since upstream lacks what goes with them.

Two sides that each add an op and raise the count of ops by one have not made the same change.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping

from patchkit.core.carry.results import CarryOutcome, HunkResult
from patchkit.core.model import Content, Edit, Hunk, Patch
from patchkit.core.planning.anchors import LF
from patchkit.core.planning.view import PlacedHunk
from patchkit.core.scopes.comments import code_of

_COUNTS = re.compile(rb"(?i:count|num|size|len|max|total|last|assert|define|const|\bn_)|\[ ?\d|^[A-Z_]+ =")
_INCLUDE = re.compile(rb"# include ")
_NUMBER = re.compile(rb"\d+")


def partial_merges(
    results: Mapping[PlacedHunk, HunkResult], patches: Iterable[Patch]
) -> Iterator[tuple[PlacedHunk, str]]:
    """`patches` are all of the registry's, whether they have results or not."""
    merged = [item for item, it in results.items() if it.outcome is CarryOutcome.MERGED]
    if not merged:
        return
    taken = {(item.patch, item.hunk) for item in merged}
    rest = [
        (patch.name, hunk) for patch in patches for hunk in patch.hunks if (patch.name, hunk) not in taken
    ]
    unmerged, adds_lines = {name for name, _ in rest}, any(_changes_length(hunk) for _, hunk in rest)
    explained = {item.patch for item in merged if _changes_length(item.hunk)}
    for item in merged:
        line = _renumbered(item) if item.patch not in explained else b""
        if item.patch in unmerged and _changes_code(item):
            yield item, "upstream has this hunk but not the rest of its patch, so it may be another change"
        elif (adds_lines and _COUNTS.search(line)) or (rest and b"version" in line.lower()):
            yield item, "upstream changed this number as we do, but lacks other patches that it may count"


def _code(item: PlacedHunk) -> tuple[list[bytes], list[bytes]]:
    """What the hunk removes and adds, less what it does no harm for both sides to do."""
    sides = (item.change.removed_lines, item.change.added_lines) if item.change else ((), ())
    old, new = ([it for it in code_of(item.hunk.file, side) if not _INCLUDE.match(it)] for side in sides)
    return old, new


def _changes_code(item: PlacedHunk) -> bool:
    old, new = _code(item)
    return old != new or (isinstance(item.hunk, Content) and not item.creates)


def _changes_length(hunk: Hunk) -> bool:
    return isinstance(hunk, Content) or (
        isinstance(hunk, Edit) and hunk.anchor.count(LF) != hunk.replace.count(LF)
    )


def _renumbered(item: PlacedHunk) -> bytes:
    """The hunk's code, if it changes nothing but numbers."""
    old, new = map(LF.join, _code(item))
    return new if old != new and _NUMBER.split(old) == _NUMBER.split(new) else b""
