"""A snapshot's digests. Those of a folder are remembered, so that a file is read once after each change."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import cast

from patchkit.core.files import Overlay, Snapshot
from patchkit.core.layout.laid_out import LaidOut
from patchkit.tree import stamps
from patchkit.tree.folder import Folder
from patchkit.tree.pinned import PinnedFolder
from patchkit.tree.state import Digest, digest

_Known = dict[str, tuple[stamps.Stamp, Digest]]
_WORTH_STORING = 32  # files; fewer are read again sooner than the record is rewritten


def digests_of(files: Snapshot, paths: Iterable[str]) -> dict[str, Digest]:
    """A path that has no file gives ""."""
    if isinstance(files, PinnedFolder):
        return {path: files.digests.get(path, "") for path in paths}
    if isinstance(files, Folder):
        return _in_folder(files, paths)
    if isinstance(files, LaidOut):
        return _laid_out(files, paths)
    if not isinstance(files, Overlay):
        return {path: digest(files.get(path)) for path in paths}
    wanted = set(paths)
    changed = {path: digest(file) for path, file in files.changes.items() if path in wanted}
    return digests_of(files.base, wanted - changed.keys()) | changed


def _laid_out(tree: LaidOut, paths: Iterable[str]) -> dict[str, Digest]:
    """What the rewrites make of a file is remembered by its path and its digest before them."""
    found = dict.fromkeys(paths, "")
    sources = {path: tree.source_of(path) for path in found if path in tree}
    before = digests_of(tree.files, sources.values())
    key = f"rewritten {tree.bound.rewrites_fingerprint}"
    stored = cast(dict[tuple[str, Digest], Digest], (tree.layout.rewrites and stamps.load(key)) or {})
    made = {}
    for path, source in sources.items():
        if (known := (path, before[source])) in stored:
            found[path] = made[known] = stored[known]
        elif tree.layout.rewrites_of(path):
            found[path] = made[known] = digest(tree[path])
        else:
            found[path] = before[source]
    if len(made.keys() - stored.keys()) > _WORTH_STORING:
        stamps.store(key, made)
    return found


def _in_folder(folder: Folder, paths: Iterable[str]) -> dict[str, Digest]:
    found = dict.fromkeys(paths, "")
    present, prefix = set(folder), os.path.join(folder.root.absolute(), "")
    stored = cast(_Known, (found and stamps.load(prefix)) or {})
    learned: _Known = {}
    for path in filter(present.__contains__, found):
        stamp, known = stamps.stamp_of(os.lstat(prefix + path)), stored.get(path)
        if known and known[0] == stamp:
            found[path] = known[1]
            continue
        is_settled = stamps.is_settled(stamp)  # asked before the file is read
        found[path] = digest(folder[path])
        if is_settled:
            learned[path] = stamp, found[path]
    if len(learned) > _WORTH_STORING:
        stamps.store(prefix, {path: stored[path] for path in stored.keys() & present} | learned)
    return found
