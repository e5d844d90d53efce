"""Hunks that cannot both be applied, unless the patch of one requires that of the other."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import combinations
from typing import NamedTuple

from patchkit.core.errors import Problem
from patchkit.core.files import parent_folders
from patchkit.core.model import Chmod, Content, Delete, Edit, Rename
from patchkit.core.planning.view import FileOrigin, PlacedHunk
from patchkit.core.planning.weave import BOTTOM


class Conflict(NamedTuple):
    first: PlacedHunk
    second: PlacedHunk
    cause: str

    def problem(self) -> Problem:
        first, second = self.first, self.second
        other = f" ({first.hunk.place})" if first.hunk.place else ""
        if first.patch == second.patch:
            who, hint = f"two hunks of {first.patch}{other}", "make them one hunk"
        else:
            who = f"{second.patch} and {first.patch}{other}"
            hint = "keep the change in one patch, or make one require the other and anchor on its text"
        message = f"conflict in {second.where}: {who} {self.cause}"
        return Problem(message, second.hunk.place, hint, kind="conflict", patches=(second.patch, first.patch))


def find_conflicts(
    history: Mapping[FileOrigin, Sequence[PlacedHunk]],
    requires: Callable[[str, str], bool],
    within: Iterable[FileOrigin],
) -> list[Conflict]:
    """Conflicts over any path, and inside the files `within`."""
    conflicts = [*_path_conflicts(history)]
    for origin in within:
        placed = history.get(origin, ())
        if len(placed) > 1:
            conflicts += _file_conflicts(placed)
            for text_of in dict.fromkeys(item.text_of for item in placed):
                conflicts += _line_conflicts([item for item in placed if item.text_of == text_of])
    found: dict[frozenset[PlacedHunk], Conflict] = {}
    for conflict in conflicts:
        a, b = conflict.first.patch, conflict.second.patch
        if not requires(a, b) and not requires(b, a):
            found.setdefault(frozenset((conflict.first, conflict.second)), conflict)
    return list(found.values())


def _path_conflicts(history: Mapping[FileOrigin, Sequence[PlacedHunk]]) -> Iterator[Conflict]:
    claims: dict[str, list[PlacedHunk]] = {}
    for placed in history.values():
        for item in placed:
            if item.change is None and item.claims_path:
                claims.setdefault(item.hunk.new_path, []).append(item)
    for path, rivals in claims.items():
        yield from (Conflict(a, b, f"both make {path}") for a, b in combinations(rivals, 2))
        for folder in parent_folders(path):
            for other in claims.get(folder, ()):
                yield from (Conflict(other, item, f"make {folder} a file and a folder") for item in rivals)


def _file_conflicts(placed: Sequence[PlacedHunk]) -> Iterator[Conflict]:
    for item in (item for item in placed if item.change is None):
        for other in placed:
            if other is not item and (cause := _file_cause(item, other)):
                yield Conflict(other, item, cause)


def _file_cause(item: PlacedHunk, other: PlacedHunk) -> str:
    match item.hunk, other.hunk:
        case Delete(), Delete():
            return "both delete the file"
        case Delete(), _:
            return "change and delete the same file"
        case Content(), Content() | Edit():
            return "both change the file, and one replaces it whole"
        case Rename(), Rename():
            return "both rename the file"
        case (Chmod(), Chmod()) | (Chmod(), Content(executable=True | False)):
            return "both set the file's mode"
    return ""


def _line_conflicts(placed: Sequence[PlacedHunk]) -> Iterator[Conflict]:
    changes = [(item, item.change) for item in placed if item.change]
    claimed: dict[object, list[PlacedHunk]] = {}
    for item, change in changes:
        for claim in change.removed or ([item.repeat] if item.repeat else []):
            claimed.setdefault(claim, []).append(item)
            for other in claimed[claim][:-1]:
                same = other.change and (other.change.added_lines, other.change.removed) == (
                    change.added_lines,
                    change.removed,
                )
                cause = "make the same change" if same or not change.removed else "change the same line"
                yield Conflict(other, item, cause)

    adding = sorted(((change.added[0], item) for item, change in changes if change.added), key=lambda x: x[0])
    starts = [start for start, _ in adding]
    for item, change in changes:
        # Nothing can follow a line that has no ending.
        unended = change.added_lines and not change.added_lines[-1].endswith(b"\n")
        if span := change.removed or (change.added if unended else ()):
            last = BOTTOM if unended else span[-1]
            for _, other in adding[bisect_left(starts, span[0]) : bisect_right(starts, last)]:
                if other is not item:
                    yield Conflict(item, other, "overlap: one inserts inside what the other changes")
