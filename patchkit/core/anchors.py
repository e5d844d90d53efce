"""Finding an anchor, and the whole lines that its hunk changes."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from itertools import islice

from patchkit.core.files import split_lines
from patchkit.core.linediff import Splice, trimmed
from patchkit.core.model import Edit

LF, CRLF = b"\n", b"\r\n"


class Text:
    """A file's bytes, with the forms of them that searching needs."""

    def __init__(self, data: bytes) -> None:
        self.data = data

    @cached_property
    def lines(self) -> list[bytes]:
        return split_lines(self.data)

    @cached_property
    def with_lf(self) -> bytes:
        return self.data.replace(CRLF, LF) if b"\r" in self.data else self.data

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
    splice = trimmed(old, new, searched.count(LF, 0, first))
    return splice if len(searched) == len(text.data) else _with_local_endings(splice, text.lines)


def _with_local_endings(splice: Splice, lines: list[bytes]) -> Splice:
    """New lines end as the line that they replace or follow does. Lines that stay keep their own ending."""
    nearest = splice.start if splice.end > splice.start else max(splice.start - 1, 0)
    if not lines[nearest].endswith(LF):
        nearest -= 1
    ending = CRLF if lines[nearest].endswith(CRLF) else LF
    staying = {line.replace(CRLF, LF): line for line in lines[splice.start : splice.end]}
    return replace(
        splice, lines=tuple(staying.get(line) or line.replace(LF, ending) for line in splice.lines)
    )
