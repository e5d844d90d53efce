"""A snapshot's digests. Those of a folder are remembered, so that a file is read once after each change."""

from __future__ import annotations

import os
from typing import cast

from patchkit.core.files import Overlay, Snapshot
from patchkit.tree import stamps
from patchkit.tree.folder import Folder
from patchkit.tree.state import Digest, digest

_Known = dict[str, tuple[stamps.Stamp, Digest]]


class Digests:
    """Ask it `digests[path]`; a path that has no file gives ""."""

    def __init__(self, files: Snapshot) -> None:
        self._files = files
        self._below = Digests(files.base) if isinstance(files, Overlay) else None
        self._prefix = os.path.join(files.root.absolute(), "") if isinstance(files, Folder) else ""
        self._stored = cast(_Known, (self._prefix and stamps.load(self._prefix)) or {})
        self._learned: _Known = {}

    def __getitem__(self, path: str) -> Digest:
        files = self._files
        if self._below and isinstance(files, Overlay) and path not in files.changes:
            return self._below[path]
        if not self._prefix or path not in files:
            return digest(files.get(path))
        stamp = stamps.stamp_of(os.lstat(self._prefix + path))
        known = self._learned.get(path) or self._stored.get(path)
        if known and known[0] == stamp:
            return known[1]
        is_settled = stamps.is_settled(stamp)  # asked before the file is read
        found = digest(files[path])
        if is_settled:
            self._learned[path] = stamp, found
        return found

    def save(self) -> None:
        if self._below:
            self._below.save()
        if self._learned:
            kept = {path: known for path, known in self._stored.items() if path in self._files}
            stamps.store(self._prefix, kept | self._learned)
