"""Makes a failing graph as plain and as small as it can be while it still fails in the same way."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from patchkit.graphs.graph import Graph


class Shrinker:
    """A run that fails may cost a process and one that passes is cheap, so the boldest changes come first."""

    def __init__(
        self,
        graph: Graph,
        remake: Callable[[Mapping[str, Any]], Graph | None],
        fails: Callable[[Graph], bool],
    ) -> None:
        """`remake` gives the graph of other choices, and `fails` says whether one fails as this one does."""
        self.best, self._remake, self._fails = graph, remake, fails

    def shrink(self) -> Graph:
        self._simplify_choices()
        self._remove_nodes()
        return self.best

    def _remove_nodes(self) -> None:
        fewer = (self.best.without(node) for node in reversed(self.best.nodes) if node.operands)
        if smaller := next((graph for graph in fewer if graph.nodes and self._fails(graph)), None):
            self.best = smaller
            self._remove_nodes()

    def _simplify_choices(self) -> None:
        sizes = {name: it.value for name, it in self.best.choices.items() if it.is_size}
        if not self._try(sizes):
            any(self._try({**sizes, name: value}) for name, value in self.best.unusual.items())
        any(self._try(self._with_sizes(at_most)) for at_most in (1, 2, 3))
        before = None
        while before is not self.best:
            before = self.best
            for name in [*before.unusual, *sorted(before.sizes, key=before.sizes.__getitem__)]:
                self._simplify(name)

    def without(self, *names: str) -> bool:
        """Whether it still fails with the simplest option for these choices."""
        return self._try({name: it for name, it in self.best.values.items() if name not in names})

    def _with_sizes(self, at_most: int) -> dict[str, Any]:
        return {
            name: it.options[min(it.options.index(it.value), at_most - 1)] if it.is_size else it.value
            for name, it in self.best.choices.items()
        }

    def _simplify(self, name: str) -> None:
        if not (choice := self.best.choices.get(name)):
            return
        low, high = 0, choice.options.index(choice.value)
        while low < high:
            middle = low if low < 2 else (low + high) // 2
            if self._try({**self.best.values, name: choice.options[middle]}):
                high = middle
            elif choice.is_size or middle < 1:
                low = middle + 1
            else:
                return

    def _try(self, values: Mapping[str, Any]) -> bool:
        graph = self._remake(values)
        if not graph or not self._fails(graph):
            return False
        if _complexity(graph) < _complexity(self.best):
            self.best = graph
        return True


def _complexity(graph: Graph) -> tuple[int, int]:
    choices = graph.choices.values()
    return len(graph.unusual), sum(choice.options.index(choice.value) for choice in choices)
