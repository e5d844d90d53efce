"""Whether two runs of a program printed and wrote the same."""

import re
from collections.abc import Sequence
from itertools import zip_longest
from typing import NamedTuple


class Written(NamedTuple):
    path: str
    content: object
    is_pipe: bool  # to another program
    is_folder: bool


class Output(NamedTuple):
    printed: Sequence[bytes]  # lines
    files: dict[tuple[bytes, int], Written]  # by masked path, and by order among those that share it
    seen: str = ""  # a file that it looked at, and that an earlier run had changed


class OutputDifference(NamedTuple):
    detail: str
    file: str = ""
    is_left_over: bool = False  # by an earlier run
    is_skipped: bool = False  # the later run then did not write it


def masked(text: bytes, patterns: Sequence[re.Pattern[bytes]]) -> bytes:
    for pattern in () if b"\0" in text else patterns:  # in binary data, a match is an accident
        text = pattern.sub(b"", text)
    return text


def first_difference(expected: Output, actual: Output) -> OutputDifference | None:
    if seen := expected.seen or actual.seen:
        detail = f"it looked at {seen}, which an earlier run had changed"
        for key, file in expected.files.items():
            if key not in actual.files and not file.is_folder:
                detail += f", and did not write {file.path} again"
                return OutputDifference(detail, file.path, is_left_over=True, is_skipped=True)
        return OutputDifference(detail, seen, is_left_over=True)
    for lines in zip_longest(expected.printed, actual.printed, fillvalue=b""):
        if lines[0] != lines[1]:
            old, new = (it.decode(errors="backslashreplace")[:200] for it in lines)
            return OutputDifference(f"it printed {new!r} in the place of {old!r}")
    for key, file in (expected.files | actual.files).items():
        if file.is_pipe:
            return OutputDifference(
                f"it wrote to the pipe {file.path}, whose content cannot be compared", file.path
            )
        if key not in expected.files or key not in actual.files:
            return OutputDifference(f"only one run changed {file.path}", file.path)
        if expected.files[key].content != file.content:
            return OutputDifference(f"it wrote something else to {file.path}, or in another way", file.path)
    return None
