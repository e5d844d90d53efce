"""Compiled files by their content, and which inputs gave them."""

from __future__ import annotations

import json
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from patchkit.core.files import File
from patchkit.difftest.tools import digest, file_digest
from patchkit.tree.cache import cache_folder
from patchkit.tree.disk import cached_entries, write_file

_DAY = 24 * 3600
KEPT_DAYS = 30


@dataclass(frozen=True)
class StoredFile:
    path: Path  # its name is the digest of its content
    inputs: tuple[str, ...] = ()  # every file that the compiler read


class Store:
    """Entries appear by renaming and never change, so runs share it with no lock.

    Each object is checked against its digest when it is taken. A damaged one counts as absent.
    """

    def __init__(self) -> None:
        self.root = Path(cache_folder("verify")).resolve()
        for name in ("objects", "steps", "builds", "work", "scratch", "notes", "locks"):
            (self.root / name).mkdir(parents=True, exist_ok=True)

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        with tempfile.TemporaryDirectory(dir=self.root / "scratch") as folder:
            yield Path(folder)

    def find(self, step: str, state: Callable[[Sequence[str]], str] = digest) -> StoredFile | None:
        """What this step gave at a time when its inputs were in their present state, if it is still whole."""
        for listing in (self.root / "steps" / step).glob("*.inputs"):
            with suppress(FileNotFoundError, ValueError):
                inputs = json.loads(listing.read_text())
                path = self.root / "objects" / listing.with_name(state(inputs)).read_text()
                if file_digest(path) == path.name:
                    path.touch()  # in use, so `prune` keeps it
                    listing.parent.touch()
                    return StoredFile(path, tuple(inputs))
        return None

    def keep(self, step: str, made: Path, inputs: Sequence[str] = (), state: str = digest([])) -> StoredFile:
        path = self.root / "objects" / digest(made.read_bytes())
        made.replace(path)
        folder = self.root / "steps" / step
        folder.mkdir(exist_ok=True)
        self.write(folder / state, path.name.encode())
        self.write(folder / f"{digest(inputs)}.inputs", json.dumps(inputs).encode())
        return StoredFile(path, tuple(inputs))

    def add(self, data: bytes) -> Path:
        path = self.root / "objects" / digest(data)
        if file_digest(path) != path.name:
            self.write(path, data)
        return path

    def remember(self, key: str, facts: Sequence[Any]) -> None:
        """Keep a list that took time to find out."""
        self.write(self._note(key), json.dumps(facts).encode())

    def memo(self, key: str, find_out: Callable[[], list[Any]]) -> list[Any]:
        if (facts := self.recall(key)) is None:
            self.remember(key, facts := find_out())
        return facts

    def recall(self, key: str) -> list[Any] | None:
        with suppress(FileNotFoundError, ValueError):
            return list(json.loads(self._note(key).read_bytes()))
        return None

    def _note(self, key: str) -> Path:
        """Another version of patchkit may have found other facts under the same key."""
        return self.root / "notes" / digest(_engine_digest(), key)

    def write(self, path: Path, data: bytes) -> None:
        with self.scratch() as scratch:  # one for each write, since threads write at once
            write_file(path, File(data), scratch)

    def publish(self, files: Mapping[str, Path]) -> Path:
        """A folder that holds these objects under these names."""
        folder = self.root / "builds" / digest(sorted((name, path.name) for name, path in files.items()))
        folder.mkdir(exist_ok=True)
        folder.touch()
        for name, path in files.items():
            if file_digest(folder / name) != path.name:
                self.place(path, folder / name)
        return folder

    def prune(self) -> None:
        """Once a day, delete what has not been used for a long time."""
        now, stamp = time.time(), self.root / "pruned"
        if stamp.exists() and now - stamp.stat().st_mtime < _DAY:
            return
        stamp.touch()
        for entry in (it for folder in cached_entries("verify") for it in folder.glob("*")):
            with suppress(FileNotFoundError):
                if now - entry.stat().st_mtime > KEPT_DAYS * _DAY:
                    shutil.rmtree(entry) if entry.is_dir() else entry.unlink()

    def place(self, stored: Path, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        with self.scratch() as scratch:
            try:
                os.link(stored, scratch / "new")
            except OSError:  # a file system without hard links
                shutil.copy(stored, scratch / "new")
            (scratch / "new").replace(path)


@cache
def _engine_digest() -> str:
    return digest(*(path.read_bytes() for path in sorted(Path(__file__).parents[1].rglob("*.py"))))
