"""One graph on stock and on patched."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

from patchkit.verify.results import CaseRun, CaseVerdict
from patchkit.verify.sweep.builder import Graph
from patchkit.verify.sweep.symptoms import Kind, Symptom, sweep_verdict, symptom_of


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
        return sweep_verdict(*self.symptoms)

    @property
    def symptom(self) -> Symptom:
        """Of the side that a report is about."""
        return self.symptoms[self.verdict not in (CaseVerdict.FIXED, CaseVerdict.DECLINED)]

    @property
    def is_finding(self) -> bool:
        return self.verdict not in (CaseVerdict.KEPT, CaseVerdict.NOT_RUN)

    @property
    def is_invalid(self) -> bool:
        return all(symptom.kind is Kind.INVALID for symptom in self.symptoms)
