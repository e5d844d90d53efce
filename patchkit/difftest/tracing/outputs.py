"""Whether two runs of a program printed and wrote the same."""

import re
from collections.abc import Sequence
from enum import Enum, auto
from itertools import zip_longest
from typing import NamedTuple


class Change(Enum):
    """What became of the file that was there."""

    OVERWRITTEN = auto()
    APPENDED = auto()
    UNLINKED = auto()  # it was a symbolic link
    UPDATED = auto()  # the result depends on what it held
    PIPED = auto()  # it is a named pipe to another program


class Written(NamedTuple):
    path: str
    digest: bytes | None  # None if it was removed
    change: Change | None
    seen: object  # of the old file, if the run looked at that


class Output(NamedTuple):
    printed: Sequence[bytes]  # lines
    files: dict[tuple[bytes, int], Written]  # by masked path, and by order among those that share it


class Difference(NamedTuple):
    detail: str
    file: str = ""


def masked(text: bytes, patterns: Sequence[re.Pattern[bytes]]) -> bytes:
    for pattern in patterns:
        text = pattern.sub(b"...", text)
    return text


def first_difference(expected: Output, actual: Output) -> Difference | None:
    for lines in zip_longest(expected.printed, actual.printed, fillvalue=b""):
        if lines[0] != lines[1]:
            old, new = (it.decode(errors="backslashreplace")[:200] for it in lines)
            return Difference(f"it printed {new!r} in the place of {old!r}")
    for key in expected.files | actual.files:
        files = [it.files[key] for it in (expected, actual) if key in it.files]
        changes = {it.change for it in files} - {None}
        reasons = {
            "it may have used the old content of {}, so each run starts from the last one's": (
                Change.UPDATED in changes
            ),
            "it wrote to the pipe {}, whose content cannot be compared": Change.PIPED in changes,
            "only one run changed {}": len(files) == 1,
            "only one run overwrote {}": len(changes) > 1,
            "it wrote something else to {}": files[0].digest != files[-1].digest,
            "it looked at {}, which the run before had changed": files[0].seen != files[-1].seen,
        }
        if reason := next(filter(reasons.get, reasons), ""):
            return Difference(reason.format(files[0].path), files[0].path)
    return None
