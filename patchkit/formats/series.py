"""quilt's `series` file."""

from __future__ import annotations

import re
from typing import NamedTuple

from patchkit.core.errors import BadInput, Place
from patchkit.core.files import path_error
from patchkit.core.messages import printable


class SeriesEntry(NamedTuple):
    path: str
    level: int | None
    place: Place


def read_series(data: bytes, file: str) -> list[SeriesEntry]:
    entries: dict[str, SeriesEntry] = {}
    for number, line in enumerate(map(printable, data.splitlines()), 1):
        words, place = re.split(r"(?:^|\s)#", line, maxsplit=1)[0].split(), Place(file, number)
        if not words:
            continue
        path, options = words[0].removeprefix("./"), " ".join(words[1:])
        level = re.fullmatch(r"-p ?([0-9]{1,3})", options)
        if options and not level:
            hint = "a line is a file name, then -pN if it needs one; for -R, reverse the diff itself"
            raise BadInput(f"cannot follow the option {options!r}", place, hint)
        if fault := path_error(path):
            raise BadInput(f"the path {path!r} {fault}", place, "keep the patches in the series' folder")
        if path in entries:
            raise BadInput(f"{path} is listed twice", place, "delete one of the lines")
        entries[path] = SeriesEntry(path, int(level[1]) if level else None, place)
    return list(entries.values())


def natural_order(name: str) -> str:
    """A key by which 2-x.patch comes before 10-y.patch."""
    return re.sub(r"\d+", lambda number: number[0].zfill(20), name)
