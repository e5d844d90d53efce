"""Telling that a file is as it was without reading it, as git's index does.

An `apply` with nothing to do runs little else than this module, so it imports nothing that is slow to load.
"""

import marshal
import os
import time
from operator import attrgetter
from zlib import crc32

from patchkit.tree.cache import cache_folder

Stamp = tuple[int, int, int, int]

stamp_of = attrgetter("st_mtime_ns", "st_ctime_ns", "st_size", "st_ino")

_MOST_ENTRIES = 256  # an entry that is dropped costs one slower run
_SECOND = 10**9
_TICK = _SECOND // 25  # longer than a step of the clock that any system stamps files by


def is_settled(stamp: Stamp, moment: int = 0) -> bool:
    """Whether every change after `moment` (default: now) must give another stamp."""
    changed = max(stamp[:2])
    tick = _TICK if stamp[0] % (_SECOND // 100) else 3 * _SECOND  # FAT and HFS+ count whole seconds
    return changed + tick < (moment or time.time_ns())


def load(key: str) -> object:
    """What `store` was given, or None."""
    try:
        with open(_file(key), "rb") as stream:
            stored_key, value = marshal.loads(stream.read())
    except (OSError, ValueError, EOFError, TypeError):
        return None
    return value if stored_key == key else None


def store(key: str, value: object) -> None:
    """It only saves time, so a cache that is full or read-only is no fault."""
    # An idle `apply` never gets here, so it does not pay for these imports.
    from pathlib import Path

    from patchkit.core.files import File
    from patchkit.tree.disk import write_file

    try:
        write_file(Path(_file(key)), File(marshal.dumps((key, value))))  # type: ignore[arg-type]
        _prune()
    except OSError:
        pass


def _prune() -> None:
    """Keep the newest entries. Every build folder and scratch tree leaves one, long after it is gone."""
    entries = [*os.scandir(cache_folder("stamps"))]
    if len(entries) > _MOST_ENTRIES:
        for entry in sorted(entries, key=lambda entry: entry.stat().st_mtime_ns)[:-_MOST_ENTRIES]:
            os.unlink(entry)


def _file(key: str) -> str:
    return cache_folder("stamps", f"{crc32(os.fsencode(key)):08x}")
