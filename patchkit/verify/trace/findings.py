"""A finding at a node of a real program."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from patchkit.difftest.search.trials import Trial
from patchkit.difftest.target import Target
from patchkit.graphs.graph import Variable
from patchkit.graphs.nodes import TensorInfo
from patchkit.graphs.subgraph import Subgraph, without_values
from patchkit.verify.sweep.findings import SweepFinding


@dataclass(frozen=True, kw_only=True)
class NodeFinding(SweepFinding):
    node: str  # the tensor's name
    program_operands: Sequence[Variable]  # where those of `trial` are shrunk
    words: str
    graph: int = 0  # of the program, from 1
    detail: str = ""  # what the program's own node did
    has_case: bool = True  # the node fails outside the program too

    @classmethod
    def at(
        cls, nodes: Sequence[TensorInfo], subgraph: Subgraph | None, target: Target, trial: Trial
    ) -> NodeFinding:
        op, name = "+".join(it.op for it in nodes) or "a whole graph", nodes[-1].name.strip() if nodes else ""
        operands = [*subgraph.variables.values()] if subgraph else []
        case = re.sub(r"\W+", "_", "_".join([op, *dict.fromkeys(it.type for it in operands), "node"])).lower()
        if any(it.function == "literal" for it in trial.graph.calls):  # a wrong value may give a weight away
            runs = (trial.stock, trial.patched)
            stock, patched = (
                replace(it, detail="its values are wrong") if it.error_map else it for it in runs
            )
            trial = Trial(trial.graph, stock, patched)
        return cls(
            *(op, target.name, target.is_emulated, trial, "", case, 1),
            architecture=target.device.architecture,
            node=name,
            program_operands=operands,
            words=trial.symptom.words,
        )

    @property
    def summary(self) -> str:
        return f"{self.words} in {self.node}" if self.node else self.words

    @property
    def inputs(self) -> Sequence[Variable]:
        return self.program_operands

    @property
    def source(self) -> str:
        return without_values(super().source) if self.has_case else ""
