"""A view: upstream's files with some set of placed hunks applied."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import NamedTuple

from patchkit.core.files import File, Mode, Snapshot, parent_folders
from patchkit.core.linediff import Splice
from patchkit.core.model import Chmod, Content, Delete, Hunk, Rename, Symlink
from patchkit.core.planning.anchors import Text
from patchkit.core.planning.weave import Change, Key, WovenText

_WORTH_KEEPING = 16  # a weave of fewer changes is quick to redo, and keeping it would cost memory


class FileOrigin(NamedTuple):
    """Which file, whatever it is renamed to: its first path, and the patch that made it ("" for upstream)."""

    path: str
    patch: str = ""


@dataclass(frozen=True, eq=False)
class PlacedHunk:
    """A hunk that has found its file and, if it is an edit, its lines."""

    patch: str
    hunk: Hunk
    origin: FileOrigin
    splice: Splice | None = None  # by line number, in the patch's own view
    change: Change | None = None
    repeat: object = None  # equal for two insertions of the same lines at the same place
    text_of: str = ""  # the patch whose `content` the edit is in, if it is not in upstream's text
    creates: bool = False
    is_draft: bool = False  # a change that is not yet written as a hunk

    @property
    def claims_path(self) -> bool:
        """Whether the hunk puts a file at a new path, which must therefore be free."""
        return self.creates or isinstance(self.hunk, Rename)

    @property
    def where(self) -> str:
        """Its file and, for an edit, its line there."""
        return self.hunk.file + (f":{self.splice.start + 1}" if self.splice else "")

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
        self._last_woven: dict[FileOrigin, WovenText] = {}

    def weave(self, origin: FileOrigin, text: Text, changes: list[Change]) -> WovenText:
        """Continue from the file's last weave if possible, so that a chain weaves each change only once."""
        if len(changes) < _WORTH_KEEPING:
            return WovenText(text, changes)
        last = self._last_woven.get(origin)
        self._last_woven[origin] = (last and last.continued(text, changes)) or WovenText(text, changes)
        return self._last_woven[origin]

    @cached_property
    def folders(self) -> set[str]:
        innermost = {path.rpartition("/")[0] for path in self.files}
        return {folder for path in innermost for folder in parent_folders(f"{path}/")}


def by_file(placed: Iterable[PlacedHunk]) -> dict[FileOrigin, list[PlacedHunk]]:
    history: dict[FileOrigin, list[PlacedHunk]] = {}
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
        self, base: CachedUpstream, placed: Iterable[PlacedHunk], woven: Mapping[FileOrigin, WovenText] = {}
    ) -> None:
        """Each hunk comes after those that it builds on. `woven` may have some of the files ready."""
        self.base = base
        self.history = by_file(placed)
        self._woven = {origin: woven[origin] for origin in self.history if origin in woven}

    @cached_property
    def touched(self) -> dict[str, FileOrigin | None]:
        """The paths that may differ from upstream, with the file that is there now."""
        left: dict[str, FileOrigin | None] = {
            origin.path: None for origin in self.history if not origin.patch
        }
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

    def origin_at(self, path: str) -> FileOrigin | None:
        if path in self.touched:
            return self.touched[path]
        return FileOrigin(path) if path in self.base.files else None

    def path_of(self, origin: FileOrigin) -> str | None:
        if origin.patch and origin not in self.history:
            return None
        path = origin.path
        for item in self.history.get(origin, ()):
            if isinstance(item.hunk, Delete):
                return None
            if isinstance(item.hunk, Rename):
                path = item.hunk.to
        return path

    def mode_of(self, origin: FileOrigin) -> Mode:
        for item in reversed(self.history.get(origin, ())):
            if isinstance(item.hunk, Symlink):
                return Mode.SYMLINK
            if isinstance(item.hunk, Chmod | Content) and item.hunk.executable is not None:
                return Mode.EXECUTABLE if item.hunk.executable else Mode.REGULAR
        return Mode.REGULAR if origin.patch else self.base.file(origin.path).mode

    def last_content(self, origin: FileOrigin) -> PlacedHunk | None:
        """The hunk that last gave this file a whole new text."""
        history = reversed(self.history.get(origin, ()))
        return next((item for item in history if isinstance(item.hunk, Content)), None)

    def edits(self, origin: FileOrigin) -> Sequence[PlacedHunk]:
        """The edits made to the file's present text."""
        history, content = self.history.get(origin, []), self.last_content(origin)
        return [item for item in history[history.index(content) if content else 0 :] if item.change]

    def writers(self, origin: FileOrigin) -> dict[Key, PlacedHunk]:
        """The hunk that added each line of the file's present text."""
        return {key: item for item in self.edits(origin) if item.change for key in item.change.added}

    def woven(self, origin: FileOrigin) -> WovenText:
        if origin not in self._woven:
            content = self._content(origin)
            is_upstream = content is None and not origin.patch
            text = self.base.text(origin.path) if is_upstream else Text(content or b"")
            changes = [item.change for item in self.edits(origin) if item.change]
            self._woven[origin] = self.base.weave(origin, text, changes)
        return self._woven[origin]

    def file(self, origin: FileOrigin, drop_marker: bytes = b"") -> File:
        data = self.woven(origin).text.data
        if drop_marker and drop_marker in data:
            data = b"".join(self._unmarked(origin, drop_marker))
        return File(data, self.mode_of(origin))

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

    def _content(self, origin: FileOrigin) -> bytes | None:
        item = self.last_content(origin)
        return item.hunk.data if item and isinstance(item.hunk, Content) else None

    def _unmarked(self, origin: FileOrigin, marker: bytes) -> Iterator[bytes]:
        """The file's lines without the marker. Upstream's own lines and binary content keep it."""
        woven = self.woven(origin)
        upstream = set() if origin.patch else set(self.base.text(origin.path).lines)
        is_binary = File(self._content(origin) or b"").is_binary
        for key, line in zip(woven.keys, woven.lines, strict=True):
            is_added = len(key) > 1
            yield line if line in upstream or (is_binary and not is_added) else line.replace(marker, b"")
