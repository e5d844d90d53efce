"""Whether two runs of a program printed and wrote the same."""

import re
from collections.abc import Iterator, Sequence
from enum import Enum, auto
from itertools import zip_longest
from typing import NamedTuple

# How whisper.cpp and llama.cpp log what their steps took: the time before a line, and lines of timings.
_TIMINGS = (
    re.compile(rb"\d+\.\d\d\.\d{3}\.\d{3} [DIWE] "),
    re.compile(
        rb"^(whisper_print_timings|(llama_perf_(context|sampler)|common_perf)_print):[a-z ]* time =.*"
    ),
    re.compile(rb"(?:(?<=^sched_reserve: reserve took)|(?<=: vad time =)) [\d.]+ ms"),
    re.compile(rb"(?<=tokens) in [\d.]+ s, speed: \S+ t/s$"),
)


class Exclusions(NamedTuple):
    files: Sequence[str] = ()  # patterns of real, absolute paths
    text: Sequence[re.Pattern[bytes]] = ()


class Written(NamedTuple):
    path: str
    content: object
    is_folder: bool


class Output(NamedTuple):
    printed: Sequence[bytes]  # lines
    files: dict[tuple[bytes, object], Written]  # by masked path, and by what tells those that share it apart
    seen: str = ""  # a file that it looked at, and that an earlier run had changed
    reused: str = ""  # one that an earlier run had left, and that this run's results may come from
    # Stderr, of a run that nothing stopped. To watch makes a backend log more.
    logged: Sequence[bytes] | None = None


class Discrepancy(Enum):
    TEXT = auto()
    LOG = auto()  # nothing but stderr differs
    FILE = auto()
    REUSED = auto()  # a run may have taken a result from a file that an earlier one left
    REDONE = auto()  # it saw such a file, and still did all the same again
    CONSUMED = auto()  # the first run used up a file, so there was no second


class OutputDifference(NamedTuple):
    kind: Discrepancy
    detail: str


def masked(text: bytes, patterns: Sequence[re.Pattern[bytes]]) -> bytes:
    for pattern in () if b"\0" in text else patterns:  # in binary data, a match is an accident
        text = pattern.sub(b"", text)
    return text


def printed_lines(text: bytes, patterns: Sequence[re.Pattern[bytes]]) -> list[bytes]:
    return [*filter(None, (masked(it, patterns) for it in text.splitlines(True)))]


def logged_lines(text: bytes, patterns: Sequence[re.Pattern[bytes]]) -> list[bytes]:
    return printed_lines(text, [*_TIMINGS, *patterns])


def first_difference(expected: Output, actual: Output) -> OutputDifference | None:
    if reused := expected.reused or actual.reused:
        return OutputDifference(Discrepancy.REUSED, f"it relied on {reused}, which an earlier run had left")
    if not (seen := expected.seen or actual.seen):
        return next(_differences(expected, actual), None)
    detail = f"it looked at {seen}, which an earlier run had changed"
    if any(_differences(_without_folders(expected), _without_folders(actual))):
        return OutputDifference(Discrepancy.REUSED, f"{detail}, and did something else")
    return OutputDifference(Discrepancy.REDONE, detail)


def _without_folders(output: Output) -> Output:
    return output._replace(files={key: it for key, it in output.files.items() if not it.is_folder})


def _differences(expected: Output, actual: Output) -> Iterator[OutputDifference]:
    for detail in _other_lines(expected.printed, actual.printed):
        yield OutputDifference(Discrepancy.TEXT, detail)
    for key, file in (expected.files | actual.files).items():
        if key not in expected.files or key not in actual.files:
            deed = "tried to make or change" if file.is_folder else "changed"
            yield OutputDifference(Discrepancy.FILE, f"only one run {deed} {file.path}")
        elif expected.files[key].content != file.content:
            detail = f"it wrote something else to {file.path}, or in another way"
            yield OutputDifference(Discrepancy.FILE, detail)
    if expected.logged is not None and actual.logged is not None:
        for detail in _other_lines(expected.logged, actual.logged):
            yield OutputDifference(Discrepancy.LOG, f"{detail} on stderr")


def _other_lines(expected: Sequence[bytes], actual: Sequence[bytes]) -> Iterator[str]:
    for old, new in zip_longest(expected, actual, fillvalue=b""):
        if old != new:
            yield f"it printed {_quoted(new)} in the place of {_quoted(old)}"


def _quoted(line: bytes) -> str:
    """What is no text may be a model's weights."""
    text = line.decode(errors="replace")
    return "binary data" if {"\0", "\ufffd"} & {*text} else repr(text[:200])
