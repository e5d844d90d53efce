"""The files that a failed trace left. They may be wrong, or stock's, so a retry must not build on them."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from patchkit.difftest.building.store import Store


class Leftovers:
    def __init__(self, store: Store, program: str) -> None:
        self._store, self._key = store, f"the leftovers of {program}"
        # One that the user has touched since is an input.
        self.paths = {Path(path) for path, stamp in store.recall(self._key) or () if _stamp(path) == stamp}

    def remember(self, paths: Iterable[Path]) -> None:
        stamps = {str(it): _stamp(str(it)) for it in (*self.paths, *paths)}
        self._store.remember(self._key, [(path, stamp) for path, stamp in stamps.items() if stamp])


def _stamp(path: str) -> list[int]:
    with suppress(OSError):
        return [(status := Path(path).lstat()).st_ino, status.st_ctime_ns]
    return []
