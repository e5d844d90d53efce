"""`patchkit cache`."""

from __future__ import annotations

import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from patchkit.ops.common.context import Context
from patchkit.ops.common.result import Result
from patchkit.tree.cache import cache_folder
from patchkit.tree.disk import cached_entries, remove_folder
from patchkit.tree.originals import prune_cached_files


@dataclass(frozen=True, kw_only=True)
class CacheResult(Result):
    folder: Path
    parts: Mapping[str, int]  # the bytes in each of its folders, after any pruning
    freed: int | None  # None unless it was pruned

    def _json(self) -> dict[str, Any]:
        sizes = {"bytes": sum(self.parts.values()), "parts": dict(self.parts), "freed": self.freed}
        return {"folder": str(self.folder), **sizes}


def cache(context: Context, *, prune: bool = False) -> CacheResult:
    """Show what the cache holds, or free all that can be made again."""
    folder = Path(cache_folder())
    before = _sizes(folder)
    if not prune:
        return CacheResult(folder=folder, parts=before, freed=None)
    for name in ("verify", "sources", "histories", "stamps"):  # not branches, which may be unpushed
        for entry in cached_entries(name):
            entry.unlink() if entry.is_symlink() or entry.is_file() else remove_folder(entry)
        with suppress(OSError):  # it holds more, or is a link to another disk
            (folder / name).rmdir()
    prune_cached_files()
    after = _sizes(folder)
    return CacheResult(folder=folder, parts=after, freed=sum(before.values()) - sum(after.values()))


def _sizes(folder: Path) -> dict[str, int]:
    """A file with several names counts once."""
    sizes = {}
    for part in sorted(filter(Path.is_dir, folder.glob("*"))):
        found = {}
        for parent, _, names in os.walk(part):
            for name in names:
                with suppress(FileNotFoundError):  # another command may be at work
                    status = os.lstat(os.path.join(parent, name))
                    found[status.st_ino] = status.st_size
        sizes[part.name] = sum(found.values())
    return sizes
