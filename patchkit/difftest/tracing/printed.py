"""Whether two runs of a program printed the same, but for what varies by itself, such as a time."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import pairwise, zip_longest

_WORD = re.compile(r" *(?:-?[\w.]+(?:(?<=\de)[-+]\d+)?|.)", re.DOTALL)  # with its padding and signs
_without_numbers = partial(re.compile(r" *-?\d+").sub, "0")
Lines = Sequence[str]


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
