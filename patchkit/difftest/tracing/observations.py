"""What was seen of a program while it was watched."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from patchkit.difftest.runs import CaseRun, Fault, RunOutcome
from patchkit.graphs.nodes import TensorInfo
from patchkit.graphs.subgraph import Subgraph

_CRASH = CaseRun(RunOutcome.CRASH)


@dataclass
class Suspect:
    """The first node of its kind that failed."""

    device: str
    graph: int  # from 1
    nodes: Sequence[TensorInfo]  # that ran together. Empty for a whole graph
    subgraph: Subgraph | None
    run: CaseRun = _CRASH
    is_overflow: bool = False
    wrong: TensorInfo | None = None  # the one of them whose values are, if that is known
    times: int = 1
    error: float = 0  # as in Judgement

    @property
    def kind(self) -> object:
        types = [(it.op, *(source.type for source in it.src if source)) for it in self.nodes]
        return self.device, *types, self.run.outcome, self.run.cause, self.is_overflow, self.run.faults


@dataclass
class Observations:
    graphs: int = 0
    nodes: Counter[str] = field(default_factory=Counter)  # that were checked, by device
    has_threads: bool = False  # several of one process used ggml, and had to take turns
    has_callback: bool = False  # which may change values, or stop a graph
    unchecked: Counter[str] = field(default_factory=Counter)  # by op
    suspects: dict[object, Suspect] = field(default_factory=dict)  # by kind, in the order of execution
    # Of each kind, the node with the largest error within the tolerance, if that is more than float32's.
    least_accurate: dict[object, Suspect] = field(default_factory=dict)
    shapes: dict[object, TensorInfo] = field(default_factory=dict)  # a node of each

    @property
    def failures(self) -> int:
        return sum(it.times for it in self.suspects.values())

    def add(self, suspect: Suspect) -> None:
        if (known := self.suspects.setdefault(suspect.kind, suspect)) is not suspect:
            known.times += 1

    def add_faults(self, suspect: Suspect, faults: Sequence[Fault]) -> None:
        """Those that the emulator saw, if any."""
        if faults:
            detail = "\n".join(f"{it}: {it.message}" for it in faults)
            self.add(replace(suspect, run=CaseRun(RunOutcome.WRONG, detail, faults=(*faults,))))
