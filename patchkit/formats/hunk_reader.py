"""The hunks of a unified diff. Every line is accounted for, whatever the @@ counts say."""

from __future__ import annotations

import re

from patchkit.core.errors import BadInput, Place
from patchkit.core.files import split_lines
from patchkit.core.messages import count, printable
from patchkit.formats.diff_model import ADDED, CONTEXT, REMOVED, DiffHunk, DiffLine

HUNK_HEADER = re.compile(rb"@@ -(\d{1,9})(?:,(\d{1,9}))? \+\d{1,9}(?:,(\d{1,9}))? @@")
MOST_PADDING = 3  # as in GNU patch
SAVE_AGAIN = "save the diff again from its source, without passing it through an editor or a mail program"


class Cursor:
    """A position in a diff's lines."""

    def __init__(self, data: bytes, start: Place) -> None:
        # Text copied from a page has no last newline.
        self.lines = split_lines(data if data.endswith(b"\n") or not data else data + b"\n")
        self.at = 0
        self._start = start

    def __bool__(self) -> bool:
        return self.at < len(self.lines)

    @property
    def place(self) -> Place:
        return Place(self._start.file, self._start.line + self.at)

    def peek(self, ahead: int = 0) -> bytes:
        return self.lines[self.at + ahead] if self.at + ahead < len(self.lines) else b""

    def take(self) -> bytes:
        self.at += 1
        return self.peek(-1)

    def at_names(self, ahead: int = 0) -> bool:
        return self.peek(ahead).startswith(b"--- ") and self.peek(ahead + 1).startswith(b"+++ ")

    def at_signature(self, ahead: int = 0) -> bool:
        """The "-- " under a mail, or a rule of dashes, unless more of a hunk follows it."""
        rule, after = self.peek(ahead).rstrip(), self.peek(ahead + 1)
        is_rule = len(rule) >= 2 and not rule.strip(b"-")
        return is_rule and (self.at_names(ahead + 1) or not after.startswith((ADDED, REMOVED, b"@@")))


def read_hunk(cursor: Cursor) -> DiffHunk:
    place, header = cursor.place, cursor.take()
    found = HUNK_HEADER.match(header)
    if not found:
        hint = "a hunk starts like `@@ -12,6 +12,7 @@`; for a merge, use `git diff PARENT MERGE`"
        raise BadInput("cannot read this hunk's line numbers", place, hint, printable(header))
    first, old_count, new_count = (int(number or 1) for number in found.groups())
    resaved = header.endswith(b"\r\n")
    lines, old_lack, new_lack = _read_body(cursor, old_count, new_count, resaved)
    changes = any(line.sign != CONTEXT for line in lines)
    may_lack = MOST_PADDING if _ends_a_hunk(cursor.peek()) else 0
    if old_lack != new_lack or old_lack > may_lack or not changes or _has_surplus(cursor):
        raise _miscounted(cursor, place, (old_count, new_count), (old_lack, new_lack))
    if all(text.rstrip(b"\r\n").endswith((b" ", b"\t")) for text in (header, *(x.text for x in lines))):
        raise BadInput("blanks were added at the end of every line of this hunk", place, SAVE_AGAIN)
    lines += [DiffLine(CONTEXT, b"\n", place.line)] * old_lack  # editors drop blank lines at the end
    heading = header[found.end() :].strip()
    return DiffHunk(place, max(first - bool(old_count), 0), tuple(lines), resaved, old_lack, heading)


def _read_body(cursor: Cursor, old: int, new: int, resaved: bool) -> tuple[list[DiffLine], int, int]:
    """The lines that the counts cover, and how many each side still lacks."""
    lines: list[DiffLine] = []
    number = cursor.place.line - cursor.at
    while raw := cursor.peek():
        raw = raw[:-2] + b"\n" if resaved and raw.endswith(b"\r\n") else raw
        if raw.startswith(b"\\ ") and lines:  # "No newline at end of file", in any language
            lines[-1] = lines[-1]._replace(text=lines[-1].text.removesuffix(b"\n"))
        else:
            if raw in (b"\n", b"\r\n") or raw.startswith(b"\t"):
                raw = CONTEXT + raw  # editors drop a space before a line's end or a tab
            sign = raw[:1]
            old_left, new_left = old - (sign != ADDED), new - (sign != REMOVED)
            if sign not in (CONTEXT, REMOVED, ADDED) or old_left < 0 or new_left < 0:
                break
            if old_left + new_left > 1 and cursor.at_names() and cursor.peek(2).startswith(b"@@"):
                break
            old, new = old_left, new_left
            lines.append(DiffLine(sign, raw[1:], number + cursor.at))
        cursor.take()
    return lines, old, new


def _ends_a_hunk(line: bytes) -> bool:
    return not line or line.startswith((b"@@", b"diff ", b"--", b"Index: ", b"```"))


def _rest_of_hunk(cursor: Cursor) -> list[bytes]:
    """The lines ahead that look like more of the same hunk."""
    rest: list[bytes] = []
    while (line := cursor.peek(len(rest))) and line[:1] in b" \t\r\n+-\\":
        if cursor.at_names(len(rest)) or cursor.at_signature(len(rest)):
            break
        rest.append(line)
    while rest and not rest[-1].strip():
        rest.pop()
    return rest


def _has_surplus(cursor: Cursor) -> bool:
    return any(line.startswith((ADDED, REMOVED)) for line in _rest_of_hunk(cursor))


def _miscounted(cursor: Cursor, place: Place, counts: tuple[int, int], lack: tuple[int, int]) -> BadInput:
    rest = [line[:1] for line in _rest_of_hunk(cursor) if not line.startswith(b"\\")]
    old = counts[0] - lack[0] + sum(sign != ADDED for sign in rest)
    new = counts[1] - lack[1] + sum(sign != REMOVED for sign in rest)
    if (old, new) == counts:
        return BadInput("this hunk adds and removes nothing", place, SAVE_AGAIN)
    message = (
        f"the counts after @@ say {counts[0]} old and {count(counts[1], 'new line')}, "
        f"but the hunk has {old} and {new}"
    )
    stop = cursor.peek(len(rest))
    if stop.startswith("\N{NO-BREAK SPACE}".encode()):
        return BadInput(f"{message}: a web page put no-break spaces in it", place, SAVE_AGAIN)
    if not rest and not _ends_a_hunk(stop):
        message += f": line {cursor.place.line} does not start with a space, + or - (was it wrapped?)"
        return BadInput(message, place, SAVE_AGAIN, printable(stop))
    hint = f"if it was edited by hand, set the counts to {old} and {new}; if it was cut short, save it again"
    return BadInput(message, place, hint)
