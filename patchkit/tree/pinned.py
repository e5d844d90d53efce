"""A source in the cache, with the digests that it had when it was unpacked."""

from __future__ import annotations

import json
from functools import cached_property
from pathlib import Path

from patchkit.core.errors import CannotRun
from patchkit.core.files import File, Mode
from patchkit.tree.cache import cache_folder
from patchkit.tree.disk import write_file
from patchkit.tree.folder import Folder
from patchkit.tree.state import Digest, digest, mode_in


class PinnedFolder(Folder):
    """It is never listed, and each file that is read is held against its digest."""

    @cached_property
    def digests(self) -> dict[str, Digest]:
        try:
            return dict(json.loads(_manifest(self.root).read_bytes()))
        except ValueError:
            raise self._changed(_manifest(self.root).name) from None

    @cached_property
    def _is_link(self) -> dict[str, bool]:
        return {path: known[-1] == "@" for path, known in self.digests.items()}

    def paths_on_disk(self) -> list[str]:
        return [str(_manifest(self.root))]

    def __getitem__(self, path: str) -> File:
        known = self.digests[path]
        try:
            file = super().__getitem__(path)
        except FileNotFoundError:
            raise self._changed(path) from None
        if file.mode is not Mode.SYMLINK and file.mode is not mode_in(known):
            file = File(file.data, mode_in(known))  # a copy of the cache may not keep modes
        if digest(file) != known:
            raise self._changed(path)
        return file

    def _changed(self, path: str) -> CannotRun:
        return CannotRun(f"{path} was changed in the cached source {self.root}", hint="delete that folder")


def is_pinned(folder: Path) -> bool:
    return _manifest(folder).is_file() and folder.parent == Path(cache_folder("sources")).resolve()


def pin(unpacked: Path, home: Path) -> None:
    files = Folder(unpacked)
    write_file(
        _manifest(home), File(json.dumps({path: digest(files[path]) for path in sorted(files)}).encode())
    )
    unpacked.rename(home)


def _manifest(folder: Path) -> Path:
    return folder.parent / f"{folder.name}.json"
