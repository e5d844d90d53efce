"""Saved states of a folder. They keep each file's time, so a build tool goes on where it was."""

from __future__ import annotations

import json
import os
import re
import shutil
import stat
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from patchkit.core.files import File
from patchkit.difftest.tools import file_digest
from patchkit.tree.disk import write_file

_KEPT_BYTES = 8 << 30
_ALWAYS_KEPT = 4  # checkpoints, however large
_COARSEST_TICK = 2_000_000_000  # nanoseconds, of any file system's clock


class SavedPath(NamedTuple):
    mode: int  # with the kind of file
    content: str = ""  # a file's digest, or a link's target
    mtime: int = 0


class Checkpoint(NamedTuple):
    paths: Mapping[str, SavedPath]
    edits: Mapping[str, str]  # how its sources differ from upstream: a digest for each path


class Checkpoints:
    """Those of `folder`/tree. The caller holds a lock on the folder."""

    def __init__(self, folder: Path) -> None:
        self.tree, self._contents, self._saved = folder / "tree", folder / "contents", folder / "saved"
        self._index = folder / "index"  # as git's: the digests of files that need not be read again
        self._whole: set[str] = set()  # contents that are known to have their digest
        for path in (self.tree, self._contents, self._saved):
            path.mkdir(parents=True, exist_ok=True)

    def get(self, name: str) -> Checkpoint | None:
        if not (path := self._saved / name).exists():
            return None
        path.touch()
        try:
            paths, edits = json.loads(path.read_bytes())
        except ValueError:
            path.unlink()
            return None
        saved = Checkpoint({key: SavedPath(*item) for key, item in paths.items()}, edits)
        contents = {item.content for item in saved.paths.values() if stat.S_ISREG(item.mode)}
        return saved if all(map(self._is_whole, contents)) else None

    def _is_whole(self, content: str) -> bool:
        if content not in self._whole and file_digest(self._contents / content) == content:
            self._whole.add(content)
        return content in self._whole

    def take(self, edits: Mapping[str, str]) -> Checkpoint:
        paths = {path: item for path, item in self._look().items() if _can_be_saved(item.mode)}
        for path, item in paths.items():
            if stat.S_ISREG(item.mode) and not self._is_whole(item.content):
                shutil.copyfile(self.tree / path, self._contents / "new").replace(
                    self._contents / item.content
                )
        return Checkpoint(paths, edits)

    def keep(self, name: str, checkpoint: Checkpoint) -> None:
        write_file(self._saved / name, File(json.dumps(checkpoint).encode()))

    def restore(self, paths: Mapping[str, SavedPath]) -> None:
        """Make the tree hold exactly these."""
        present = self._look()
        for path in sorted(present, reverse=True):  # a folder's contents go before it does
            if present[path] != paths.get(path):
                (os.rmdir if stat.S_ISDIR(present[path].mode) else os.unlink)(self.tree / path)
        for path in sorted(path for path, item in paths.items() if item != present.get(path)):
            item, target = paths[path], self.tree / path
            if stat.S_ISDIR(item.mode):
                target.mkdir()
            elif stat.S_ISLNK(item.mode):
                target.symlink_to(item.content)
            else:
                shutil.copyfile(self._contents / item.content, target).chmod(stat.S_IMODE(item.mode))
                os.utime(target, ns=(item.mtime, item.mtime))

    def trim(self) -> None:
        """Drop those that were used longest ago, down to a limit, and the contents that none has."""
        sizes = {entry.name: entry.stat().st_size for entry in os.scandir(self._contents)}
        used: set[str] = set()
        newest_first = sorted(self._saved.glob("[!.]*"), key=lambda path: -path.stat().st_mtime_ns)
        for number, path in enumerate(newest_first):
            more = used | set(re.findall(r'"([0-9a-f]{32})"', path.read_text(errors="replace")))
            if number < _ALWAYS_KEPT or sum(sizes.get(name, 0) for name in more) <= _KEPT_BYTES:
                used = more
            else:
                path.unlink()
        for name in sizes.keys() - used:
            (self._contents / name).unlink()

    def _look(self) -> dict[str, SavedPath]:
        known: dict[str, list[Any]] = {}
        with suppress(FileNotFoundError, ValueError):
            known = json.loads(self._index.read_bytes())
        paths, index, settled = {}, {}, time.time_ns() - _COARSEST_TICK
        for path, info in self._walk(""):
            if stat.S_ISREG(info.st_mode):
                stamp = [info.st_ino, info.st_size, info.st_mtime_ns, info.st_ctime_ns]
                *old_stamp, content = known.get(path, [""])
                content = content if old_stamp == stamp else file_digest(self.tree / path)
                paths[path] = SavedPath(info.st_mode, content, info.st_mtime_ns)
                if info.st_ctime_ns < settled:  # or it could change again, and keep its stamp
                    index[path] = [*stamp, content]
            else:
                target = os.readlink(self.tree / path) if stat.S_ISLNK(info.st_mode) else ""
                paths[path] = SavedPath(stat.S_IFMT(info.st_mode), target)
        if index != known:
            write_file(self._index, File(json.dumps(index).encode()))
        return paths

    def _walk(self, prefix: str) -> Iterator[tuple[str, os.stat_result]]:
        """A command may have taken away our rights to what it made, so they are taken back."""
        if not os.access(folder := self.tree / prefix, os.R_OK | os.W_OK | os.X_OK):
            folder.chmod(0o755)
        for entry in [*os.scandir(folder)]:
            if entry.is_file(follow_symlinks=False) and not os.access(entry, os.R_OK):
                os.chmod(entry, 0o644)
            yield prefix + entry.name, entry.stat(follow_symlinks=False)
            if entry.is_dir(follow_symlinks=False):
                yield from self._walk(f"{prefix}{entry.name}/")


def _can_be_saved(mode: int) -> bool:
    return stat.S_ISREG(mode) or stat.S_ISDIR(mode) or stat.S_ISLNK(mode)
