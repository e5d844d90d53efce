"""One graph on stock and on patched."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

from patchkit.difftest.failures import Kind, Symptom, symptom_of
from patchkit.difftest.runs import CaseRun, CaseVerdict, RunOutcome, verdict
from patchkit.graphs.graph import Graph


@dataclass(frozen=True)
class Trial:
    graph: Graph
    stock: CaseRun
    patched: CaseRun

    @cached_property
    def symptoms(self) -> tuple[Symptom, Symptom]:
        return symptom_of(self.stock), symptom_of(self.patched)

    @property
    def verdict(self) -> CaseVerdict:
        """A graph that ggml's constructor does not accept counts as refused."""
        stock, patched = (
            RunOutcome.UNSUPPORTED if symptom.kind is Kind.INVALID else side.outcome
            for symptom, side in zip(self.symptoms, (self.stock, self.patched), strict=True)
        )
        return verdict(stock, patched, may_decline=True)

    @property
    def symptom(self) -> Symptom:
        """Of the side that a report is about."""
        return self.symptoms[not self.verdict.is_fix and self.patched.outcome is not RunOutcome.PASS]

    @property
    def is_finding(self) -> bool:
        return self.verdict not in (CaseVerdict.KEPT, CaseVerdict.NOT_RUN)

    @property
    def is_invalid(self) -> bool:
        return all(symptom.kind is Kind.INVALID for symptom in self.symptoms)
