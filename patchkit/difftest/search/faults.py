"""From a graph that fails to a fault: tell it from the known ones, shrink it, and see that it repeats."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from patchkit.difftest.failures import Kind, Symptom
from patchkit.difftest.runs import CaseVerdict
from patchkit.difftest.search.trials import Trial, Trials
from patchkit.graphs.graph import Graph
from patchkit.graphs.shrinking import Shrinker

_INVESTIGATED = 6  # graphs that a change makes fail, or mends, in one way
_REPEATS, _ATTEMPTS = 12, 60  # a race that both sides have shows so often on only one, 1 time in 4,096
_RECHECK_EVERY = 8  # graphs that a known fault is expected to kill


@dataclass(eq=False)
class KnownFault:
    trial: Trial  # the smallest
    values: dict[str, dict[Any, None]]  # for each choice that it needs, the options that showed it
    graphs: int = 1
    expected: int = 0  # graphs that looked as if they would show it
    is_certain: bool = True  # so far, each of those that ran did

    @classmethod
    def of(cls, trial: Trial, graphs: int = 1) -> KnownFault:
        return cls(trial, {name: {value: None} for name, value in trial.graph.unusual.items()}, graphs)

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


class Faults:
    """Those of one op."""

    def __init__(self, op: str, remake: Callable[[Mapping[str, Any]], Graph | None], needs_one: bool) -> None:
        """If it `needs_one`, the first regression settles the matter."""
        self._op, self._remake, self._enough = op, remake, 0 if needs_one else _INVESTIGATED
        self._known: list[KnownFault] = []
        self._investigated: Counter[tuple[Symptom, Symptom]] = Counter()
        self.doubts: list[Trial] = []  # in which patched may be worse, with no verdict

    def __iter__(self) -> Iterator[KnownFault]:
        return iter(self._known)

    def forget(self) -> None:
        self._known, self.doubts = [], []

    @property
    def has_regression(self) -> bool:
        return any(self._regressions())

    @property
    def has_hang(self) -> bool:
        return any(it.is_hang for it in self._regressions())

    @property
    def is_settled(self) -> bool:
        """Whether so much has regressed that more graphs would add little."""
        return any(
            it.is_hang or self._investigated[it.symptoms] >= self._enough for it in self._regressions()
        )

    def _regressions(self) -> Iterator[Trial]:
        trials = (fault.trial for fault in self._known)
        return (it for it in trials if it.verdict is CaseVerdict.REGRESSED and it.symptoms[1].is_failure)

    def spares(self, graph: Graph) -> bool:
        """Most graphs that a known fault would kill on both sides are not worth two new processes."""
        known = next(self._killers(graph), None)
        if known:
            known.expected += 1
        return bool(known and known.expected % _RECHECK_EVERY)

    def recheck(self, trial: Trial) -> None:
        """A fault that does not kill all that it covers could hide another."""
        for known in () if _kills_both(trial) else self._killers(trial.graph):
            known.is_certain = False

    def _killers(self, graph: Graph) -> Iterator[KnownFault]:
        return (it for it in self._known if it.is_certain and _kills_both(it.trial) and it.covers(graph))

    def count(self, trial: Trial) -> None:
        """With no shrinking. The plainest graph stands for all that fail alike."""
        known = next((it for it in self._known if _are_alike(it.trial, trial)), None)
        if not known:
            self._known.append(KnownFault.of(trial))
        elif len(trial.graph.unusual) < len(known.values):
            self._known[self._known.index(known)] = KnownFault.of(trial, known.graphs + 1)
        else:
            known.graphs += 1

    def investigate(self, graph: Graph, trial: Trial, earlier: Sequence[Graph], trials: Trials) -> None:
        """`trial` is of this graph, in processes that had run the `earlier` ones."""
        # Each kind of graph that is refused counts, since only a fault of that kind excuses its refusal.
        is_fixed = trial.verdict is CaseVerdict.FIXED
        is_refusal = trial.is_change and not (trial.symptoms[1].is_failure or is_fixed)
        same = [it for it in self._known if is_refusal and _are_alike(it.trial, trial) and it.covers(graph)]
        if same:
            same[0].graphs += 1
            return
        enough = 1 if is_fixed and trials.is_large(graph) else _INVESTIGATED
        if not is_refusal and self._investigated[trial.symptoms] >= enough:
            return
        done = {graph.source: trial}

        def fails(graph: Graph) -> bool:
            if graph.source not in done:
                done[graph.source] = trials.run(graph)
            other = done[graph.source]
            keeps_op = self._op in other.patched.ops or self._op not in trial.patched.ops
            return keeps_op and _are_alike(other, trial)

        shrinker = Shrinker(graph, self._remake, fails)
        found: Trial | None = trial
        if trial.is_hang or not self._is_known(shrinker, trial):
            trials.restart()
            del done[shrinker.best.source]
            if not fails(shrinker.best):
                found = _repeated([*_with_history(graph, trial, earlier, trials), graph], trial, trials)
            elif not trial.is_hang:  # each run of that takes long, and it has had two
                found = _repeated([shrinker.shrink(), graph], trial, trials)
            if found:
                self._add(found)
            elif trial.verdict is CaseVerdict.REGRESSED and trial.graph.max_error is None:
                self.doubts.append(trial)
        self._investigated[trial.symptoms] += bool(found and found.is_change)

    def _add(self, trial: Trial) -> None:
        if twins := [it for it in self._known if _cause(it.trial) == _cause(trial)]:
            twins[0].add(trial.graph)
        else:
            self._known.append(KnownFault.of(trial))

    def _is_known(self, shrinker: Shrinker, trial: Trial) -> bool:
        """It is if it stops failing once the choices that a known fault needs are taken away."""
        for known in sorted(self._known, key=lambda it: not it.values):
            graph = shrinker.best
            if not _are_alike(known.trial, trial) or not graph.unusual.keys() >= set(known.values):
                continue
            if known.values:
                is_same = not shrinker.without(*known.values)
            else:
                is_same = known.covers(graph) and shrinker.without(*graph.unusual)
            if is_same:
                known.add(graph)
                return True
        return False


def _with_history(graph: Graph, trial: Trial, earlier: Sequence[Graph], trials: Trials) -> list[Graph]:
    """The graph after the fewest earlier ones that make it fail, if any do."""

    def fails(before: Sequence[Graph]) -> bool:
        trials.restart()
        return _are_alike(trials.run(graph.after(before)), trial)

    if not (earlier and fails(earlier)):
        return []
    while (middle := len(earlier) // 2) and (
        half := next(filter(fails, (earlier[middle:], earlier[:middle])), ())
    ):
        earlier = half
    return [graph.after(earlier)]


def _repeated(suspects: Sequence[Graph], trial: Trial, trials: Trials) -> Trial | None:
    """Of the first of these graphs that ends like the trial time and again, in fresh processes."""
    needed, good_side = _REPEATS if trial.is_change and not trial.is_hang else 1, trial.verdict.is_fix
    # Rounding can be lucky, so a side is less accurate only if it is so on all inputs.
    varies = trial.graph.max_error is not None
    for graph in suspects:
        repeats: list[Trial] = []
        for attempt in range(needed if varies or needed == 1 else _ATTEMPTS):
            trials.restart()
            again = trials.run(graph.seeded(attempt) if varies and attempt else graph)
            if trial.is_change and not varies and again.symptoms[good_side] != trial.symptoms[good_side]:
                return trial.as_flaky()
            repeats += [again] * _are_alike(again, trial)
            if len(repeats) == needed:
                return repeats[0]
    return None


def _cause(trial: Trial) -> object:
    large = {name for name, size in trial.graph.sizes.items() if size > 8}
    return trial.symptoms, trial.verdict, trial.graph.unusual.keys(), large


def _are_alike(one: Trial, other: Trial) -> bool:
    return (one.symptoms, one.verdict) == (other.symptoms, other.verdict)


def _kills_both(trial: Trial) -> bool:
    return all(it.kind in (Kind.MEMORY_FAULT, Kind.ABORT, Kind.INVALID) for it in trial.symptoms)
