"""The order in which one op's graphs are tried. It depends on the seed and their outcomes, never on time."""

from __future__ import annotations

import math
import random
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from itertools import chain, product, zip_longest
from typing import Any

from patchkit.difftest.runs import Hit
from patchkit.graphs.builder import Headers, generate
from patchkit.graphs.choices import Chooser, RandomChooser, SizedChooser
from patchkit.graphs.definitions import Generator
from patchkit.graphs.graph import Graph

_MOST_REPEATS = 2000  # in a row, after which a generator has nothing new
_LARGE = 4  # the cost from which a graph is large
_PAST_LIMITS = 65536, 8 * 65536 + 1  # sizes that overflow a grid, with one item in a block or with eight
_SCHEDULER = "sched"  # networks survey it. If each op did, all would seem to run a change to it
_TYPES = "type", "format"  # how the names of such choices end


class GraphQueue:
    """Most graphs vary one that ran something of the change. Large ones get a third of the work."""

    def __init__(self, generator: Generator, headers: Headers, seed: str) -> None:
        self._generator, self._headers = generator, headers
        self._chooser, self._random = RandomChooser(seed), random.Random(seed)
        self._seen: set[str] = set()
        self._large: list[Graph] = []
        self._credit = -50.0  # work that large graphs may do. The small ones have a head start
        self._longest_tried: Counter[tuple[str, int]] = Counter()
        # For each line that ran, the plainest graph that runs it: changed lines, and those around them.
        self._corpus: dict[bool, dict[Hit, Graph]] = {True: {}, False: {}}
        self._branches: dict[Hit, dict[Hit, None]] = defaultdict(dict)  # of each line, those that were taken
        self._neighbours: dict[Hashable, Iterator[Graph]] = {}  # of the graphs in the corpus

    def survey(self) -> Iterator[Graph]:
        """A graph for each pair of types and each other option but layouts and values. Then larger ones."""
        small = replace(self._generator, volume=self._generator.survey_volume or self._generator.volume >> 8)
        passes: list[tuple[tuple[int, ...], bool]] = [((2, 16), False), ((32, 16, 16), True)]
        if self._headers.is_cpu and self._generator.op == "MUL_MAT":
            passes.append(((32, 2, 16), True))  # too few rows to be repacked, so the plain kernels run
        for sizes, only_types in passes:
            # Several threads would each get one group of repacked rows, and no kernel would step to a second.
            is_repacked = self._headers.is_cpu and self._generator.op == "MUL_MAT" and sizes[1] == 16
            waiting: list[dict[str, Any]] = [{"threads": 1} if is_repacked else {}]
            varied: set[object] = {"threads", "read_twice"}
            for given in waiting:
                graph = generate(small, self._headers, SizedChooser(given, sizes))
                graph = graph or generate(self._generator, self._headers, SizedChooser(given, ()))
                for name, choice in graph.choices.items() if graph else ():
                    is_wanted = name.endswith(_TYPES) or not (only_types or choice.is_size or "." in name)
                    key = (name, given.get("type")) if name.endswith(".type") and not only_types else name
                    if is_wanted and key not in varied:
                        varied.add(key)
                        waiting += [{**given, name: it} for it in choice.options[1:] if it != _SCHEDULER]
                if graph and self._is_new(graph):
                    yield graph

    def keep(self, graph: Graph, lines: Iterable[Hit], are_changed: bool) -> None:
        corpus = self._corpus[are_changed]
        for line in lines:
            if line.branch and not line.function:
                self._branches[line._replace(branch="")][line] = None
            if are_changed and not corpus:
                self._large += self._stretched(graph)
            corpus[line] = min(corpus.get(line, graph), graph, key=lambda it: len(it.unusual))

    def _stretched(self, graph: Graph) -> Iterator[Graph]:
        """With one size at a time past a limit. Of random graphs so large, the backend may refuse each."""
        kept = {name: it.value for name, it in graph.choices.items() if not it.is_size}
        for name, size in product(sorted(graph.choices.keys() - kept.keys()), _PAST_LIMITS):
            found = self.remake({**kept, name: size})
            if found and found.sizes.get(name) == size and self._is_new(found):
                yield found

    def near(self, hit: Hit) -> Iterator[Graph]:
        """Those not yet tried that differ in one choice from a graph of the corpus that almost made this hit.

        That ran the line in another instance, or another way. If none went this way, a size may be why.
        """
        corpus, anywhere = self._corpus[False], hit._replace(function="")
        line = anywhere._replace(branch="")
        others = reversed(self._branches[line])  # the one that was found last may be the nearest
        ways = [(self._varied, it) for it in (anywhere, hit._replace(branch=""), *others)]
        ways += [(self._largest, line)] * (anywhere not in corpus)
        for vary, parent in [(vary, corpus[it]) for vary, it in ways if it in corpus]:
            left = self._neighbours.setdefault((vary, parent.source), vary(parent))
            yield from iter(partial(next, left, None), None)  # closing this must not close `left`

    def _varied(self, parent: Graph) -> Iterator[Graph]:
        """In one choice, and in each choice that this brings with it. Then in all its types at once."""
        is_large, types = self.is_large(parent), [it for it in parent.choices if it.endswith("type")]
        waiting = [(parent, types if is_large else [*parent.choices])]
        for base, names in waiting:
            for graph in self._changed(base, _one_at_a_time(base, names)):
                yield graph
                brought = [it for it in graph.choices if it not in base.choices]
                waiting += [(graph, brought)] * (base is parent and not is_large)
        options = product(*(parent.choices[it].options for it in types if not is_large))
        yield from self._changed(parent, (dict(zip(types, it, strict=False)) for it in options))

    def _changed(self, parent: Graph, changes: Iterable[Mapping[str, Any]]) -> Iterator[Graph]:
        for change in changes:
            graph = self.remake({**parent.values, **change})
            if graph and self._is_new(graph):
                yield graph

    def _largest(self, parent: Graph) -> Iterator[Graph]:
        """Each size as large as fits beside the others, which shrink. Then its very largest, without some."""
        options = {name: it.options for name, it in parent.choices.items() if it.is_size}
        plain = {name: it for name, it in parent.values.items() if name not in options}
        small = [(name, options[name][1]) for name in parent.sizes]
        for name, sizes in options.items():
            beside_all = ({**dict(small), name: size} for size in sizes[::-1])
            beside_some = ({**dict(small[:end]), name: sizes[-1]} for end in range(len(small), -1, -1))
            for tries in (beside_all, beside_some):
                graphs = (self.remake(plain | it) for it in tries)
                if (graph := next(filter(None, graphs), None)) and self._is_new(graph):
                    yield graph

    def take(self) -> Graph | None:
        while not (self._large and self._credit > 0) and (graph := self._generate()):
            if not self.is_large(graph):
                self._credit += self.cost(graph) / 2
                return graph
            self._large.append(graph)
        if not self._large:
            return None
        self._large.remove(graph := min(self._large, key=self._rank))
        self._longest_tried[_longest(graph)] += 1
        self._credit -= self.cost(graph)
        return graph

    def cost(self, graph: Graph) -> float:
        """In runs of a tiny graph, roughly."""
        values = sum(math.prod(operand.ne) for operand in graph.operands)
        return 1 + 16 * _volume(graph) / self._generator.volume + values / 32768

    def is_large(self, graph: Graph) -> bool:
        return self.cost(graph) > _LARGE

    def _generate(self) -> Graph | None:
        for _ in range(_MOST_REPEATS):
            draw = self._random.random()
            corpus = self._corpus[draw < 0.6] if draw < 0.85 else {}
            parents = [*{graph.source: graph for graph in corpus.values()}.values()]
            self._chooser.start(self._random.choice(parents).choices if parents else {})
            if (graph := generate(self._generator, self._headers, self._chooser)) and self._is_new(graph):
                return graph
        return None

    def remake(self, values: Mapping[str, Any]) -> Graph | None:
        """The graph of these choices."""
        return generate(self._generator, self._headers, Chooser(values))

    def _is_new(self, graph: Graph) -> bool:
        is_new = graph.source not in self._seen
        self._seen.add(graph.source)
        return is_new

    def _rank(self, graph: Graph) -> tuple[int, bool, int]:
        """A size that has not been tried comes first, and of those one just past a grid's limit."""
        longest = _longest(graph)
        return self._longest_tried[longest], longest[1] not in _PAST_LIMITS, _volume(graph)


def _one_at_a_time(graph: Graph, names: Iterable[str]) -> Iterator[dict[str, Any]]:
    """Each choice has its first turn before any has its second. A size goes to or from its least."""
    turns = []
    for name in names:
        it = graph.choices[name]
        options = it.options[: 1 + it.is_simplest] if it.is_size else it.options
        turns.append([{name: value} for value in options if value != it.value])
    return filter(None, chain(*zip_longest(*turns)))


def _volume(graph: Graph) -> int:
    return math.prod(int(it.value) * it.multiple for it in graph.choices.values() if it.is_size)


def _longest(graph: Graph) -> tuple[str, int]:
    return max(graph.sizes.items(), key=lambda item: item[1], default=("", 1))
