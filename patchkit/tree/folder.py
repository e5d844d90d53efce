"""A folder on disk, read as a snapshot."""

from __future__ import annotations

import os
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

from patchkit.core.errors import BadInput, Place
from patchkit.core.files import STATE_FOLDER, File, Mode, Snapshot
from patchkit.core.ignore import Ignored

MAX_FILE_BYTES = 2 << 30
_NOT_SOURCE = {".git", STATE_FOLDER}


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
            self._listed.append(folder)
            with os.scandir(self._prefix + folder) as entries:
                for entry in entries:
                    if entry.name in _NOT_SOURCE:
                        continue
                    if entry.is_file(follow_symlinks=False):
                        listing[folder + entry.name] = False
                    elif entry.is_symlink():
                        listing[folder + entry.name] = True
                    elif entry.is_dir():
                        todo.append(f"{folder}{entry.name}/")
        return listing

    @property
    def links(self) -> list[str]:
        return [path for path, is_link in self._is_link.items() if is_link]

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


class SourceFolder(Folder):
    """Upstream's folder, without the ignored CMake build folders that a developer's checkout has."""

    @cached_property
    def _is_link(self) -> dict[str, bool]:
        whole = Folder(self.root)
        found = [path.removesuffix("CMakeCache.txt") for path in whole if path.endswith("/CMakeCache.txt")]
        builds = tuple(folder for folder in found if folder in Ignored(whole))
        if not builds:
            self._listed = whole._listed
            return whole._is_link
        self._listed = [folder for folder in whole._listed if not folder.startswith(builds)]
        return {path: is_link for path, is_link in whole._is_link.items() if not path.startswith(builds)}
