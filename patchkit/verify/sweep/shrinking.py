"""Makes a failing graph as plain and as small as it can be while it still fails in the same way."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from patchkit.verify.sweep.trials import Trial

Attempt = Callable[[Mapping[str, Any]], Trial | None]  # makes the graph of these choices, and runs it


class Shrinker:
    """A run that fails may cost a process and one that passes is cheap, so the boldest changes come first."""

    def __init__(self, trial: Trial, attempt: Attempt) -> None:
        self.best, self._attempt = trial, attempt

    def shrink(self) -> Trial:
        sizes = {name: it.value for name, it in self.best.graph.choices.items() if it.is_size}
        if not self._try(sizes):
            any(self._try({**sizes, name: value}) for name, value in self.best.graph.unusual.items())
        any(self._try(self._with_sizes(at_most)) for at_most in (1, 2, 3))
        before = None
        while before is not self.best:
            before = self.best
            for name in [
                *before.graph.unusual,
                *sorted(before.graph.sizes, key=before.graph.sizes.__getitem__),
            ]:
                self._simplify(name)
        return self.best

    def without(self, *names: str) -> bool:
        """Whether it still fails with the simplest option for these choices."""
        return self._try({name: it for name, it in self.best.graph.values.items() if name not in names})

    def _with_sizes(self, at_most: int) -> dict[str, Any]:
        return {
            name: it.options[min(it.options.index(it.value), at_most - 1)] if it.is_size else it.value
            for name, it in self.best.graph.choices.items()
        }

    def _simplify(self, name: str) -> None:
        if not (choice := self.best.graph.choices.get(name)):
            return
        low, high = 0, choice.options.index(choice.value)
        while low < high:
            middle = low if low < 2 else (low + high) // 2
            if self._try({**self.best.graph.values, name: choice.options[middle]}):
                high = middle
            elif choice.is_size or middle < 1:
                low = middle + 1
            else:
                return

    def _try(self, values: Mapping[str, Any]) -> bool:
        trial = self._attempt(values)
        if not trial or trial.symptoms != self.best.symptoms:
            return False
        if _complexity(trial) < _complexity(self.best):
            self.best = trial
        return True


def _complexity(trial: Trial) -> tuple[int, int]:
    choices = trial.graph.choices.values()
    return len(trial.graph.unusual), sum(choice.options.index(choice.value) for choice in choices)
