"""Whether two runs of a program printed and wrote the same, but for what varies by itself, such as a time."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import pairwise, zip_longest
from typing import NamedTuple

_WORD = re.compile(r" *(?:-?[\w.]+(?:(?<=\de)[-+]\d+)?|.)", re.DOTALL)  # with its padding and signs
_without_numbers = partial(re.compile(r" *-?\d+").sub, "0")
Lines = list[str]
Content = Lines | str  # of a file. If it is no text, a digest


class Output(NamedTuple):
    printed: Lines
    files: dict[str, Content]  # by path, in the order in which they were first written


def lines_of(data: bytes) -> Lines:
    return data.decode(errors="backslashreplace").splitlines(True)


def unlike_file(runs: Sequence[Output]) -> str:
    """One that not all runs wrote, or not with the same bytes or as many lines. Nothing excuses that."""
    for paths in _namesakes(runs):
        contents = (run.files.get(path, "") for run, path in zip(runs, paths, strict=True))
        if len({it if isinstance(it, str) else len(it) for it in contents}) > 1:
            return max(paths)
    return ""


def other_file(expected: Output, actual: Output, alike: Sequence[Sequence[Output]]) -> str:
    """One whose name or text differs. The runs have no unlike file."""
    runs = [expected, actual, *(run for kind in alike for run in kind)]
    for paths in _namesakes(runs):
        texts = (run.files[path] for run, path in zip(runs, paths, strict=True))
        for parts in (([it] for it in paths), ([*it] for it in texts)):
            if other_line(next(parts), next(parts), [[next(parts) for _ in kind] for kind in alike]):
                return paths[0]
    return ""


def _namesakes(runs: Sequence[Output]) -> list[tuple[str, ...]]:
    """Each file's path in each run. Files whose names vary, as with a date, are paired by their order."""
    common = dict.fromkeys(path for path in runs[0].files if all(path in it.files for it in runs))
    others = ([path for path in it.files if path not in common] for it in runs)
    return [*((path,) * len(runs) for path in common), *zip_longest(*others, fillvalue="")]


def other_line(expected: Lines, actual: Lines, alike: Iterable[Sequence[Lines]]) -> str:
    """Only the outputs of runs of one kind, in `alike`, can show that a word or the order of lines varies."""
    pairs = [(a, b) for runs in alike for a, b in pairwise(runs) if len(a) == len(b)]
    is_shuffled = any(_moved(*it) or _moved(*(map(_without_numbers, own) for own in it)) for it in pairs)

    def differences(*outputs: Lines) -> Iterator[tuple[tuple[int, int], tuple[str, ...]]]:
        ordered = (sorted(sorted(it), key=_without_numbers) if is_shuffled else it for it in outputs)
        for row, lines in enumerate(zip_longest(*ordered, fillvalue="")):
            words = zip_longest(*map(_WORD.findall, lines)) if lines[0] != lines[1] else ()
            yield from (((row, column), lines) for column, (a, b) in enumerate(words) if a != b)

    varying = {place for pair in pairs for place, _ in differences(*pair)}
    others = (lines for place, lines in differences(expected, actual) if place not in varying or "" in lines)
    return next((f"it printed {new[:200]!r} in the place of {old[:200]!r}" for old, new in others), "")


def _moved(*outputs: Iterable[str]) -> bool:
    a, b = ({it: 0 for it, times in Counter(lines).items() if times == 1} for lines in outputs)
    return [it for it in a if it in b] != [it for it in b if it in a]
