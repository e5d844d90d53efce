"""The files that a kernel is made of."""

from __future__ import annotations

import os
import posixpath
from functools import cache
from pathlib import Path

from patchkit.core.files import Snapshot
from patchkit.difftest.building.includes import include_closure, included_names
from patchkit.difftest.building.mirror import resolve_link
from patchkit.difftest.targets.standalone.kernel import Kernel


def files_of(kernel: Kernel, tree: Snapshot) -> dict[str, bytes]:
    """Its source and all that it may include, whatever the #ifs say. The compiler sees no other file."""
    read = cache(lambda path: _read(path, tree))

    def includes_of(path: str) -> list[str]:
        folders = posixpath.dirname(path), *kernel.include
        names = included_names(read(path) or b"")
        return [posixpath.normpath(posixpath.join(folder, name)) for name in names for folder in folders]

    paths = include_closure([kernel.source, *kernel.files], includes_of)
    return {path: data for path in sorted(paths) if (data := read(path)) is not None}


def _read(path: str, tree: Snapshot) -> bytes | None:
    if posixpath.isabs(path):
        return Path(path).read_bytes() if os.path.isfile(path) else None
    file = resolve_link(tree, path)
    return file.data if file else None


def laid_out(path: str) -> str:
    """Where a kernel's file is in the folder that is compiled."""
    return f"disk{path}" if posixpath.isabs(path) else f"tree/{path}"
