"""The order in which one op's graphs are tried."""

from __future__ import annotations

import math
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from time import monotonic

from patchkit.graphs.builder import Headers, generate
from patchkit.graphs.choices import RandomChooser
from patchkit.graphs.definitions import Generator
from patchkit.graphs.graph import Graph

_MOST_REPEATS = 2000  # in a row, after which a generator has nothing new
_LARGE = 32  # a graph is large if it has more than this fraction of its generator's volume
_HEAD_START = 1.0  # seconds, of the small ones
_GRID_LIMIT = 65535


class GraphQueue:
    """One large graph costs as much as a thousand small ones, so each kind gets half of the time.

    Several threads may take from it at once.
    """

    def __init__(self, generator: Generator, headers: Headers, seed: str, most_graphs: float) -> None:
        self._generator, self._headers, self._most_graphs = generator, headers, most_graphs
        self._chooser = RandomChooser(seed)
        self._seen: set[int] = set()
        self._has_no_more = False
        self._waiting: dict[bool, list[Graph]] = {False: [], True: []}  # by whether they are large
        self._seconds = {False: 0.0, True: _HEAD_START}
        self._longest_tried: Counter[tuple[str, int]] = Counter()
        self._lock = threading.Lock()

    @property
    def is_empty(self) -> bool:
        return self._has_no_more and not any(self._waiting.values())

    @property
    def progress(self) -> float:
        return 1 if self.is_empty else (len(self._seen) - len(self._waiting[True])) / self._most_graphs

    @contextmanager
    def take(self) -> Iterator[Graph | None]:
        with self._lock:
            graph = self._next()
        start = monotonic()
        yield graph
        if graph:
            self._seconds[self.is_large(graph)] += monotonic() - start

    def _next(self) -> Graph | None:
        small, large = self._waiting[False], self._waiting[True]
        while not small and not self._has_no_more:
            self._generate()
        if large and (not small or self._seconds[True] < self._seconds[False]):
            graph = large.pop(min(range(len(large)), key=lambda index: self._rank(large[index])))
            self._longest_tried[_longest(graph)] += 1
            return graph
        return small.pop() if small else None

    def _generate(self) -> None:
        for _ in range(_MOST_REPEATS if len(self._seen) < self._most_graphs else 0):
            self._chooser.start()
            graph = generate(self._generator, self._headers, self._chooser)
            if graph and hash(graph.source) not in self._seen:
                self._seen.add(hash(graph.source))
                self._waiting[self.is_large(graph)].append(graph)
                return
        self._has_no_more = True

    def is_large(self, graph: Graph) -> bool:
        return _volume(graph) * _LARGE > self._generator.volume

    def _rank(self, graph: Graph) -> tuple[int, bool, int]:
        """A size that has not been tried comes first, and of those the one just past a grid's limit."""
        longest = _longest(graph)
        return self._longest_tried[longest], longest[1] != _GRID_LIMIT + 1, _volume(graph)


def _volume(graph: Graph) -> int:
    return math.prod(int(it.value) * it.multiple for it in graph.choices.values() if it.is_size)


def _longest(graph: Graph) -> tuple[str, int]:
    return max(graph.sizes.items(), key=lambda item: item[1], default=("", 1))
