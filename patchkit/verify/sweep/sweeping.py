"""One run of `sweep`, from a plan to a report."""

from __future__ import annotations

import math
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from patchkit.core.errors import BadInput, CannotRun, Finding, Place, Problem
from patchkit.core.messages import count, did_you_mean
from patchkit.core.planning.plan import Plan
from patchkit.difftest.building.context import BuildContext
from patchkit.difftest.cases import Case, CaseOptions
from patchkit.difftest.catalog import Catalog, problem_in
from patchkit.difftest.driver.graph import ONLY_VIEWS
from patchkit.difftest.engine import Engine
from patchkit.difftest.reach import reach
from patchkit.difftest.running.runner import Runner
from patchkit.difftest.running.side import Side
from patchkit.difftest.runs import CaseRun, CaseVerdict, Comparison, Reach, RunOutcome
from patchkit.difftest.search.budget import Budget
from patchkit.difftest.search.scheduling import Schedule, processes_for, spend
from patchkit.difftest.search.search import Search
from patchkit.difftest.search.touched_ops import touched_ops
from patchkit.difftest.search.trials import Trial
from patchkit.difftest.target import Target
from patchkit.difftest.tools import BuildFailed
from patchkit.graphs.definitions import USER_FILE, load_definitions
from patchkit.graphs.graph import Graph
from patchkit.registry.load import Registry
from patchkit.registry.verify_tables import COMMAND
from patchkit.verify.blame import blame
from patchkit.verify.options import VerifyOptions
from patchkit.verify.pairs import Pairs
from patchkit.verify.reaching import spans_on
from patchkit.verify.selection import Selection
from patchkit.verify.sweep.findings import BackendTally, SweepFinding, SweepReport, finding_of, ranked
from patchkit.verify.targets import load_targets

_FAMILIES = "UNARY", "GLU"  # each stands for the members of an enum of its own
_LEAST_SECONDS, _SECONDS_FOR_AN_OP = 60, 3  # of a backend's budget, where none is given


@dataclass(frozen=True)
class SweepOptions:
    patches: Sequence[str] = ()
    ops: Sequence[str] = ()
    backends: Sequence[str] = ()
    device: str = ""
    budget: float | None = None
    seed: int = 0
    shard: tuple[int, int] = (1, 1)
    graphs: int | None = None  # of each op, at most


