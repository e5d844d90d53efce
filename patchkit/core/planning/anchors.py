"""Finding an anchor, and the whole lines that its hunk changes."""

from __future__ import annotations

import re
from bisect import bisect
from collections.abc import Iterator
from functools import cached_property
from itertools import accumulate, islice

from patchkit.core.files import split_lines
from patchkit.core.linediff import Splice, trimmed
from patchkit.core.model import Edit

LF, CRLF = b"\n", b"\r\n"
_WALKED = 100  # lines
_WORD = re.compile(rb"[\w\x80-\xff]+")
_SAYS_NOTHING = {b"else", b"endif", b"break", b"return", b"continue", b"default", b"end", b"fi", b"done"}


class Text:
    """A file's bytes, with the forms of them that searching needs."""

    def __init__(self, data: bytes) -> None:
        self.data = data
        self._counted: dict[int, list[tuple[int, int]]] = {}  # by a form's length: offsets and their lines
        self._found: dict[int, int] = {}

    @cached_property
    def lines(self) -> list[bytes]:
        return split_lines(self.data)

    @cached_property
    def with_lf(self) -> bytes:
        return self.data.replace(CRLF, LF) if b"\r" in self.data else self.data

    def line_at(self, offset: int, form: bytes) -> int:
        """Of a line's start in `data` or `with_lf`. It counts on from the last one before it."""
        known = self._counted.setdefault(len(form), [(0, 0)])
        position = bisect(known, (offset + 1, 0))
        start, line = known[position - 1]
        known.insert(position, (offset, line + form.count(LF, start, offset)))
        return known[position][1]

    def offset_of(self, line: int) -> int:
        """Where a line starts in `data`."""
        if line not in self._found:
            self._found[line] = self._find_offset(line)
        return self._found[line]

    def _find_offset(self, line: int) -> int:
        """Near an offset that `line_at` was given, no split is needed."""
        known = self._counted.get(len(self.data), [(0, 0)])
        position = bisect(known, line, key=lambda pair: pair[1])
        offset, at = min(known[max(position - 1, 0) : position + 1], key=lambda pair: abs(pair[1] - line))
        if abs(at - line) > _WALKED:
            return self._offsets[min(line, len(self.lines))]
        for _ in range(at, line):
            offset = self.data.find(LF, offset) + 1 or len(self.data)
        for _ in range(line, at):
            offset = self.data.rfind(LF, 0, offset - 1) + 1
        return offset

    @cached_property
    def _offsets(self) -> list[int]:
        return [0, *accumulate(map(len, self.lines))]

    def searched_by(self, edit: Edit) -> bytes:
        """LF in a hunk stands for either line ending, unless the hunk spells out a CRLF somewhere."""
        return self.data if CRLF in edit.anchor or CRLF in edit.replace else self.with_lf


def occurrences(text: bytes, anchor: bytes) -> Iterator[int]:
    """Offsets, overlapping ones too."""
    at = text.find(anchor)
    while at >= 0:
        yield at
        at = text.find(anchor, at + 1)


def splice_of(edit: Edit, text: Text) -> Splice | None:
    """The edit's change to the text's lines, or None unless its anchor occurs exactly once."""
    searched = text.searched_by(edit)
    found = list(islice(occurrences(searched, edit.anchor), 2))
    if len(found) != 1:
        return None
    start, end = found[0], found[0] + len(edit.anchor)
    first = searched.rfind(LF, 0, start) + 1
    head = searched[first:start] + edit.replace
    ends_whole = edit.anchor.endswith(LF) and (not head or head.endswith(LF))
    last = end if ends_whole else searched.find(LF, end) + 1 or len(searched)
    old, new = split_lines(searched[first:last]), split_lines(head + searched[end:last])
    splice = trimmed(old, new, text.line_at(first, searched))
    return splice if len(searched) == len(text.data) else _with_local_endings(splice, text.lines)


def seems_applied(edit: Edit, text: Text) -> bool:
    """Whether the text around the anchor already reads as the replacement. Blanks and braces do not count."""
    if edit.anchor not in edit.replace or edit.replace not in text.searched_by(edit):
        return False
    return distinctiveness(edit.replace) > distinctiveness(edit.anchor)


def distinctiveness(data: bytes) -> int:
    return sum(len(word) for word in _WORD.findall(data) if word not in _SAYS_NOTHING)


def _with_local_endings(splice: Splice, lines: list[bytes]) -> Splice:
    """New lines end as the line that they replace or follow does. Lines that stay keep their own ending."""
    nearest = splice.start if splice.end > splice.start else max(splice.start - 1, 0)
    if not lines[nearest].endswith(LF):
        nearest -= 1
    ending = CRLF if lines[nearest].endswith(CRLF) else LF
    staying = {line.replace(CRLF, LF): line for line in lines[splice.start : splice.end]}
    return splice._replace(
        lines=tuple(staying.get(line) or line.replace(LF, ending) for line in splice.lines)
    )
