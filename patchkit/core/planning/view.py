"""The tree as a set of placed hunks leaves it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import NamedTuple

from patchkit.core.files import File, Mode, Snapshot, parent_folders
from patchkit.core.linediff import Splice
from patchkit.core.model import Chmod, Content, Delete, Hunk, Rename
from patchkit.core.planning.anchors import Text
from patchkit.core.planning.weave import Change, Key, WovenText


class FileId(NamedTuple):
    """Which file, whatever it is renamed to: its first path, and the patch that made it ("" for upstream)."""

    path: str
    patch: str = ""


@dataclass(frozen=True, eq=False)
class PlacedHunk:
    """A hunk that has found its file and, if it is an edit, its lines."""

    patch: str
    hunk: Hunk
    origin: FileId
    splice: Splice | None = None  # by line number, in the patch's own view
    change: Change | None = None
    repeat: object = None  # equal for two insertions of the same lines at the same place
    text_of: str = ""  # the patch whose `content` the edit is in, if it is not in upstream's text
    creates: bool = False
    is_draft: bool = False  # a change that is not yet written as a hunk

    @property
    def inserted(self) -> Key:
        """The key of the first line of a hunk that only adds lines, and () for any other."""
        change = self.change
        return change.added[0] if change and change.added and not change.removed else ()


class CachedUpstream:
    """Upstream, with each file read and split at most once."""

    def __init__(self, files: Snapshot) -> None:
        self.files = files
        self.file = cache(files.__getitem__)
        self.text = cache(lambda path: Text(self.file(path).data))

    @cached_property
    def folders(self) -> set[str]:
        innermost = {path.rpartition("/")[0] for path in self.files}
        return {folder for path in innermost for folder in parent_folders(f"{path}/")}


def by_file(placed: Iterable[PlacedHunk]) -> dict[FileId, list[PlacedHunk]]:
    history: dict[FileId, list[PlacedHunk]] = {}
    for item in placed:
        history.setdefault(item.origin, []).append(item)
    return history


def splices_in_order(placed: Iterable[PlacedHunk]) -> list[Splice]:
    """One patch's changes to one file, top down. Its insertions at one point go as they are woven."""
    ordered = ((it.splice[:2], it.change.added[:1], it.splice) for it in placed if it.splice and it.change)
    return [splice for _, _, splice in sorted(ordered)]


class View(Snapshot):
    """A file is woven when it is first read."""

    def __init__(
        self, base: CachedUpstream, placed: Iterable[PlacedHunk], woven: Mapping[FileId, WovenText] = {}
    ) -> None:
        """Each hunk comes after those that it builds on. `woven` may have some of the files ready."""
        self.base = base
        self.history = by_file(placed)
        self._woven = {origin: woven[origin] for origin in self.history if origin in woven}

    @cached_property
    def touched(self) -> dict[str, FileId | None]:
        """The paths that may differ from upstream, with the file that is there now."""
        left: dict[str, FileId | None] = {origin.path: None for origin in self.history if not origin.patch}
        return left | {path: origin for origin in self.history if (path := self.path_of(origin))}

    def __getitem__(self, path: str) -> File:
        if origin := self.origin_at(path):
            return self.file(origin)
        raise KeyError(path)

    def __contains__(self, path: object) -> bool:
        return isinstance(path, str) and self.origin_at(path) is not None

    def __iter__(self) -> Iterator[str]:
        yield from (path for path in self.base.files if path not in self.touched)
        yield from (path for path, origin in self.touched.items() if origin)

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def origin_at(self, path: str) -> FileId | None:
        if path in self.touched:
            return self.touched[path]
        return FileId(path) if path in self.base.files else None

    def path_of(self, origin: FileId) -> str | None:
        if origin.patch and origin not in self.history:
            return None
        path = origin.path
        for item in self.history.get(origin, ()):
            if isinstance(item.hunk, Delete):
                return None
            if isinstance(item.hunk, Rename):
                path = item.hunk.to
        return path

    def mode_of(self, origin: FileId) -> Mode:
        for item in reversed(self.history.get(origin, ())):
            if isinstance(item.hunk, Chmod | Content) and item.hunk.executable is not None:
                return Mode.EXECUTABLE if item.hunk.executable else Mode.REGULAR
        return Mode.REGULAR if origin.patch else self.base.file(origin.path).mode

    def last_content(self, origin: FileId) -> PlacedHunk | None:
        """The hunk that last gave this file a whole new text."""
        history = reversed(self.history.get(origin, ()))
        return next((item for item in history if isinstance(item.hunk, Content)), None)

    def edits(self, origin: FileId) -> Sequence[PlacedHunk]:
        """The edits made to the file's present text."""
        history, content = self.history.get(origin, []), self.last_content(origin)
        return [item for item in history[history.index(content) if content else 0 :] if item.change]

    def writers(self, origin: FileId) -> dict[Key, PlacedHunk]:
        """The hunk that added each line of the file's present text."""
        return {key: item for item in self.edits(origin) if item.change for key in item.change.added}

    def woven(self, origin: FileId) -> WovenText:
        if origin not in self._woven:
            self._woven[origin] = self._weave(origin, b"")
        return self._woven[origin]

    def file(self, origin: FileId, drop_marker: bytes = b"") -> File:
        woven = self._weave(origin, drop_marker) if drop_marker else self.woven(origin)
        return File(woven.text.data, self.mode_of(origin))

    def changes(self, drop_marker: bytes = b"") -> dict[str, File | None]:
        changes = {}
        for path, origin in sorted(self.touched.items()):
            file = self.file(origin, drop_marker) if origin else None
            if file != (self.base.file(path) if path in self.base.files else None):
                changes[path] = file
        return changes

    def since(self, before: View) -> tuple[dict[str, File | None], dict[str, str]]:
        """What differs from a smaller view, and each renamed file's old path by its new one."""
        paths = sorted({*self.touched, *before.touched})
        changes = {path: file for path in paths if (file := self.get(path)) != before.get(path)}
        moves = ((self.path_of(origin), before.path_of(origin)) for origin in self.history)
        return changes, {
            new: old for new, old in moves if new and old and new not in before and old not in self
        }

    def _weave(self, origin: FileId, marker: bytes) -> WovenText:
        upstream = Text(b"") if origin.patch else self.base.text(origin.path)

        def unmarked(lines: Iterable[bytes]) -> tuple[bytes, ...]:
            return tuple(
                line.replace(marker, b"") if marker in line and line not in upstream.lines else line
                for line in lines
            )

        content = self.last_content(origin)
        text = Text(content.hunk.data) if content and isinstance(content.hunk, Content) else upstream
        changes = [item.change for item in self.edits(origin) if item.change]
        if marker:
            changes = [replace(change, added_lines=unmarked(change.added_lines)) for change in changes]
            if content and not File(text.data).is_binary:
                text = Text(b"".join(unmarked(text.lines)))
        return WovenText(text, changes)
