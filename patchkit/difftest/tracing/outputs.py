"""Whether two runs of a program printed and wrote the same."""

import re
from collections.abc import Sequence
from enum import Enum, auto
from itertools import zip_longest
from typing import NamedTuple


class Change(Enum):
    REPLACED = auto()  # or made, or removed
    TOUCHED = auto()  # only its mode or its time
    APPENDED = auto()
    UPDATED = auto()  # in a way that cannot be undone, and that the next run would see
    PIPED = auto()  # it is a named pipe to another program


class Written(NamedTuple):
    path: str
    state: object  # its mode, and a digest of what was written
    change: Change


class Output(NamedTuple):
    printed: Sequence[bytes]  # lines
    files: dict[tuple[bytes, int], Written]  # by masked path, and by order among those that share it


class Difference(NamedTuple):
    detail: str
    file: str = ""


def masked(text: bytes, patterns: Sequence[re.Pattern[bytes]]) -> bytes:
    for pattern in () if b"\0" in text else patterns:  # in binary data, a match is an accident
        text = pattern.sub(b"", text)
    return text


def first_difference(expected: Output, actual: Output) -> Difference | None:
    for lines in zip_longest(expected.printed, actual.printed, fillvalue=b""):
        if lines[0] != lines[1]:
            old, new = (it.decode(errors="backslashreplace")[:200] for it in lines)
            return Difference(f"it printed {new!r} in the place of {old!r}")
    both = expected.files | actual.files
    # An update spoils the later run, so it explains any other difference.
    for key in sorted(both, key=lambda it: expected.files.get(it, both[it]).change is not Change.UPDATED):
        files = [it.files[key] for it in (expected, actual) if key in it.files]
        changes = {it.change for it in files}
        reasons = {
            "it edits {} in place, moves an old file there, or reads what it appends to": (
                Change.UPDATED in changes
            ),
            "it wrote to the pipe {}, whose content cannot be compared": Change.PIPED in changes,
            "only one run changed {}": len(files) == 1,
            "only one run replaced {}": len(changes) > 1,
            "it wrote something else to {}, or gave it another mode": files[0].state != files[-1].state,
        }
        if reason := next(filter(reasons.get, reasons), ""):
            return Difference(reason.format(files[0].path), files[0].path)
    return None
