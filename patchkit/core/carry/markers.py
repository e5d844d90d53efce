"""Writing conflict markers into a tree, and finding those that were left."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import pairwise

from patchkit.core.carry.results import CarryOutcome, ConflictRegion, HunkResult
from patchkit.core.files import File, Mode, Snapshot, split_lines
from patchkit.core.linediff import Splice, apply_splices, diff_lines
from patchkit.core.model import Content, Delete, Edit, Hunk, Patch, Symlink
from patchkit.core.planning.anchors import CRLF, LF, Text
from patchkit.core.planning.plan import Plan
from patchkit.core.planning.view import splices_in_order

NOTE_SUFFIX = ".conflict"
_MARKER = re.compile(rb"(?:<{7}|\|{7}|>{7})(?: .*)?\s*")
_DIVIDER = re.compile(rb"={7}\s*")


def with_markers(tree: Snapshot, name: str, results: Sequence[HunkResult]) -> dict[str, File | None]:
    """The changes to the tree that make the carried hunks, and show each conflict and each proposal."""
    shown = [it for it in results if it.is_stuck and (it.regions or it.outcome is CarryOutcome.CONFLICT)]
    hunks = [hunk for result in results if result not in shown for hunk in result.carried]
    regions: dict[str, list[ConflictRegion]] = defaultdict(list)
    splices: dict[str, list[Splice]] = defaultdict(list)
    modes: dict[str, bool | None] = {}

    def whole(path: str, data: bytes) -> Content:
        return Content(path, data, tree[path].sha256 if path in tree else "", modes.get(path))

    for result in shown:
        for region in result.regions:
            regions[region.path].append(region)
        splices[result.new_path] += result.landed
        if isinstance(result.hunk, Content):
            modes[result.new_path] = result.hunk.executable
            if not result.regions:  # a binary file or a link, so ours stands
                hunks += _in_place_of(tree.get(result.new_path), result.hunk) or [
                    whole(result.new_path, result.hunk.data)
                ]
    for path, found in regions.items():
        text = Text(tree[path].data if path in tree else b"")
        edits = [hunk for hunk in hunks if isinstance(hunk, Edit) and hunk.file == path]
        hunks = [hunk for hunk in hunks if hunk not in edits]
        clean = [*splices[path], *splices_in_order(Plan(tree, [Patch(name, hunks=tuple(edits))]).placed())]
        marked = b"".join(apply_splices(text.lines, _marked(text, name, found, clean)))
        hunks.append(whole(path, marked))
    return Plan(tree, [Patch(name, hunks=tuple(hunks))]).check().changes()


def _in_place_of(theirs: File | None, ours: Content) -> list[Hunk]:
    """Nothing is written over a link or as one, so upstream's file goes first. Empty if neither is a link."""
    if isinstance(ours, Symlink) or (theirs and theirs.mode is Mode.SYMLINK):
        return [*([Delete(ours.file, theirs.sha256)] if theirs else ()), replace(ours, was="")]
    return []


def _marked(text: Text, name: str, regions: list[ConflictRegion], clean: list[Splice]) -> list[Splice]:
    ending = CRLF if CRLF in text.data else LF
    splices = list(clean)
    for region in _joined(regions):
        start, end = region.new_start, region.new_start + len(region.new)
        # Lines that another change has taken cannot be shown again; the markers then stand after them.
        if taken := [it for it in splices if it.start < end and start < it.end]:
            start = end = max(it.end for it in taken)
        sections = (
            (b"<<<<<<< new upstream", text.lines[start:end]),
            (b"||||||| old upstream", region.old),
            (b"=======", region.ours),
            (b">>>>>>> " + name.encode(), ()),
        )
        lines = [line.rstrip(CRLF) + ending for title, body in sections for line in (title, *body)]
        if start == len(text.lines) and text.data[-1:] not in (b"", LF):
            lines.insert(0, ending)
        splices.append(Splice(start, end, tuple(lines)))
    return sorted(splices, key=_span)


def _span(splice: Splice) -> tuple[int, int]:
    """To sort by, so that insertions at one point stay in their order."""
    return splice.start, splice.end


def _joined(regions: list[ConflictRegion]) -> list[ConflictRegion]:
    """Hunks in conflict over stretches that overlap share one set of markers, so no line shows twice."""
    joined: list[ConflictRegion] = []
    for region in sorted(regions, key=lambda it: (it.new_start, it.old_start)):
        if joined and (both := _union(joined[-1], region)):
            joined[-1] = both
        else:
            joined.append(region)
    return joined


def _union(first: ConflictRegion, second: ConflictRegion) -> ConflictRegion | None:
    skip, new_skip = second.old_start - first.old_start, second.new_start - first.new_start
    shared = min(len(first.old) - skip, len(second.old))
    overlap = (shared > 0 or (skip == 0 and first.old == second.old)) and new_skip <= len(first.new)
    if skip < 0 or not overlap or first.old[skip : skip + shared] != second.old[:shared]:
        return None
    later = (it.moved(skip) for it in diff_lines(second.old, second.ours))
    changes = sorted([*diff_lines(first.old, first.ours), *later], key=_span)
    if any(a.end > b.start for a, b in pairwise(changes)):
        return None
    old = first.old + second.old[shared:]
    new = first.new + second.new[len(first.new) - new_skip :]
    return replace(first, old=old, new=new, ours=tuple(apply_splices(old, changes)))


def conflict_note(name: str, reason: str, file: File | None) -> File:
    """For a file that cannot hold markers. It has them instead, and the digest of the file as it stands."""
    todo = "Edit the file beside this note. If that is right as it is, delete the note."
    text = f"<<<<<<< new upstream\n{reason}\n=======\n{todo}\n>>>>>>> {name}\n{_version(file)}"
    return File(text.encode(errors="surrogateescape"))


def answered_notes(tree: Snapshot, paths: Iterable[str]) -> set[str]:
    """Those whose file has been edited since."""
    notes = (
        path for path in paths if path.endswith(NOTE_SUFFIX) and leftover_marker(None, tree.get(path), False)
    )
    return {
        path
        for path in notes
        if _version(tree.get(path.removesuffix(NOTE_SUFFIX))).encode() not in tree[path].data
    }


def _version(file: File | None) -> str:
    return f"sha256: {file.sha256 if file else 'no file'}\n"


def leftover_marker(before: File | None, after: File | None, with_divider: bool) -> int:
    """The number of a line that is a conflict marker and was not in the file before, or 0."""
    if after is None or after.is_binary:
        return 0
    allowed = Counter(split_lines(before.data if before else b""))
    for number, line in enumerate(split_lines(after.data), 1):
        if _MARKER.fullmatch(line.lstrip()) or (with_divider and _DIVIDER.fullmatch(line.lstrip())):
            allowed[line] -= 1
            if allowed[line] < 0:
                return number
    return 0
