"""Carrying the hunks that act on a whole file."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from posixpath import basename, dirname, join

from patchkit.core.carry.edits import SEEMS_MERGED, FileCarrier
from patchkit.core.carry.follow import NotFollowed
from patchkit.core.carry.results import CarryOutcome, ConflictRegion, HunkResult
from patchkit.core.carry.segments import segments
from patchkit.core.carry.source_text import keys_of
from patchkit.core.carry.tree_pair import TreePair
from patchkit.core.editing.anchoring import edits_for
from patchkit.core.files import File, Mode, Snapshot, split_lines
from patchkit.core.linediff import Splice, apply_splices, diff_lines, merge_lines
from patchkit.core.model import Chmod, Content, Delete, Hunk, Patch, Rename, Symlink
from patchkit.core.planning.anchors import CRLF, LF
from patchkit.core.planning.plan import Plan

_GONE = "upstream removed the file"
_AMBIGUOUS = "upstream changed lines close by, and may have a part of this change"


@dataclass
class WholeFileCarrier:
    trees: TreePair
    upstream: Snapshot  # the new one, without the patches that `trees` has on top
    marker: bytes
    later: Callable[[str], list[bytes]]

    def rename(self, hunk: Rename) -> HunkResult:
        new, new_path = self.trees.new, self.trees.new_path_of(hunk.file)
        if new_path == hunk.to:
            return _result(hunk, CarryOutcome.MERGED, hunk.to)
        if hunk.to in new and hunk.to not in self.trees.old:
            return _conflict(hunk, f"upstream added {hunk.to}, the name that this hunk gives the file")
        if new_path != hunk.file:
            return _conflict(hunk, f"upstream gave the file another name, {new_path}", new_path)
        if hunk.file not in new:
            return _conflict(hunk, _GONE)
        path, reason = self._in_new_folder(hunk.to)
        return _carried(hunk, replace(hunk, to=path)).doubted(reason)

    def delete(self, hunk: Delete) -> HunkResult:
        path = self.trees.new_path_of(hunk.file)
        old, new = self.trees.old[hunk.file], self.trees.new.get(path)
        if new is None:
            return _result(hunk, CarryOutcome.MERGED, path)
        if not self._same(old.data, new.data):
            return _conflict(hunk, "upstream changed the file that this hunk deletes", path, old, new, b"")
        return _carried(hunk, replace(hunk, file=path, was=self._was(hunk.was, path)))

    def chmod(self, hunk: Chmod, is_own_file: bool) -> HunkResult:
        if is_own_file:
            return _carried(hunk, hunk)
        path = self.trees.new_path_of(hunk.file) if hunk.file in self.trees.old else hunk.file
        old, new = self.trees.old.get(hunk.file), self.trees.new.get(path)
        if new is None:
            return _conflict(hunk, _GONE)
        if (old is None or old.mode != new.mode) and (new.mode is Mode.EXECUTABLE) == hunk.executable:
            return _result(hunk, CarryOutcome.MERGED, path)
        return _carried(hunk, replace(hunk, file=path))

    def create(self, hunk: Content, is_vacated: bool) -> HunkResult:
        new = self.trees.new.get(hunk.file)
        if new is None or is_vacated:
            path, reason = self._in_new_folder(hunk.file)
            return _carried(hunk, replace(hunk, file=path)).doubted(reason)
        links = isinstance(hunk, Symlink), new.mode is Mode.SYMLINK
        versions = hunk.data, *self.later(hunk.file)
        if links[0] == links[1] and any(self._same(ours, new.data) for ours in versions):
            return self._merged(hunk, hunk.file)
        shown = None if any(links) else hunk.data
        return _conflict(hunk, "upstream added a different file of this name", hunk.file, None, new, shown)

    def overwrite(self, hunk: Content) -> HunkResult:
        """Our file takes upstream's changes, as if its differences from the old one were hunks."""
        path = self.trees.new_path_of(hunk.file)
        old, new = self.trees.old[hunk.file], self.trees.new.get(path)
        if new is None:
            return _conflict(hunk, _GONE, path, old, None, hunk.data)
        carried = replace(hunk, file=path, was=self._was(hunk.was, path))
        if old.data == new.data:
            return _carried(hunk, carried)
        if self._same(hunk.data, new.data):
            return self._merged(hunk, path)
        if any(file.is_binary for file in (old, new, File(hunk.data))):
            return _conflict(hunk, "upstream changed the binary file that this hunk replaces", path)
        splices = diff_lines(split_lines(old.data), split_lines(hunk.data))
        changes = {it: (it.start, it.end) for it in splices}
        carrier = FileCarrier(self.trees, hunk.file, changes, self.marker, lambda: self.later(hunk.file))
        stuck = _stuck_splices(carrier, path)
        ambiguous = set() if stuck else set(_ambiguous_splices(carrier, path))
        shown = stuck or [it for it in splices if carrier.doubts[it] or it in ambiguous]
        regions = tuple(region for it in shown for region in carrier.regions(it, bool(stuck)))
        landed = sorted(new for it in splices if it not in shown for new in carrier.new_splices(it))
        if stuck:
            result = _conflict(hunk, "upstream and this hunk's `content` file change the same lines", path)
            return replace(result, regions=regions, landed=tuple(landed))
        made = sorted(new for it in splices for new in carrier.new_splices(it))
        doubts = {why: None for it in shown for why in carrier.doubts[it] or [_AMBIGUOUS]}
        is_plain = merge_lines(*map(keys_of, (old.data, hunk.data, new.data))) == keys_of(new.data)
        if is_plain and not made and doubts.keys() <= {SEEMS_MERGED}:
            return self._merged(hunk, path)
        data = b"".join(apply_splices(split_lines(new.data), made))
        result = _carried(hunk, replace(carried, data=data)) if made else self._merged(hunk, path)
        return replace(result, regions=regions, landed=tuple(landed)).doubted(*doubts)

    def _in_new_folder(self, path: str) -> tuple[str, str]:
        """The path for a file of ours, and why that needs a review."""
        folder = self.trees.new_folder_of(path)
        reason = f"upstream moved the files beside it to {folder or '.'}/" if folder != dirname(path) else ""
        return join(folder, basename(path)), reason

    def _merged(self, hunk: Content, path: str) -> HunkResult:
        if hunk.executable in (None, self.trees.new[path].mode is Mode.EXECUTABLE):
            return _result(hunk, CarryOutcome.MERGED, path)
        return _carried(hunk, Chmod(path, bool(hunk.executable), place=hunk.place))

    def _same(self, ours: bytes, theirs: bytes) -> bool:
        if b"\0" in ours:
            return ours == theirs
        return len({data.replace(CRLF, LF).replace(self.marker, b"") for data in (ours, theirs)}) == 1

    def _was(self, was: str, path: str) -> str:
        if path not in self.upstream:
            return was and self.trees.new[path].sha256
        file = self.upstream[path]
        still_right = (it.sha256 for it in (file, self.trees.new[path], File(file.data.replace(CRLF, LF))))
        return was if was in still_right else file.sha256


