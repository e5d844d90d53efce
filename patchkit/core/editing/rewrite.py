"""Rewriting a patch's hunks, after the text below it has changed or it has gained changes."""

from __future__ import annotations

from bisect import bisect
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from patchkit.core.editing.anchoring import edits_for
from patchkit.core.files import Mode
from patchkit.core.linediff import Splice, apply_splices, diff_lines, join_close_splices
from patchkit.core.model import Chmod, Content, Delete, Edit, Hunk, Rename, Symlink
from patchkit.core.planning.anchors import LF, splice_of
from patchkit.core.planning.view import FileOrigin, PlacedHunk, View
from patchkit.core.planning.weave import Key, WovenText


def rewrite_hunks(
    before: View, after: View, origin: FileOrigin, old: Sequence[PlacedHunk], inserted: Sequence[Key]
) -> list[Hunk]:
    """Hunks that turn one file of `before` into that of `after`. Those in `old` are reused where they fit.

    No hunk spans a point at which a patch out of sight has `inserted` lines, for the two would conflict.
    """
    hunks = [*_hunks(before, after, origin, [item.hunk for item in old], inserted)]
    reused = {hunk.place for hunk in hunks}
    spare = [item for item in old if item.hunk.place not in reused or not item.change]
    for number, hunk in enumerate(hunks):
        # A hunk keeps its comments by its place.
        splice = splice_of(hunk, before.woven(origin).text) if spare and isinstance(hunk, Edit) else None
        earlier_versions = (item for item in spare if _is_earlier_version(item, hunk, splice, before))
        if hunk.place is None and (item := next(earlier_versions, None)):
            spare.remove(item)
            kept = {
                key: getattr(item.hunk, key)
                for key in ("place", "stored_at", "encoding")
                if hasattr(hunk, key)
            }
            hunks[number] = replace(hunk, **kept)
    return hunks


def _is_earlier_version(item: PlacedHunk, hunk: Hunk, splice: Splice | None, before: View) -> bool:
    """Whether the new hunk does what the old one did, though the old anchor may no longer fit."""
    if not (item.change and splice):
        return type(item.hunk) is type(hunk)
    removed = map(before.woven(item.origin).key, range(splice.start, splice.end))
    return item.change.added_lines == splice.lines != () or not set(item.change.removed).isdisjoint(removed)


def _hunks(
    before: View, after: View, origin: FileOrigin, old: Sequence[Hunk], inserted: Sequence[Key]
) -> Iterator[Hunk]:
    path, new_path = before.path_of(origin), after.path_of(origin)
    if path is None:
        if new_path is not None:
            file = after.file(origin)
            kind = Symlink if file.mode is Mode.SYMLINK else Content
            yield kind(new_path, file.data, executable=True if file.mode is Mode.EXECUTABLE else None)
        return
    was = "" if origin.patch else before.base.file(origin.path).sha256
    if new_path is None:
        yield Delete(path, was)
        return
    if new_path != path:
        yield Rename(path, new_path)
    file, new_file = before.file(origin), after.file(origin)
    if new_file.mode != file.mode:
        yield Chmod(path, new_file.mode is Mode.EXECUTABLE)
    if new_file.data == file.data:
        return
    if after.last_content(origin) is not before.last_content(origin) or not file.data:
        # With no `was`, a file at a path that its patch vacates would be a new one.
        yield Content(path, new_file.data, was or (file.sha256 if new_path != path else ""))
    else:
        woven, edits = before.woven(origin), [hunk for hunk in old if isinstance(hunk, Edit)]
        runs = _runs(woven, after.woven(origin), inserted)
        yield from edits_for(path, woven.text, _splices(woven, runs, edits), edits)


def _splices(before: WovenText, runs: Iterable[Splice], old: Sequence[Edit]) -> list[Splice]:
    """Old hunks keep their bounds; elsewhere each change is as small as it can be."""
    # Insertions at one point go by where their anchors start. If that is one place too, they are joined.
    by_order = {
        (splice.start, splice.end, before.text.searched_by(edit).find(edit.anchor)): splice
        for edit in old
        if (splice := splice_of(edit, before.text))
    }
    made = [by_order[order] for order in sorted(by_order)]
    splices: list[Splice] = []
    for run in runs:
        lines = before.lines[run.start : run.end]
        inside = [splice for splice in made if run.start <= splice.start and splice.end <= run.end]
        if apply_splices(lines, (splice.moved(-run.start) for splice in inside)) == list(run.lines):
            splices += inside
        else:
            splices += (
                splice.moved(run.start) for splice in join_close_splices(lines, diff_lines(lines, run.lines))
            )
    return splices


def _runs(before: WovenText, after: WovenText, cuts: Sequence[Key]) -> Iterator[Splice]:
    """What lies between the lines that both texts have. Keys say which those are, so nothing is guessed."""
    for start, end, new_start, new_end in before.gaps(after):
        if end > start + 1:
            for cut in cuts[bisect(cuts, before.keys[start]) : bisect(cuts, before.keys[end - 1])]:
                middle, new_middle = bisect(before.keys, cut), bisect(after.keys, cut)
                lines = tuple(after.lines[new_start:new_middle])
                if middle > start and all(line.endswith(LF) for line in lines):  # else nothing may follow
                    yield Splice(start, middle, lines)
                    start, new_start = middle, new_middle
        yield Splice(start, end, tuple(after.lines[new_start:new_end]))
