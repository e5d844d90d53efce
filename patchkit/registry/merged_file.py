"""Where upstream has a patch's merged hunks. No person reads this, so it has a file of its own."""

from __future__ import annotations

import re
from collections.abc import Iterable
from pathlib import Path

from patchkit.core.errors import Place, Problem
from patchkit.core.files import path_error
from patchkit.core.model import MergedLines, Patch, Status
from patchkit.registry.tables import decode

_ROW = re.compile(
    r"(?P<file>.+?)(?: (?P<start>\d{1,9}),(?P<size>\d{1,9}):(?P<checksum>[0-9a-f]{8}))?"
    r"(?P<sums>(?: [+-][0-9a-f]{8})+)(?: from (?P<commit>[0-9a-f]{40,64}))?\s*"
)
_END = "merged"  # the last line, once no hunk is left


def merged_file(name: str) -> str:
    return f"merged/{name}.txt"


def read_merged(path: Path, problems: list[Problem]) -> tuple[tuple[MergedLines, ...], bool]:
    """The lines, and whether they are of the whole patch."""
    rows = decode(path, path.read_bytes()).split("\n") if path.is_file() else []
    read = []
    for number, row in enumerate(rows, 1):
        if (found := _ROW.fullmatch(row)) and not path_error(found["file"]):
            read.append(_lines(found))
        elif row.strip() not in ("", _END):
            hint = "restore the file from git, or delete it"
            problems.append(Problem("this line is not as `bump` wrote it", Place(str(path), number), hint))
    return tuple(read), _END in map(str.strip, rows)


def _lines(row: re.Match[str]) -> MergedLines:
    place = (int(row["start"]) - 1, int(row["size"]), int(row["checksum"], 16)) if row["start"] else None
    added, removed = (tuple(int(it[1:], 16) for it in row["sums"].split() if it[0] == sign) for sign in "+-")
    return MergedLines(row["file"], place, added, removed, row["commit"] or "")


def format_merged(patch: Patch) -> bytes:
    rows = [" ".join(_words(it)) for it in patch.merged_lines]
    if patch.status is Status.MERGED and not patch.is_merged_by_hand:
        rows.append(_END)
    return "".join(f"{it}\n" for it in rows).encode()


def _words(lines: MergedLines) -> Iterable[str]:
    yield lines.file
    if lines.place:
        yield f"{lines.place[0] + 1},{lines.place[1]}:{lines.place[2]:08x}"
    yield from (f"+{it:08x}" for it in lines.added)
    yield from (f"-{it:08x}" for it in lines.removed)
    if lines.commit:
        yield f"from {lines.commit}"