class Sweep:
    def __init__(
        self, plan: Plan, registry: Registry, catalog: Catalog, options: SweepOptions, context: BuildContext
    ) -> None:
        self.plan, self.options, self.context, self.pairs = plan.check(), options, context, Pairs(plan)
        self.sources = self.pairs.sources
        self.sources.need_ggml()
        kernels = catalog.folder or Path(__file__).parent
        try:
            self.generators = load_definitions(catalog.folder).generators
        except (Exception, SystemExit) as error:
            raise BadInput([problem_in(error, kernels, Place(str(kernels / USER_FILE)))]) from None
        self.backends = self._choose_backends(registry, catalog)
        self.patched = self.pairs.alone(*options.patches) if options.patches else self.pairs.series(())
        self.engine = Engine(context, Runner(kernels, progress=context.progress))
        self.report = SweepReport()
        self.ops = self._declared_ops()
        self.asked = [op for name in options.ops for op in self._named(name)]

    def _choose_backends(self, registry: Registry, catalog: Catalog) -> list[Target]:
        options = self.options
        asked = VerifyOptions(options.patches, options.backends, device=options.device, each=True)
        backends = load_targets(registry, (), {})
        for name in options.backends:
            if name == COMMAND or (name in backends and not backends[name].device.ggml_name):
                raise BadInput(f"the {name} backend runs no ggml graphs, so it cannot be swept")
        selection = Selection(self.pairs, registry, catalog, asked, self.context)
        if options.backends:
            return [selection.backends[name] for name in dict.fromkeys(options.backends)]
        work = [item for item in selection.work if item.backend.device.ggml_name]
        missing = [item.unavailable for item in work if item.unavailable]
        if missing and len(missing) == len(work):
            raise CannotRun(missing)
        if options.patches and not work:
            raise CannotRun(f"no backend that can be swept is changed by {' or '.join(options.patches)}")
        for problem in (*selection.warnings, *missing):
            self.context.warn(problem)
        default = [backend for backend in selection.backends.values() if backend.is_default]
        return [item.backend for item in work if not item.unavailable] or default

    def _declared_ops(self) -> dict[str, str]:
        """Each op of the patched ggml.h that computes something, and its family."""
        header = self.patched.pair.after.tree[f"{self.sources.ggml}include/ggml.h"].data.decode("latin-1")
        enums = re.findall(r"enum ggml_(?:\w+_)?op\s*\{[^}]*\}", header)
        found = re.findall(r"^\s*GGML_(?:(\w+?)_)?OP_(\w+)", "\n".join(enums), re.MULTILINE)
        return {op: family for family, op in found if op not in (*ONLY_VIEWS, *_FAMILIES, "COUNT")}

    def _named(self, name: str) -> list[str]:
        op = re.sub(r"^GGML_((UNARY_|GLU_)?OP_)?", "", name.strip().upper())
        if op in self.ops or op in _FAMILIES:
            return [other for other, family in self.ops.items() if op in (other, family)]
        if op in ONLY_VIEWS:
            raise BadInput(f"{op} computes nothing", hint="every op is tried on views")
        near = did_you_mean(op, map(str.lower, self.ops)).replace("did you mean ", "").upper()
        raise BadInput(f"this ggml has no op named {name!r}", hint=near and f"did you mean {near}")

    def run(self) -> SweepReport:
        report = self.report
        for backend in self.backends:
            due = self._due(backend)
            ops = [op for op in due if op in self.generators]
            unknown = [op for op in due if op not in self.generators]
            if unknown:
                hint = f"describe it in {USER_FILE}, in the folder of cases"
                self.context.warn(Problem(f"sweep cannot make graphs of {', '.join(unknown)}", hint=hint))
            tally = BackendTally(backend.name, backend.is_emulated, 0, {}, unknown)
            if ops := self._shard(ops):
                try:
                    tally = self._sweep(backend, ops, tally)
                except BuildFailed as failure:
                    names = [*self.options.patches] or [patch.name for patch in self.patched.plan.applied]
                    raise Finding([blame(failure, self.patched.plan.view(), backend.name, names)]) from None
            report.backends.append(tally)
        report.findings = ranked(self._without_wider_refusals(report.findings))
        return report

    def _due(self, backend: Target) -> list[str]:
        if self.asked or not self.options.patches:
            return [*dict.fromkeys(self.asked or self.ops)]
        ggml = self.sources.need_ggml()
        before, after = (
            {path: file for path, file in files.items() if backend.builder.touched_by(path, self.sources)}
            for files in (self.patched.pair.before.files(ggml), self.patched.pair.after.files(ggml))
        )
        listed = {op for name in self.options.patches for op in self.plan.patches[name].ops}
        touched = touched_ops(before, after, self.ops)
        return [op for op in self.ops if op in touched | listed]

    def _shard(self, ops: list[str]) -> list[str]:
        """Where there are too few ops to deal out, each shard has them all, with a seed of its own."""
        index, total = self.options.shard
        return ops[index - 1 :: total] if len(ops) >= total else ops

    def _sweep(self, backend: Target, ops: Sequence[str], tally: BackendTally) -> BackendTally:
        options, pair = self.options, self.patched.pair
        seconds = math.inf if options.graphs else max(_LEAST_SECONDS, _SECONDS_FOR_AN_OP * len(ops))
        seconds = options.budget / len(self.backends) if options.budget else seconds
        schedule = Schedule(Budget(seconds, backend.device.jobs()))
        cases = [_case(f"sweep of {op}", op) for op in ops]
        before, after = (self.engine.side(pair, backend, cases, is_stock) for is_stock in (True, False))
        if unbuilt := self.engine.build_stock(before):
            raise Finding(f"{pair.before.label} does not build for {backend.name}", detail=unbuilt.detail)
        sides = [after] if after.build().builds == before.builds else [before, after]
        with processes_for(sides, schedule) as processes:
            headers = processes.worker(after).headers()
        seed, most = f"{options.seed} {options.shard[0]}", options.graphs or math.inf
        searches = {op: Search(self.generators[op], headers, f"{seed} {op}", most) for op in ops}
        label = f"{backend.label}: sweeping {count(len(ops), 'op') if len(ops) > 3 else ', '.join(ops)}"
        with self.context.progress(label, 100) as advance:
            spend(schedule, [*searches.values()], sides, advance)
        outcomes = {op: search.outcomes for op, search in searches.items()}
        self._warn_of_gaps(backend, schedule, [op for op in ops if not outcomes[op]])
        findings = ranked(
            finding_of(op, backend.name, backend.is_emulated, fault, self.ops[op])
            for op, search in searches.items()
            for fault in search.faults
            if fault.trial.is_finding
        )
        self._note_reach(after, self._confirm(backend, findings), searches)
        return replace(tally, seconds=schedule.budget.spent, outcomes=outcomes)

    def _confirm(self, backend: Target, findings: Sequence[SweepFinding]) -> list[Comparison]:
        """The search only proposes. Each finding gets its verdict as a case does, in fresh processes."""
        cases = [_case(f"{it.case}_{n}", it.op, it.trial.graph) for n, it in enumerate(findings)]
        compared = self.engine.compare(self.patched.pair, backend, cases) if cases else None
        if compared and compared.failure:
            raise compared.failure
        results = compared.results if compared else []
        for finding, result in zip(findings, results, strict=True):
            trial = Trial(finding.trial.graph, result.stock, result.patched)
            if trial.verdict in (finding.verdict, CaseVerdict.FLAKY):
                self.report.findings.append(replace(finding, trial=trial))
            else:
                message = (
                    f"{finding.op} gave {finding.summary} on {backend.label}, but not in a fresh process"
                )
                self.context.warn(Problem(message, detail=trial.graph.source))
        return results

    def _note_reach(
        self, side: Side, confirmed: Sequence[Comparison], searches: Mapping[str, Search]
    ) -> None:
        passed = CaseRun(RunOutcome.PASS)
        results = [*confirmed] + [
            Comparison(
                _case(f"graphs of {op}", op, *search.passed),
                side.target.name,
                passed,
                replace(passed, used=search.used, seconds=1),
            )
            for op, search in searches.items()
            if search.passed
        ]
        for name in self.options.patches if results else ():
            if self.report.reach.get(name, Reach.NONE) is Reach.NONE and self.plan.patches[name].is_applied:
                spans = spans_on(side.target, self.patched, name)
                self.report.reach[name] = reach(side, results, spans, needs_all=False)

    def _warn_of_gaps(self, backend: Target, schedule: Schedule, untried: Sequence[str]) -> None:
        for (op, reason), details in schedule.not_run.items():
            message = f"{count(len(details), 'graph')} of {op} did not run on {backend.label}: {reason}"
            self.context.warn(Problem(message, detail=details[0].partition("\n")[2]))
        if untried:
            message = f"no graph of {', '.join(untried)} ran on {backend.label}"
            self.context.warn(Problem(message, hint="--budget gives it longer"))

    def _without_wider_refusals(self, findings: Collection[SweepFinding]) -> Iterator[SweepFinding]:
        """A refusal that cures a fault will also turn away some graphs that stock got right by luck."""
        declined = {(it.backend, it.op) for it in findings if it.verdict is CaseVerdict.DECLINED}
        for finding in findings:
            is_refusal = finding.verdict is CaseVerdict.REGRESSED and not finding.trial.symptom.is_failure
            if is_refusal and (finding.backend, finding.op) in declined:
                message = f"{finding.op} is also refused where {finding.condition}, which stock gets right"
                self.context.warn(Problem(message, detail=finding.trial.graph.source))
            else:
                yield finding


def _case(name: str, op: str, *graphs: Graph) -> Case:
    options = CaseOptions(may_decline=True, timeout=CaseOptions.timeout + len(graphs))
    return Case(name, {}, options, Place(__file__), 0, op, graphs)
