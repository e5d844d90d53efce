"""The search for the faults of one op: try a graph, and shrink it if it fails in a way that is new."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, replace
from typing import Any, Protocol

from patchkit.difftest.failures import Kind, Symptom, symptom_of
from patchkit.difftest.runs import CaseRun, RunOutcome
from patchkit.difftest.search.graph_queue import GraphQueue
from patchkit.difftest.search.trials import Trial
from patchkit.graphs.builder import Headers, generate
from patchkit.graphs.choices import Chooser
from patchkit.graphs.definitions import Generator
from patchkit.graphs.graph import Graph
from patchkit.graphs.shrinking import Shrinker

_KEPT_GRAPHS = 2000
_RECHECK_EVERY = 16  # graphs that a known fault is expected to kill


class Sides(Protocol):
    """Each method gives None where the graph did not run."""

    def stock(self, graph: Graph) -> CaseRun | None: ...

    def patched(self, graph: Graph) -> CaseRun | None: ...

    def restart(self) -> None: ...


@dataclass
class KnownFault:
    trial: Trial  # the smallest
    values: dict[str, dict[Any, None]]  # for each choice that it needs, the options that showed it
    graphs: int = 1
    expected: int = 0  # graphs that looked as if they would show it
    surprises: int = 0  # those of them that passed

    def covers(self, graph: Graph) -> bool:
        """Whether the graph has what this fault needs, as far as is known."""
        unusual, sizes = graph.unusual, graph.sizes
        return all(name in unusual and unusual[name] in seen for name, seen in self.values.items()) and all(
            sizes.get(name, 0) >= size for name, size in self.trial.graph.sizes.items()
        )

    def add(self, graph: Graph) -> None:
        self.graphs += 1
        for name, seen in self.values.items():
            seen[graph.choices[name].value] = None


class Search:
    def __init__(self, generator: Generator, headers: Headers, seed: str, most_graphs: float) -> None:
        self.generator, self._headers = generator, headers
        self.queue = GraphQueue(generator, headers, seed, most_graphs)
        self.faults: list[KnownFault] = []
        self.outcomes: Counter[RunOutcome] = Counter()  # of new graphs, on the patched side
        self.passed: list[Graph] = []  # the first of those that the patched side gets right
        self.used: frozenset[str] = frozenset()  # by any of its graphs, as in CaseRun
        self.seconds = 0.0

    def step(self, sides: Sides) -> None:
        with self.queue.take() as graph:
            if graph:
                self._try(graph, sides)

    def _try(self, graph: Graph, sides: Sides) -> None:
        known = next((it for it in self.faults if _is_costly(it) and it.covers(graph)), None)
        if known:
            known.expected += 1
        trusted = known if known and known.expected % _RECHECK_EVERY > 0 else None
        if trusted and _ends_process(trusted.trial.symptoms[1]):
            return
        if not (patched := sides.patched(graph)):
            return
        if symptom_of(patched).kind is not Kind.INVALID:
            self.outcomes[patched.outcome] += 1
        self.used |= patched.used
        if patched.outcome is RunOutcome.PASS and len(self.passed) < _KEPT_GRAPHS:
            self.passed.append(graph)
        if trusted and symptom_of(patched) == trusted.trial.symptoms[1]:
            return
        if stock := sides.stock(graph):
            trial = Trial(graph, stock, patched)
            if trial.is_finding or trial.is_invalid:
                self._investigate(trial, sides)
            elif known and patched.outcome is RunOutcome.PASS:
                known.surprises += 1

    def _investigate(self, trial: Trial, sides: Sides) -> None:
        trials: dict[str, Trial | None] = {trial.graph.source: trial}

        def fails(graph: Graph) -> bool:
            if graph.source not in trials:
                trials[graph.source] = _run(graph, sides)
            other, op = trials[graph.source], self.generator.op
            keeps_op = other and (op in other.patched.ops or op not in trial.patched.ops)
            return bool(other and keeps_op and other.symptoms == trial.symptoms)

        shrinker = Shrinker(
            trial.graph, lambda values: generate(self.generator, self._headers, Chooser(values)), fails
        )
        if self._is_known(shrinker, trial):
            return
        sides.restart()  # an earlier graph may have spoiled the process
        trials.pop(shrinker.best.source, None)
        if not fails(shrinker.best):
            return
        graph = shrinker.shrink()
        # Other choices may give the same calls.
        smallest = replace(trials[graph.source] or trial, graph=graph)
        if twins := [it for it in self.faults if cause(it.trial) == cause(smallest)]:
            twins[0].add(graph)
        else:
            self.faults.append(
                KnownFault(smallest, {name: {value: None} for name, value in graph.unusual.items()})
            )

    def _is_known(self, shrinker: Shrinker, trial: Trial) -> bool:
        """It is if it stops failing once the choices that a known fault needs are taken away."""
        for known in sorted(self.faults, key=lambda it: not it.values):
            graph = shrinker.best
            if known.trial.symptoms != trial.symptoms or not graph.unusual.keys() >= set(known.values):
                continue
            if known.values:
                is_same = not shrinker.without(*known.values)
            else:
                is_same = known.covers(graph) and shrinker.without(*graph.unusual)
            if is_same:
                known.add(graph)
                return True
        return False


def cause(trial: Trial) -> object:
    large = {name for name, size in trial.graph.sizes.items() if size > 8}
    return trial.symptoms, trial.graph.unusual.keys(), large


def _run(graph: Graph, sides: Sides) -> Trial | None:
    patched = sides.patched(graph)
    stock = patched and sides.stock(graph)
    return Trial(graph, stock, patched) if stock and patched else None


def _ends_process(symptom: Symptom) -> bool:
    return symptom.kind in (Kind.MEMORY_FAULT, Kind.ABORT, Kind.INVALID)


def _is_costly(fault: KnownFault) -> bool:
    """Whether to spare the graphs that it covers. Once some of them pass, they could hide other faults."""
    return any(map(_ends_process, fault.trial.symptoms)) and fault.surprises < 2
