"""The search for the faults of one op: try graph after graph, and learn from the lines that each runs."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence, Set
from itertools import islice
from typing import NamedTuple

from patchkit.difftest.failures import Kind
from patchkit.difftest.runs import CaseVerdict, Hit, RunOutcome
from patchkit.difftest.search.faults import Faults
from patchkit.difftest.search.graph_queue import GraphQueue
from patchkit.difftest.search.trials import Sides, Trial, Trials
from patchkit.graphs.builder import Headers
from patchkit.graphs.definitions import Generator
from patchkit.graphs.graph import Graph

_RESTART = 8  # the work of two new processes, after a graph that failed
_BATCH = 20  # graphs whose lines are counted together
_PATIENCE, _SAMPLE = 40, 8  # after so many graphs with no new line, only one in so many is counted


class Budget(NamedTuple):
    """The first to run out ends a search."""

    work: float = math.inf  # as GraphQueue counts it
    graphs: float = math.inf
    seconds: float = math.inf


class Search:
    """With `changed` lines, even none, it judges a change, and only counts the faults that stock has too."""

    def __init__(
        self, generator: Generator, headers: Headers, seed: str, changed: Set[Hit] | None = None
    ) -> None:
        self.op, self._changed = generator.op, changed
        self.queue = GraphQueue(generator, headers, seed)
        self.faults = Faults(self.op, self.queue.remake, changed is not None)
        self.outcomes: Counter[RunOutcome] = Counter()  # of new graphs, on the patched side
        self.checked = 0  # those of them that have a verdict
        self.not_run: dict[str, list[Graph]] = defaultdict(list)  # by reason
        self.reached: set[Hit] = set()  # in and around the change, by graphs that show something
        self.touched: set[Hit] = set()  # the same, by any graph
        self._since_news = 0  # graphs

    def survey(self, sides: Sides, graphs: Sequence[Graph]) -> None:
        """Count the lines of all these at once, and try them only if they run a new one of the change."""
        hits = sides.count(graphs)
        self.touched.update(hits or ())
        may_be_new = hits is None or not (hits - self.reached).isdisjoint(self._changed or ())
        if sides.is_admitted() and may_be_new:
            sides.restart()
            self._try_all(graphs, sides)

    def try_each_option(self, sides: Sides) -> None:
        """With no change to aim at. Random graphs would miss some of the many types."""
        self._try_all(self.queue.survey(), sides)

    def _try_all(self, graphs: Iterable[Graph], sides: Sides) -> None:
        trials = Trials(sides, self.queue.is_large)
        for graph in graphs:
            if not (self.faults.is_settled or (self._changed is None and self.faults.spares(graph))):
                self._since_news = 0
                self._try(graph, trials)

    def pursue(self, sides: Sides, wanted: Sequence[Set[Hit]], patience: float, renews: bool) -> None:
        """Survey graphs until they have a hit of each set, or for so much work. A hit `renews` that.

        To count costs less than to judge. Half are near a graph that almost hit. The rest are random.
        """
        work = 0.0
        while work < patience and not self.faults.is_settled:
            if not (left := [hits for hits in wanted if self.reached.isdisjoint(hits)]):
                return
            almost = (graph for hits in left for hit in sorted(hits) for graph in self.queue.near(hit))
            near = [*islice(almost, _BATCH // 2)]
            drawn = [self.queue.take() for _ in range(_BATCH - len(near))]
            # A near graph comes only once, and what it changes may get it past an old fault.
            graphs = [*near, *(it for it in drawn if it and not self.faults.spares(it))]
            large = [[it] for it in graphs if self.queue.is_large(it)]  # each is judged only for its own hits
            for batch in ([it for it in graphs if [it] not in large], *large):
                self.survey(sides, batch)
            work += max(_BATCH, sum(map(self.queue.cost, graphs)))
            if renews and not all(map(self.reached.isdisjoint, left)):
                work = 0

    def run(self, sides: Sides, budget: Budget) -> None:
        trials = Trials(sides, self.queue.is_large)
        work, graphs, end = 0.0, 0, sides.clock() + budget.seconds
        while work < budget.work and graphs < budget.graphs and sides.clock() < end:
            if self.faults.is_settled or not (graph := self.queue.take()):
                return
            if not self.faults.spares(graph):
                restarts = trials.restarts
                self._try(graph, trials)
                work += self.queue.cost(graph) + _RESTART * (trials.restarts > restarts)
            graphs += 1

    def _try(self, graph: Graph, trials: Trials) -> None:
        earlier, trial = [*trials.history], trials.run(graph)
        if RunOutcome.NOT_RUN in (trial.stock.outcome, trial.patched.outcome):
            self._note_not_run(trial)
            return
        self.faults.recheck(trial)
        if trial.symptoms[1].kind is not Kind.INVALID:
            self.outcomes[trial.patched.outcome] += 1
        if trial.verdict is CaseVerdict.FAILING and self._changed is not None:
            self.faults.count(trial)
            return
        self.checked += trial.verdict is not CaseVerdict.NOT_RUN
        # Even a refusal on both sides shows something: the lines of supports_op.
        if not (trial.is_unchecked or trial.is_invalid or trial.is_hang):
            self._count(graph, trials.sides)
        if trial.is_finding or (trial.is_invalid and self._changed is None):
            self.faults.investigate(graph, trial, earlier, trials)

    def _count(self, graph: Graph, sides: Sides) -> None:
        """Code with counters is slow, so a large graph runs on it only while a changed line has not."""
        changed = self._changed
        self._since_news += not self.reached.isdisjoint(changed or ())
        is_due = self._since_news < _PATIENCE or self._since_news % _SAMPLE == 0
        if changed and is_due and not (self.queue.is_large(graph) and self.reached >= changed):
            hits = sorted(sides.count([graph]) or ())
            self._since_news *= self.reached.issuperset(hits)
            self.queue.keep(graph, hits, are_changed=False)
            self.queue.keep(graph, (it for it in hits if it in changed), are_changed=True)
            self.reached.update(hits)
            self.touched |= self.reached

    def _note_not_run(self, trial: Trial) -> None:
        stock, patched = trial.stock, trial.patched
        if patched.outcome.is_failure or (stock.outcome is RunOutcome.PASS and not trial.is_unchecked):
            self.faults.doubts.append(trial)
        elif not trial.is_unchecked:
            side = patched if patched.outcome is RunOutcome.NOT_RUN else stock
            self.not_run[side.reason].append(trial.graph)
