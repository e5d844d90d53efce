"""The checksums of a patch's merged hunks. No person reads them, so they have a file of their own."""

from __future__ import annotations

import re
from collections.abc import Iterable
from pathlib import Path

from patchkit.core.errors import Place, Problem
from patchkit.core.files import path_error
from patchkit.core.model import Checksum, MergedLines
from patchkit.registry.tables import decode

_CHECKSUM = re.compile(r" ([+-])([1-9]\d?):([0-9a-f]{8})")
_ROW = re.compile(rf"(.+?)((?:{_CHECKSUM.pattern})+)\s*")


def merged_file(name: str) -> str:
    return f"merged/{name}.txt"


def read_merged(path: Path, problems: list[Problem]) -> tuple[MergedLines, ...]:
    rows = decode(path, path.read_bytes()).split("\n") if path.is_file() else []
    read = []
    for number, row in enumerate(rows, 1):
        if (found := _ROW.fullmatch(row)) and not path_error(found[1]):
            sums = [(sign, Checksum(int(n), int(crc, 16))) for sign, n, crc in _CHECKSUM.findall(found[2])]
            sides = (tuple(it for sign, it in sums if sign == side) for side in "+-")
            read.append(MergedLines(found[1], *sides))
        elif row.strip():
            hint = "restore the file from git, or delete it"
            problems.append(Problem("this line is not as `bump` wrote it", Place(str(path), number), hint))
    return tuple(read)


def format_merged(hunks: Iterable[MergedLines]) -> bytes:
    def row(lines: MergedLines) -> str:
        sides = {"+": lines.added, "-": lines.removed}
        return lines.file + "".join(f" {sign}{n}:{crc:08x}" for sign in sides for n, crc in sides[sign])

    return "".join(f"{row(it)}\n" for it in hunks).encode()
