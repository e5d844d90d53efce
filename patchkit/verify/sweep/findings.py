"""What a sweep found, as values, in the words of a report."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from patchkit.core.messages import count
from patchkit.difftest.runs import CaseVerdict, RunOutcome, backend_label
from patchkit.difftest.search.faults import KnownFault
from patchkit.difftest.search.trials import Trial
from patchkit.graphs.graph import Variable

_NOT_PACKED = ("permuted", "transposed", "padded", "strided", "spread")
_ORDER = (
    CaseVerdict.REGRESSED,
    CaseVerdict.FLAKY,
    CaseVerdict.FAILING,
    CaseVerdict.DECLINED,
    CaseVerdict.FIXED,
)
_MOST_VALUES = 3  # that a summary lists


@dataclass(frozen=True)
class SweepFinding:
    op: str
    backend: str
    emulated: bool
    trial: Trial
    condition: str  # under which it fails
    case: str
    graphs: int  # that failed so
    family: str = ""  # UNARY or GLU, whose ops share their code
    group: int = 0  # findings of one cause share it
    file: Path | None = None  # where its case was written
    command: str = ""  # that finds it again
    architecture: str = ""  # as in Device
    values: Mapping[str, Collection[object]] = field(default_factory=dict)  # of the choices that it needs

    @property
    def verdict(self) -> CaseVerdict:
        return self.trial.verdict

    @property
    def is_upstreams(self) -> bool:
        """Whether stock fails it too, if only now and then."""
        stock = self.trial.stock.outcome
        is_flaky = self.verdict is CaseVerdict.FLAKY and (stock.is_failure or stock is RunOutcome.FLAKY)
        return is_flaky or self.verdict is CaseVerdict.FAILING

    def excuses(self, refusal: SweepFinding) -> bool:
        """Whether this fault, which is now refused, needs nothing that the other refused graphs lack."""
        names, sizes = {*map(_alike_for_layouts, refusal.values)}, refusal.trial.graph.sizes
        types = [name for name in self.values if name.endswith("type")]
        return (
            (self.verdict, self.backend_label, self.op)
            == (CaseVerdict.DECLINED, refusal.backend_label, refusal.op)
            and names.issuperset(map(_alike_for_layouts, self.values))
            and all(it in self.values[name] for name in types for it in refusal.values[name])
            and all(sizes.get(name, 0) >= size for name, size in self.trial.graph.sizes.items() if size > 8)
        )

    @property
    def summary(self) -> str:
        graph = self.trial.graph
        words = self.trial.symptom.words if graph.max_error is None else "less accurate values than stock"
        words += f" after {count(graph.earlier, 'earlier graph')}" if graph.earlier else ""
        return f"{words} {f'where {self.condition}' if self.condition else 'on any input'}"

    @property
    def inputs(self) -> Sequence[Variable]:
        return self.trial.graph.operands

    @property
    def source(self) -> str:
        """Of its graph, for a report."""
        return self.trial.graph.source

    @property
    def operands(self) -> str:
        return ", ".join(f"{it.name} = {it.type} {[*it.ne]}" for it in self.inputs)

    @property
    def backend_label(self) -> str:
        return backend_label(self.backend, self.emulated, self.architecture)


@dataclass(frozen=True)
class BackendTally:
    backend: str
    emulated: bool
    seconds: float
    outcomes: Mapping[str, Mapping[RunOutcome, int]]  # by op, on the patched side
    not_generated: Sequence[str]  # ops of the tree that were due, and that no generator makes
    architecture: str = ""

    @property
    def graphs(self) -> int:
        return sum(sum(counts.values()) for counts in self.outcomes.values())

    @property
    def refused(self) -> int:
        return sum(counts.get(RunOutcome.UNSUPPORTED, 0) for counts in self.outcomes.values())


def finding_of(op: str, backend: str, emulated: bool, fault: KnownFault, family: str = "") -> SweepFinding:
    graph = fault.trial.graph
    unusual = {name: [*seen] for name, seen in fault.values.items() if f"{name}.format" not in fault.values}
    formats = {
        name: graph.choices[f"{name}.format"].value for name in unusual if f"{name}.format" in graph.choices
    }
    sizes = {name: size * graph.choices[name].multiple for name, size in graph.sizes.items()}
    sizes = {name: size for name, size in sizes.items() if size > 8 or not unusual}
    phrases = [_phrase(*item) for item in unusual.items()] + [f"{name} is {n}" for name, n in sizes.items()]
    words = [_word(name, formats.get(name, values[0])) for name, values in unusual.items()]
    words += [f"{name}_{n}" for name, n in sizes.items()]
    name = re.sub(r"[^a-z0-9]+", "_", "_".join([op, *(words or ["plain"])]).lower()).strip("_")
    condition = " and ".join(phrases)
    return SweepFinding(
        op, backend, emulated, fault.trial, condition, name, fault.graphs, family, values=fault.values
    )


def _phrase(name: str, values: Sequence[object]) -> str:
    owner, _, kind = name.removesuffix(".format").rpartition(".")
    if kind == "values":
        return f"{owner} has {values[0]}"
    if name == "read_twice":
        return f"{values[0]} is read twice"
    if owner and kind != "type":
        return f"{owner} is {kind}"
    if name.startswith("then_") and values[0] is True:
        return f"{name.removeprefix('then_')} follows"
    if values[0] is True:
        return "it is in place" if name == "in_place" else f"{name} is on"
    listed = [*map(str, values[:_MOST_VALUES]), *(["others"] if len(values) > _MOST_VALUES else [])]
    subject = f"{owner}'s type" if owner else {"type": "the type", "then": "what follows"}.get(kind, kind)
    return f"{subject} is {' or '.join(listed)}"


def _word(name: str, value: object) -> str:
    owner, _, kind = name.removesuffix(".format").removeprefix("a.").rpartition(".")
    if kind in ("type", "then", "values"):
        return f"{owner}_{value}"
    return f"{owner}_{kind}" if "." in name or value is True else f"{kind}_{value}"


def ranked(findings: Iterable[SweepFinding]) -> list[SweepFinding]:
    """The most serious first, with each group together. An op has one finding for a line that it stops at."""

    def rank(finding: SweepFinding) -> tuple[object, ...]:
        graph, kind = finding.trial.graph, finding.trial.symptom.kind
        plainness = len(graph.unusual), len(graph.source), finding.case
        return _ORDER.index(finding.verdict), kind, finding.backend_label, finding.op, *plainness

    groups: dict[object, list[SweepFinding]] = {}
    for finding in sorted(findings, key=rank):
        groups.setdefault((finding.backend_label, finding.verdict, _cause(finding)), []).append(finding)
    return [
        replace(finding, group=number)
        for number, group in enumerate(groups.values(), 1)
        for finding in _distinct(group)
    ]


def _alike_for_layouts(name: str) -> str:
    return re.sub(rf"\.({'|'.join(_NOT_PACKED)})$", ".layout", name)


def _cause(finding: SweepFinding) -> object:
    symptom, graph = finding.trial.symptom, finding.trial.graph
    if symptom.line:
        return symptom.line
    names = frozenset(map(_alike_for_layouts, graph.unusual))
    layouts = frozenset(name for name in names if name.endswith(".layout"))
    if layouts and symptom.has_message:  # the same for any op
        return symptom.site
    if layouts:
        return finding.family or finding.op, symptom.site, layouts
    return finding.op, symptom.site, names, any(n > 8 for n in graph.sizes.values())


def _distinct(group: Sequence[SweepFinding]) -> Iterator[SweepFinding]:
    for op in dict.fromkeys(finding.op for finding in group):
        same = [finding for finding in group if finding.op == op]
        if same[0].trial.symptom.line:
            yield replace(same[0], graphs=sum(finding.graphs for finding in same))
        else:
            yield from same
