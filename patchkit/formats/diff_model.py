"""The parts of a parsed diff."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

from patchkit.core.errors import Place
from patchkit.core.files import Mode

CONTEXT, REMOVED, ADDED = b" ", b"-", b"+"


class DiffLine(NamedTuple):
    sign: bytes
    text: bytes  # with its ending, if it has one
    number: int  # in the diff


@dataclass(frozen=True)
class DiffHunk:
    place: Place
    start: int  # the index in the old file of its first line
    lines: tuple[DiffLine, ...]
    resaved: bool = False  # the diff itself was saved with CRLF, so its line endings say nothing
    padding: int = 0  # blank lines of context that the counts ask for and the text lacks
    heading: bytes = b""  # the start of a line above it, which `diff -p` puts after the @@

    @property
    def old(self) -> list[bytes]:
        return [line.text for line in self.lines if line.sign != ADDED]

    @property
    def new(self) -> list[bytes]:
        return [line.text for line in self.lines if line.sign != REMOVED]


@dataclass(frozen=True)
class BinaryHunk:
    data: bytes
    is_delta: bool


@dataclass
class FileDiff:
    """One file's part of a diff. Paths are as written, with their a/ and b/."""

    place: Place
    old: str = ""
    new: str = ""
    creates: bool = False
    deletes: bool = False
    renames: bool = False
    copies: bool = False
    mode: Mode | None = None
    old_id: str = ""  # the start of git's hash of the old file
    new_id: str = ""
    is_git: bool = False
    is_pasted: bool = False  # no ---/+++ lines, so only the hunks say whether the file comes or goes
    dated_1970: tuple[bool, bool] = (False, False)  # the old side and the new
    hunks: list[DiffHunk] = field(default_factory=list)
    binary: BinaryHunk | None = None
