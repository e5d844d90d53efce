"""A folder on disk, read as a snapshot."""

from __future__ import annotations

import os
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

from patchkit.core.errors import BadInput, Place
from patchkit.core.files import STATE_FOLDER, File, Mode, Snapshot

MAX_FILE_BYTES = 2 << 30
_NOT_SOURCE = {".git", STATE_FOLDER}
_CMAKE_WRITES = {"CMakeCache.txt", "CMakeFiles"}


class Folder(Snapshot):
    """Listed once and read on demand. Symlinks are files, and are never followed."""

    def __init__(self, root: Path, without: str = "") -> None:
        self.root = root
        self._without = f"{without}/"
        self._prefix = os.path.join(root, "")
        self._listed: list[str] = []

    @cached_property
    def _is_link(self) -> dict[str, bool]:
        listing = {}
        todo = [""] if self.root.is_dir() else []
        while todo:
            if (folder := todo.pop()) == self._without:
                continue
            entries = {entry.name: entry for entry in os.scandir(self._prefix + folder)}
            if folder and entries.keys() >= _CMAKE_WRITES and "CMakeLists.txt" not in entries:
                continue  # a build folder, which is no source and can be huge
            self._listed.append(folder)
            for name, entry in entries.items():
                if name in _NOT_SOURCE:
                    continue
                if entry.is_dir(follow_symlinks=False):
                    todo.append(f"{folder}{name}/")
                elif entry.is_symlink() or entry.is_file():
                    listing[folder + name] = entry.is_symlink()
        return listing

    def paths_on_disk(self) -> list[str]:
        """Each file and folder. A symlink is left out, since it cannot change unless its folder does."""
        files = [path for path, is_link in self._is_link.items() if not is_link]
        return [self._prefix + path for path in (*self._listed, *files)]

    def __getitem__(self, path: str) -> File:
        if self._is_link[path]:
            return File(os.fsencode(os.readlink(self._prefix + path)), Mode.SYMLINK)
        with open(self._prefix + path, "rb", buffering=0) as stream:
            stat = os.fstat(stream.fileno())
            if stat.st_size > MAX_FILE_BYTES:
                raise BadInput("files over 2 GiB are refused", Place(self._prefix + path))
            return File(stream.readall(), Mode.EXECUTABLE if stat.st_mode & 0o100 else Mode.REGULAR)

    def __contains__(self, path: object) -> bool:
        return path in self._is_link

    def __iter__(self) -> Iterator[str]:
        return iter(self._is_link)

    def __len__(self) -> int:
        return len(self._is_link)
