"""A table between two markers in a user's Markdown file, whose other bytes stay as they are."""

from __future__ import annotations

import re
from codecs import BOM_UTF8
from pathlib import Path

from patchkit.core.errors import BadInput, Place


class MarkedFile:
    def __init__(self, path: Path, name: str) -> None:
        self.path = path
        self._data = data = path.read_bytes() if path.exists() else b""
        name = re.sub(r"[\s<>]+", " ", name)
        self.start, self._end = f"<!-- patchkit report {name} -->", f"<!-- end patchkit report {name} -->"
        if b"\0" in data:
            raise BadInput("this is not UTF-8 text", Place(str(path)), "save it as UTF-8")
        starts, ends = self._find(self.start), self._find(self._end)
        first = min((found.start() for found in (*starts, *ends)), default=0)
        self.place = Place(str(path), data.count(b"\n", 0, first) + 1)
        self._inside = None
        if len(starts) == len(ends) == 1 and starts[0].end() <= ends[0].start():
            self._inside = slice(starts[0].end(), ends[0].start())
        elif starts or ends:
            message = f"the table needs one line {self.start} and, below it, one line {self._end}"
            raise BadInput(message, self.place, "mend the markers, or delete both and all between them")

    def _find(self, marker: str) -> list[re.Match[bytes]]:
        words = rb"[ \t]*".join(map(re.escape, marker.encode().split()))
        line = rb"^(?:%s)?[ \t]*%s[ \t]*(?:\r?\n|\Z)" % (BOM_UTF8, words)
        return list(re.finditer(line, self._data, re.MULTILINE | re.IGNORECASE))

    @property
    def lines(self) -> list[str] | None:
        """What is between the markers, less blank lines; None if there are no markers."""
        if self._inside is None:
            return None
        return [
            line.strip()
            for line in self._data[self._inside].decode(errors="replace").split("\n")
            if line.strip()
        ]

    def with_table(self, table: str) -> bytes:
        """Where there are no markers, they go at the end."""
        data = self._data
        newline = "\r\n" if b"\r\n" in data else "\n"
        if self._inside:
            block = f"\n{table}\n\n".replace("\n", newline).encode()
            return data[: self._inside.start] + block + data[self._inside.stop :]
        gap = "" if not data else "\n" if data.endswith(b"\n") else "\n\n"
        return data + f"{gap}{self.start}\n\n{table}\n\n{self._end}\n".replace("\n", newline).encode()
