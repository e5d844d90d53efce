"""Whether two runs of a program printed and wrote the same."""

import re
from collections.abc import Sequence
from itertools import zip_longest
from typing import NamedTuple


class Written(NamedTuple):
    path: str
    content: object
    is_folder: bool


class Output(NamedTuple):
    printed: Sequence[bytes]  # lines
    files: dict[tuple[bytes, object], Written]  # by masked path, and by what tells those that share it apart
    seen: str = ""  # a file that it looked at, and that an earlier run had changed
    reused: str = ""  # one that an earlier run had left, and that this run's results may come from


class OutputDifference(NamedTuple):
    detail: str
    file: str = ""
    is_reused: bool = False
    is_consumed: bool = False  # so there was no second run
    is_redone: bool = False  # the later run saw what the earlier one left, and still did all the same again


def masked(text: bytes, patterns: Sequence[re.Pattern[bytes]]) -> bytes:
    for pattern in () if b"\0" in text else patterns:  # in binary data, a match is an accident
        text = pattern.sub(b"", text)
    return text


def first_difference(expected: Output, actual: Output) -> OutputDifference | None:
    if reused := expected.reused or actual.reused:
        return OutputDifference(
            f"it relied on {reused}, which an earlier run had left", reused, is_reused=True
        )
    if not (seen := expected.seen or actual.seen):
        return _difference(expected, actual)
    detail = f"it looked at {seen}, which an earlier run had changed"
    if _difference(_without_folders(expected), _without_folders(actual)):
        return OutputDifference(f"{detail}, and did something else", seen, is_reused=True)
    return OutputDifference(detail, seen, is_redone=True)


def _without_folders(output: Output) -> Output:
    return output._replace(files={key: it for key, it in output.files.items() if not it.is_folder})


def _difference(expected: Output, actual: Output) -> OutputDifference | None:
    for lines in zip_longest(expected.printed, actual.printed, fillvalue=b""):
        if lines[0] != lines[1]:
            old, new = (it.decode(errors="backslashreplace")[:200] for it in lines)
            return OutputDifference(f"it printed {new!r} in the place of {old!r}")
    for key, file in (expected.files | actual.files).items():
        if key not in expected.files or key not in actual.files:
            deed = "tried to make or change" if file.is_folder else "changed"
            return OutputDifference(f"only one run {deed} {file.path}", file.path)
        if expected.files[key].content != file.content:
            return OutputDifference(f"it wrote something else to {file.path}, or in another way", file.path)
    return None
