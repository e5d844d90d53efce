"""Runs some nodes by themselves on stock and patched, and shrinks those that fail."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from patchkit.core.errors import BadInput
from patchkit.difftest.cases import graph_case
from patchkit.difftest.engine import Engine
from patchkit.difftest.runs import CaseRun, CaseVerdict, RunOutcome
from patchkit.difftest.search.scheduling import scheduled
from patchkit.difftest.search.trials import Trial, Trials
from patchkit.difftest.target import Target
from patchkit.difftest.trees import Pair
from patchkit.graphs.subgraph import Subgraph


@dataclass
class NodeReplayer:
    engine: Engine
    pair: Pair
    target: Target
    _trials: Trials
    _confirmed: int = 0

    def run(self, subgraph: Subgraph) -> Trial:
        graph = subgraph.graph()
        try:
            return self._trials.run(graph)
        except BadInput as error:  # its detail has the graph's values, which no report may
            run = CaseRun(RunOutcome.NOT_RUN, error.problems[0].message)
            return Trial(graph, run, run)

    def shrunk(self, subgraph: Subgraph, trial: Trial) -> Trial:
        """`trial` is of the subgraph. The result has got its verdict as a case does."""
        smallest = trial

        def fails(other: Subgraph) -> bool:
            nonlocal smallest
            again = self.run(other)
            is_alike = _ending(again) == _ending(trial)
            smallest = again if is_alike else smallest
            return is_alike

        with self.engine.context.step(f"{self.target.label}: shrinking {subgraph.calls[-1].node.op}"):
            subgraph.shrink(fails)
        self._confirmed += 1
        case = graph_case(f"node_{self._confirmed}", subgraph.calls[-1].node.op, smallest.graph)
        (result,) = self.engine.compare(self.pair, self.target, [case]).results
        fresh = Trial(smallest.graph, result.stock, result.patched)
        return fresh if fresh.verdict in (trial.verdict, CaseVerdict.FLAKY) else smallest.as_flaky()


@contextmanager
def replayer(engine: Engine, pair: Pair, target: Target, ops: Collection[str]) -> Iterator[NodeReplayer]:
    """Raises BuildFailed if the patched side does not build."""
    pair, cases = replace(pair, files=frozenset()), [graph_case(f"nodes of {op}", op) for op in sorted(ops)]
    with scheduled(*engine.built_sides(pair, target, cases), cases, None) as schedule:
        yield NodeReplayer(engine, pair, target, Trials(schedule.all[0], is_large=lambda graph: True))


def _ending(trial: Trial) -> object:
    return trial.verdict, trial.symptoms, trial.symptom.kind, trial.graph.max_error is None
