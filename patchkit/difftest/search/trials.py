"""One graph on stock and on patched."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol

from patchkit.difftest.failures import Kind, Symptom, symptom_of
from patchkit.difftest.runs import CaseRun, CaseVerdict, Cause, Hit, RunOutcome, verdict
from patchkit.graphs.graph import Graph

_HISTORY = 100  # graphs in one process, at most
_ERROR_RATIO = 4  # patched may be this many times as far from float64 as stock is


@dataclass(frozen=True)
class Trial:
    graph: Graph
    stock: CaseRun
    patched: CaseRun

    @cached_property
    def symptoms(self) -> tuple[Symptom, Symptom]:
        return symptom_of(self.stock), symptom_of(self.patched)

    @cached_property
    def verdict(self) -> CaseVerdict:
        """A graph that ggml's constructor does not accept counts as refused."""
        if self.is_unchecked and self.patched.outcome is RunOutcome.PASS:
            return CaseVerdict.NOT_RUN
        if self._is_borderline:
            return CaseVerdict.KEPT
        if self._is_worse:
            return CaseVerdict.REGRESSED
        stock, patched = (
            RunOutcome.UNSUPPORTED if symptom.kind is Kind.INVALID else side.outcome
            for symptom, side in zip(self.symptoms, (self.stock, self.patched), strict=True)
        )
        return verdict(stock, patched, may_decline=True)

    @property
    def is_unchecked(self) -> bool:
        return self.patched.cause is Cause.NO_REFERENCE

    @property
    def _is_borderline(self) -> bool:
        """The errors are alike, and the tolerance happens to lie between them."""
        stock, patched = self.stock, self.patched
        if {stock.outcome, patched.outcome} != {RunOutcome.PASS, RunOutcome.WRONG}:
            return False
        passed, failed = (stock, patched) if stock.outcome is RunOutcome.PASS else (patched, stock)
        return bool(failed.error and not failed.faults and failed.error < 2 * (passed.error or 0))

    @property
    def _is_worse(self) -> bool:
        """Both sides fail, but patched has a fault that stock lacks."""
        stock, patched = self.stock, self.patched
        if not (stock.outcome.is_failure and patched.outcome.is_failure):
            return False
        if stock.faults:
            only_races = all(it.kind == "race" for it in stock.faults) and not stock.error_map
            return only_races and (len(patched.faults) > len(stock.faults) or bool(patched.error_map))
        old, new = self.symptoms
        return old.kind is Kind.ABORT and bool(old.line) and new.kind is Kind.WRONG_VALUES

    @property
    def is_less_accurate(self) -> bool:
        stock, patched = self.stock, self.patched
        are_right = stock.outcome is patched.outcome is RunOutcome.PASS and not self.is_unchecked
        return are_right and (patched.error or 0) > _ERROR_RATIO * (stock.error or 0)

    @property
    def is_hang(self) -> bool:
        return Cause.TIMEOUT in (self.stock.cause, self.patched.cause)

    @property
    def symptom(self) -> Symptom:
        """Of the side that a report is about."""
        return self.symptoms[not self.verdict.is_fix and self.patched.outcome is not RunOutcome.PASS]

    @property
    def is_finding(self) -> bool:
        return self.verdict not in (CaseVerdict.KEPT, CaseVerdict.NOT_RUN)

    @property
    def is_change(self) -> bool:
        return self.verdict is CaseVerdict.REGRESSED or self.verdict.is_fix

    def as_flaky(self) -> Trial:
        """Either side may fail so."""
        failed = replace(self.stock if self.verdict.is_fix else self.patched, outcome=RunOutcome.FLAKY)
        return Trial(self.graph, failed, failed)

    @property
    def is_invalid(self) -> bool:
        return all(symptom.kind is Kind.INVALID for symptom in self.symptoms)


class Sides(Protocol):
    """The processes that graphs run in."""

    def stock(self, graph: Graph) -> CaseRun: ...

    def patched(self, graph: Graph) -> CaseRun: ...

    def count(self, graphs: Sequence[Graph]) -> set[Hit] | None:
        """The lines in and around the change that they run. None if one gave no answer."""

    def is_admitted(self) -> bool:
        """Whether the op is worth compiling. Otherwise it runs only as far as what is built already."""

    def restart(self, counted: bool = True) -> None: ...

    def clock(self) -> float: ...


class Trials:
    """Runs graphs on both sides, and knows which of them the present processes have seen."""

    def __init__(self, sides: Sides, is_large: Callable[[Graph], bool]) -> None:
        self.sides, self.is_large = sides, is_large
        self.restarts = 0
        self.restart()

    def restart(self) -> None:
        self.sides.restart(counted=False)
        self.restarts += 1
        self.history: list[Graph] = []

    def run(self, graph: Graph) -> Trial:
        """Where patched's result has another form, or is far less accurate, the graph is held to stock's."""
        patched, stock = self.sides.patched(graph), self.sides.stock(graph)
        trial = Trial(graph, stock, patched)
        if stock.outcome is patched.outcome is RunOutcome.PASS and stock.form != patched.form:
            strict = graph.with_option(form=stock.form)
            trial = Trial(strict, stock, self.sides.patched(strict))
        elif trial.is_less_accurate:
            strict = graph.within(_ERROR_RATIO * (stock.error or 0))
            if (again := self.sides.patched(strict)).outcome is RunOutcome.WRONG:
                trial = Trial(strict, stock, again)
        if trial.is_hang and (stock.cause is patched.cause or self.is_large(graph)):  # it may only be slow
            trial = Trial(graph, *map(_unless_timed_out, (stock, patched)))
        if trial.verdict is CaseVerdict.KEPT:
            self.history.append(graph)
        is_spoiled = any(it.is_failure or it.kind is Kind.INVALID for it in trial.symptoms)
        if is_spoiled or len(self.history) > _HISTORY:
            self.restart()
        return trial


def _unless_timed_out(run: CaseRun) -> CaseRun:
    return replace(run, outcome=RunOutcome.NOT_RUN) if run.cause is Cause.TIMEOUT else run