def _stuck_splices(carrier: FileCarrier, path: str) -> list[Splice]:
    """The changes that found no place in this file, or the same place as another."""
    stuck = {
        splice
        for splice, landings in carrier.landings.items()
        if isinstance(landings, NotFollowed) or landings[0].place.path != path
    }
    landed = sorted((new, it) for it in carrier.splices if it not in stuck for new in carrier.new_splices(it))
    for (a, first), (b, second) in pairwise(landed):
        if b.start < a.end or a.start == b.start:
            stuck |= {first, second}
    return sorted(stuck)


def _ambiguous_splices(carrier: FileCarrier, path: str) -> Iterator[Splice]:
    """Our changes in each segment that both sides changed, and where another diff could merge otherwise.

    A whole file does not say which of several equal lines it adds or removes. Our diff of it only guesses.
    """
    if not carrier.old.data:
        return
    edits = edits_for(carrier.path, carrier.old, carrier.splices)
    placed = Plan({carrier.path: File(carrier.old.data)}, [Patch("", hunks=tuple(edits))]).placed()
    for segment in segments([*placed], carrier.trees.alignment(carrier.path, path), path, carrier.marker):
        all_hunks = (1 << len(segment.items)) - 1
        if _may_overlap(segment.code_with(0), segment.code_with(all_hunks), segment.new_code):
            inside = (it for it in carrier.splices if segment.olds.start <= it.start <= segment.olds.stop)
            yield from filter(carrier.new_splices, inside)


def _may_overlap(*versions: list[bytes]) -> bool:
    """Whether the two sides' changes touch, or both add or both remove a copy of one line."""
    old, ours, new = map(Counter, versions)
    return merge_lines(*versions) is None or bool((ours - old) & (new - old) or (old - ours) & (old - new))


def _carried(hunk: Hunk, carried: Hunk) -> HunkResult:
    return _result(hunk, CarryOutcome.KEPT, carried.file).carried_as(carried)


def _result(hunk: Hunk, outcome: CarryOutcome, path: str) -> HunkResult:
    return HunkResult(hunk, outcome, new_path=path)


def _conflict(
    hunk: Hunk,
    reason: str,
    path: str = "",
    old: File | None = None,
    new: File | None = None,
    ours: bytes | None = None,
) -> HunkResult:
    result = HunkResult(hunk, CarryOutcome.CONFLICT, note=reason, new_path=path or hunk.file)
    versions = [old.data if old else b"", new.data if new else b"", ours or b""]
    if ours is None or any(b"\0" in data for data in versions):
        return result
    return replace(
        result, regions=(ConflictRegion(result.new_path, 0, 0, *(tuple(split_lines(it)) for it in versions)),)
    )
