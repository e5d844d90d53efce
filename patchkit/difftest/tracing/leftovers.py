"""The files that failed traces left. They may be wrong, or stock's, so a retry must not build on them."""

import json
import uuid
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from patchkit.difftest.building.store import Store

_Stamp = tuple[int, ...]  # it survives a move of the file's folder, and no change to the file


class Leftovers:
    """Each trace has a list in the cache. It holds paths while the trace runs, and stamps afterwards."""

    def __init__(self, store: Store) -> None:
        self._store, self._own = store, store.root / "leftovers" / uuid.uuid4().hex
        self._own.parent.mkdir(exist_ok=True)
        self._stamps, self._expected = set[_Stamp](), set[Path]()
        for other in self._own.parent.iterdir():
            with suppress(FileNotFoundError, ValueError):
                entries = [*map(json.loads, other.read_text().splitlines())]
                paths = [Path(it) for it in entries if isinstance(it, str)]  # its trace was killed
                stamps = {tuple(it) for it in entries if isinstance(it, list)} | _stamps(paths)
                self._stamps |= stamps
                if paths:
                    self._write(other, stamps)

    def __contains__(self, path: Path) -> bool:
        return bool(self._stamps and self._stamps & _stamps([path]))

    def expect(self, path: Path) -> None:
        """Before a run changes it."""
        if path not in self._expected:
            self._expected.add(path)
            with self._own.open("a") as file:
                file.write(json.dumps(str(path)) + "\n")

    def settle(self, paths: Iterable[Path]) -> None:
        self._write(self._own, _stamps(paths))

    def _write(self, path: Path, stamps: set[_Stamp]) -> None:
        if stamps:
            self._store.write(path, "".join(f"{list(it)}\n" for it in stamps).encode())
        else:
            path.unlink(missing_ok=True)


def _stamps(paths: Iterable[Path]) -> set[_Stamp]:
    found = set[_Stamp]()
    for path in paths:
        with suppress(OSError):
            found.add(((status := path.lstat()).st_ino, status.st_ctime_ns))
    return found
