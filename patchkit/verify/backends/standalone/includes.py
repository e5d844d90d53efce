"""The files that a kernel is made of."""

from __future__ import annotations

import os
import posixpath
import re
from pathlib import Path

from patchkit.core.files import Snapshot
from patchkit.verify.backends.standalone.kernel import Kernel
from patchkit.verify.building.mirror import resolve_link

_INCLUDE = re.compile(rb'#[ \t]*include[ \t]*["<]([^">\r\n]+)[">]')


def files_of(kernel: Kernel, tree: Snapshot) -> dict[str, bytes]:
    """Its source and all that it may include, whatever the #ifs say. The compiler sees no other file."""
    files: dict[str, bytes] = {}
    wanted = [kernel.source, *kernel.files]
    while wanted:
        path = wanted.pop()
        if path not in files and (data := _read(path, tree)) is not None:
            files[path] = data
            wanted += [
                posixpath.normpath(posixpath.join(folder, os.fsdecode(name)))
                for name in _INCLUDE.findall(data)
                for folder in (posixpath.dirname(path), *kernel.include)
            ]
    return files


def _read(path: str, tree: Snapshot) -> bytes | None:
    if posixpath.isabs(path):
        return Path(path).read_bytes() if os.path.isfile(path) else None
    file = resolve_link(tree, path)
    return file.data if file else None


def laid_out(path: str) -> str:
    """Where a kernel's file is in the folder that is compiled."""
    return f"disk{path}" if posixpath.isabs(path) else f"tree/{path}"
