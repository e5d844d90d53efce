"""What the runs of one trace know of each other's files."""

from __future__ import annotations

import mmap
import os
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from patchkit.difftest.tracing.leftovers import Leftovers

_IN_EVERY_GGML = b"GGML_ASSERT("


class FileState(NamedTuple):
    attributes: object  # all but its times
    digest: bytes | None


@dataclass
class FileHistory:
    leftovers: Leftovers
    builds: Path  # the folder that has ours
    patched: Collection[Path] = ()  # the files and folders of the user's tree that a patch changes
    originals: dict[Path, FileState | None] = field(default_factory=dict)  # of all that any run has touched
    changed: set[Path] = field(default_factory=set)  # those that are not as they were
    reused: set[Path] = field(default_factory=set)  # the leftovers that a run has looked at
    errors: set[str] = field(default_factory=set)  # why the runs cannot be compared in full
    consumed: str = ""  # a file that a run removed, or read and then changed
    is_complete: bool = False  # a run has come to its end, so no other needs to change more files
    _inputs: set[Path] = field(default_factory=set)

    def note_look(self, path: Path, lists: bool = False) -> None:
        if path in self.patched and (lists or not path.is_dir()):
            self.errors.add(f"it used {path}, which is patched for stock's run too")

    def note_input(self, path: Path) -> None:
        """Stock's run has it too, so a patch's work in it would not show."""
        if path in self._inputs:
            return
        self._inputs.add(path)
        if not path.is_relative_to(self.builds) and _has_ggml(path):
            self.errors.add(f"it used {path}, which has another build of ggml")

    def is_leftover(self, path: Path) -> bool:
        """It stays one for the next trace, though this one may give it a new stamp."""
        if path not in self.reused and path in self.leftovers:
            self.reused.add(path)
            self.leftovers.expect(path)
        return path in self.reused

    def is_users(self, path: Path) -> bool:
        """Whether only a repeated run would change it."""
        return self.is_complete and path not in self.originals and (path.is_file() or path.is_symlink())


def _has_ggml(path: Path) -> bool:
    if not os.access(path, os.R_OK):
        return False
    with path.open("rb") as file:
        if file.read(4) != b"\x7fELF":
            return False
        with mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as code:
            return code.find(_IN_EVERY_GGML) >= 0
