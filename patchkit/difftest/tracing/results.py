"""This end of results.inc: whether two runs of a program left the same results."""

from __future__ import annotations

import struct
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from patchkit.difftest.tracing.connection import name_in
from patchkit.graphs.definitions import FAST_MATH
from patchkit.graphs.evaluation import rounding

_BEYOND_ROUNDING = 0.01  # even if later nodes quantize what was rounded


class Summary(NamedTuple):
    """Of a tensor that a graph left to the program."""

    title: str
    type: str
    exact: str  # a hash of its shape, and of the values that cannot round
    norm: float
    sum: float
    inputs: str  # a hash of all that its graph read
    graph: int  # as a watched process counts them

    def agrees(self, other: Summary, tolerance: float = FAST_MATH) -> bool:
        distance = max(abs(self.sum - other.sum), abs(self.norm - other.norm))
        return self.exact == other.exact and distance <= (tolerance + rounding(self.type)) * self.norm


class Mismatch(NamedTuple):
    result: Summary
    is_fault: bool  # neither other inputs nor rounding can explain it


def read_results(path: Path) -> list[Summary]:
    results = []
    for op, type, name, exact, *bits, inputs, graph in map(str.split, path.read_text().splitlines()):
        norm, total = struct.unpack("2d", struct.pack("2Q", *map(int, bits)))
        title = f"{op} {name_in(name)}".strip()
        results.append(Summary(title, type.lower(), exact, norm, total, inputs, int(graph)))
    return results


def first_mismatch(first: Sequence[Summary], second: Sequence[Summary]) -> Mismatch | None:
    """Threads and processes may finish in any order."""
    unmatched, missing = defaultdict[str, list[Summary]](list), []
    for it in second:
        unmatched[it.title].append(it)
    for it in first:
        if match := next(filter(it.agrees, unmatched[it.title]), None):
            unmatched[it.title].remove(match)
        else:
            missing.append(it)
    for it in missing:
        alike = [other for other in unmatched[it.title] if other.inputs == it.inputs]
        if alike and not any(it.agrees(other, _BEYOND_ROUNDING) for other in alike):
            return Mismatch(it, True)
    others = (*missing, *(it for some in unmatched.values() for it in some))
    return Mismatch(others[0], False) if others else None
