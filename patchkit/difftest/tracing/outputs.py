"""Whether runs of a program printed and wrote the same, but for what varies by itself, such as a time."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from enum import Enum, auto
from functools import partial
from itertools import accumulate, groupby, pairwise, zip_longest
from typing import NamedTuple

# With its padding and signs. A number or a time of day is one.
_WORD = re.compile(r"(?as) *(?:-?[^\W_]+(?:(?:\.|(?<=\d):|(?<=\de)[-+])\d[^\W_]*)*|.)")
_without_numbers = partial(re.compile(r" *-?\d+").sub, "0")
Lines = list[str]


class Change(Enum):
    """What became of the file that was there."""

    OVERWRITTEN = auto()
    APPENDED = auto()
    UNLINKED = auto()  # it was a symbolic link
    UPDATED = auto()  # the result depends on what it held
    PIPED = auto()  # it is a named pipe to another program


class Written(NamedTuple):
    content: Lines | bytes | None  # a digest if it is no short text, and None if it was removed
    change: Change | None = None


class Output(NamedTuple):
    printed: Lines
    files: dict[str, Written]  # by path, in the order in which they were first written


class Difference(NamedTuple):
    detail: str
    file: str = ""


def lines_of(data: bytes) -> Lines:
    return data.decode(errors="backslashreplace").splitlines(True)


def unlike_file(runs: Sequence[Output]) -> Difference | None:
    """One that no further run could excuse."""
    for paths in _namesakes(runs):
        files = [run.files[path] for run, path in zip(runs, paths, strict=True) if path]
        changes, path = {it.change for it in files} - {None}, max(paths)
        sizes = {len(it.content) if isinstance(it.content, list) else it.content for it in files}
        reasons = {
            "it read or kept the old content of {}, so each run starts from the last one's": (
                Change.UPDATED in changes
            ),
            "it wrote to the pipe {}, whose content cannot be compared": Change.PIPED in changes,
            "only some runs wrote {}": len(files) < len(runs),
            "only some runs overwrote {}": len(changes) > 1,
            "it wrote other bytes to {}, which is binary or over 4 MiB": (
                len(sizes) > 1 and any(isinstance(it, bytes) for it in sizes)
            ),
            "it wrote more or fewer lines to {}": len(sizes) > 1,
        }
        if reason := next(filter(reasons.get, reasons), ""):
            return Difference(reason.format(path), path)
    return None


def other_text(expected: Output, actual: Output, alike: Sequence[Sequence[Output]]) -> Difference | None:
    """Only runs of one kind, in `alike`, can show what varies. None of all these has an unlike file."""
    runs = [expected, actual, *(run for kind in alike for run in kind)]

    def compared(texts: Iterable[Lines]) -> tuple[str, str] | None:
        each = iter(texts)
        return other_line(next(each), next(each), [[next(each) for _ in kind] for kind in alike])

    if lines := compared(it.printed for it in runs):
        return Difference(f"it printed {lines[1][:200]!r} in the place of {lines[0][:200]!r}")
    for paths in _namesakes(runs):
        if compared([it] for it in paths):
            return Difference(f"it wrote {paths[1]} in the place of {paths[0]}", paths[0])
        contents = (run.files[path].content for run, path in zip(runs, paths, strict=True))
        if compared(it if isinstance(it, list) else [] for it in contents):
            return Difference(f"it wrote other text to {paths[0]}", paths[0])
    return None


def _namesakes(runs: Sequence[Output]) -> list[tuple[str, ...]]:
    """Each file's path in each run. Files whose names vary, as with a date, are paired by their order."""
    common = dict.fromkeys(path for path in runs[0].files if all(path in it.files for it in runs))
    others = ([path for path in it.files if path not in common] for it in runs)
    return [*((path,) * len(runs) for path in common), *zip_longest(*others, fillvalue="")]


def other_line(expected: Lines, actual: Lines, alike: Iterable[Sequence[Lines]]) -> tuple[str, str] | None:
    if expected == actual:
        return None
    pairs = [(a, b) for runs in alike for a, b in pairwise(runs) if len(a) == len(b) and a != b]
    spans = [span for pair in pairs for span in (*_moves(*pair), *_moves(*map(_numberless, pair)))]

    def differences(*outputs: Lines) -> Iterator[tuple[int, tuple[str, str], dict[int, tuple[str, str]]]]:
        """Each row that differs, with its words that do."""
        for row, (a, b) in enumerate(zip_longest(*(_sorted(it, spans) for it in outputs), fillvalue="")):
            if a != b:
                words = enumerate(zip_longest(_WORD.findall(a), _WORD.findall(b), fillvalue=""))
                yield row, (a, b), {column: it for column, it in words if it[0] != it[1]}

    varying = {
        (row, column)
        for pair in pairs
        for row, _, words in differences(*pair)
        for column in (() if _is_shifted(words.values()) else words)
    }
    for row, lines, words in differences(expected, actual):
        if any((row, column) not in varying or "" in it for column, it in words.items()):
            return lines
    return None


def _is_shifted(words: Iterable[tuple[str, str]]) -> bool:
    """After a field with more words, each word differs from the one in its place, though it is constant."""
    a, b = map(set, zip(*words, strict=True))
    return "" in a | b or any(_without_numbers(it) == it for it in a & b)


def _numberless(lines: Lines) -> Lines:
    return [*map(_without_numbers, lines)]


def _moves(*outputs: Lines) -> list[tuple[int, int]]:
    """The two rows of each line that has changed places with another."""
    counts = [Counter(it) for it in outputs]
    a, b = (
        {line: row for row, line in enumerate(it) if counts[0][line] == counts[1][line] == 1}
        for it in outputs
    )
    return [(min(a[it], b[it]), max(a[it], b[it])) for it in a] if [*a] != [*b] else []


def _sorted(lines: Lines, spans: Sequence[tuple[int, int]]) -> Lines:
    """Within each run of spans that overlap."""
    if not spans:
        return lines
    opened = Counter(first for first, _ in spans)
    opened.subtract(last for _, last in spans)
    depths = accumulate((opened[row] for row in range(len(lines))), initial=0)
    numbers = accumulate(int(not depth) for depth in depths)
    groups = groupby(zip(numbers, lines, strict=False), key=lambda it: it[0])
    return [line for _, it in groups for line in sorted(sorted(x for _, x in it), key=_without_numbers)]
