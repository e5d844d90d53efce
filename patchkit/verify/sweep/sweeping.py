"""One run of `sweep`, from a plan to a report."""

from __future__ import annotations

import math
import re
import tempfile
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from patchkit.core.errors import BadInput, CannotRun, Finding, Place, Problem
from patchkit.core.messages import count, did_you_mean
from patchkit.core.planning.plan import Plan
from patchkit.registry.load import Registry
from patchkit.registry.verify_tables import COMMAND
from patchkit.verify.backends import load_backends
from patchkit.verify.backends.base import Backend, BuildRequest, RebuildNeeded
from patchkit.verify.building.blame import blame, excerpt
from patchkit.verify.building.context import BuildContext
from patchkit.verify.building.tools import BuildFailed
from patchkit.verify.building.variants import Build, Sources, Variant
from patchkit.verify.cases.catalog import Catalog
from patchkit.verify.cases.declaration import Case, CaseOptions
from patchkit.verify.choosing.options import VerifyOptions
from patchkit.verify.choosing.selection import Selection
from patchkit.verify.driver.graph import ONLY_VIEWS
from patchkit.verify.driver.job import Job
from patchkit.verify.results import CaseRun, CaseVerdict, RunOutcome
from patchkit.verify.running.runner import Runner
from patchkit.verify.sweep.budget import Budget
from patchkit.verify.sweep.case_files import with_free_names, write_cases
from patchkit.verify.sweep.definitions import USER_FILE, load_definitions
from patchkit.verify.sweep.findings import BackendTally, SweepFinding, SweepReport, finding_of, ranked
from patchkit.verify.sweep.scheduling import Schedule, spend, workers_for
from patchkit.verify.sweep.search import Search
from patchkit.verify.sweep.touched_ops import touched_ops
from patchkit.verify.sweep.trials import Trial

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
        self.plan, self.options, self.context, self.catalog = plan.check(), options, context, catalog
        self.sources = Sources(plan.upstream, [hunk.new_path for it in plan.applied for hunk in it.hunks])
        self.sources.need_ggml()
        self.generators = load_definitions(catalog.folder).generators
        self.backends = self._choose_backends(registry)
        self.stock = Variant("stock", self.sources, {})
        self.patched = Variant("patched", self.sources, plan.changes(options.patches or None))
        self.ops = self._declared_ops()
        self.asked = [op for name in options.ops for op in self._named(name)]

    def _choose_backends(self, registry: Registry) -> list[Backend]:
        options = self.options
        asked = VerifyOptions(options.patches, options.backends, device=options.device, each=True)
        backends = load_backends(registry.backends)
        for name in options.backends:
            if name == COMMAND or (name in backends and not backends[name].ggml_device):
                raise BadInput(f"the {name} backend runs no ggml graphs, so it cannot be swept")
        selection = Selection(self.plan, self.sources, self.catalog, backends, asked)
        if options.backends:
            return [selection.backends[name] for name in dict.fromkeys(options.backends)]
        work = [item for item in selection.work if item.backend.ggml_device]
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
        header = self.patched.tree[f"{self.sources.ggml}include/ggml.h"].data.decode("latin-1")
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
        report = SweepReport()
        for backend in self.backends:
            due = self._due(backend)
            ops = [op for op in due if op in self.generators]
            unknown = [op for op in due if op not in self.generators]
            if unknown:
                hint = f"describe it in {USER_FILE}, in the folder of cases"
                self.context.warn(Problem(f"sweep cannot make graphs of {', '.join(unknown)}", hint=hint))
            tally = BackendTally(backend.name, backend.is_emulated, 0, {}, unknown)
            if ops := self._shard(ops):
                findings, tally = self._sweep(backend, ops, tally)
                report.findings += findings
            report.backends.append(tally)
        report.findings = ranked(self._without_wider_refusals(report.findings))
        return report

    def _due(self, backend: Backend) -> list[str]:
        if self.asked or not self.options.patches:
            return [*dict.fromkeys(self.asked or self.ops)]
        ggml = self.sources.need_ggml()
        before, after = (
            {path: file for path, file in files.items() if backend.touched_by(path, self.sources)}
            for files in (self._before().files(ggml), self.patched.files(ggml))
        )
        listed = {op for name in self.options.patches for op in self.plan.patches[name].ops}
        touched = touched_ops(before, after, self.ops)
        return [op for op in self.ops if op in touched | listed]

    def _before(self) -> Variant:
        """With what the named patches require, whose ops are not theirs."""
        required = self.plan.closure(self.options.patches) - set(self.options.patches)
        if self.plan.closure(required) & set(self.options.patches):
            return self.stock
        return Variant("before", self.sources, self.plan.changes(required))

    def _shard(self, ops: list[str]) -> list[str]:
        """Where there are too few ops to deal out, each shard has them all, with a seed of its own."""
        index, total = self.options.shard
        return ops[index - 1 :: total] if len(ops) >= total else ops

    def _sweep(
        self, backend: Backend, ops: Sequence[str], tally: BackendTally
    ) -> tuple[list[SweepFinding], BackendTally]:
        options = self.options
        seconds = math.inf if options.graphs else max(_LEAST_SECONDS, _SECONDS_FOR_AN_OP * len(ops))
        seconds = options.budget / len(self.backends) if options.budget else seconds
        schedule = Schedule(Budget(seconds, backend.jobs))
        cases = {op: Case(f"sweep of {op}", {}, CaseOptions(), Place(__file__), 0, op) for op in ops}
        searches: dict[str, Search] = {}
        label = f"{backend.label}: sweeping {count(len(ops), 'op') if len(ops) > 3 else ', '.join(ops)}"
        while True:
            builds = self._build(backend, [*cases.values()])
            jobs = [self._job(backend, cases[ops[0]], build) for build in dict.fromkeys(builds)]
            searches = searches or self._searches(backend, jobs[-1], ops)
            with suppress(RebuildNeeded), self.context.progress(label, 100) as advance:
                spend(schedule, [*searches.values()], cases, backend, jobs, advance)
                break
        outcomes = {op: search.outcomes for op, search in searches.items()}
        self._warn_of_gaps(backend, schedule, [op for op in ops if not outcomes[op]])
        findings = [
            finding_of(op, backend.name, backend.is_emulated, fault, self.ops[op])
            for op, search in searches.items()
            for fault in search.faults
            if fault.trial.is_finding
        ]
        confirmed = [*self._confirmed(backend, ranked(findings), builds)]
        return confirmed, replace(tally, seconds=schedule.budget.spent, outcomes=outcomes)

    def _searches(self, backend: Backend, job: Job, ops: Sequence[str]) -> dict[str, Search]:
        with workers_for(backend, [job]) as (worker,):
            headers = worker.headers()
        seed, most = f"{self.options.seed} {self.options.shard[0]}", self.options.graphs or math.inf
        return {op: Search(self.generators[op], headers, f"{seed} {op}", most) for op in ops}

    def _job(self, backend: Backend, case: Case, build: Build) -> Job:
        kernels = self.catalog.folder or Path(__file__).parent
        return Job(case, kernels, backend.name, backend.session, backend.ggml_device, build)

    def _build(self, backend: Backend, cases: Sequence[Case]) -> tuple[Build, Build]:
        def trace(cases: Sequence[Case], build: Build) -> list[CaseRun]:
            return [CaseRun(RunOutcome.NOT_RUN, ops=(case.op,)) for case in cases]

        request = BuildRequest(cases, trace=trace)
        try:
            stock = backend.build(self.context, self.stock, replace(request, baseline=True))
        except BuildFailed as failure:
            message = f"upstream itself does not build for {backend.name} here: {failure}"
            raise CannotRun(message, detail=excerpt(failure)) from None
        if not any(backend.touched_by(path, self.sources) for path in self.patched.changes):
            return stock, stock
        try:
            return stock, backend.build(self.context, self.patched, request)
        except BuildFailed as failure:
            names = [*self.options.patches] or [patch.name for patch in self.plan.applied]
            raise Finding([blame(failure, self.plan.view(names), backend.name, names, False)]) from None

    def _warn_of_gaps(self, backend: Backend, schedule: Schedule, untried: Sequence[str]) -> None:
        for (op, reason), details in schedule.not_run.items():
            message = f"{count(len(details), 'graph')} of {op} did not run on {backend.label}: {reason}"
            self.context.warn(Problem(message, detail=details[0].partition("\n")[2]))
        if untried:
            message = f"no graph of {', '.join(untried)} ran on {backend.label}"
            self.context.warn(Problem(message, hint="--budget gives it longer"))

    def _confirmed(
        self, backend: Backend, findings: Sequence[SweepFinding], builds: Sequence[Build]
    ) -> Iterator[SweepFinding]:
        """Those whose written case shows them too, as `verify` would run it."""
        runner = Runner(self.catalog.folder or Path(__file__).parent, progress=self.context.progress)
        with tempfile.TemporaryDirectory(prefix="patchkit-") as scratch:
            written = write_cases(with_free_names(findings, (), None), Path(scratch))
            catalog = Catalog(Path(scratch))
            cases = [catalog.select(finding.case)[0] for finding in written]
            runs = runner.run(backend, [(case, build) for case in cases for build in builds])
        for finding, stock, patched in zip(findings, runs[::2], runs[1::2], strict=True):
            trial = Trial(finding.trial.graph, stock, patched)
            if (
                RunOutcome.NOT_RUN not in (stock.outcome, patched.outcome)
                and trial.verdict is finding.verdict
            ):
                yield replace(finding, trial=trial)
            else:
                message = (
                    f"{finding.op} gave {finding.summary} on {backend.label}, but not in a fresh process"
                )
                self.context.warn(Problem(message, detail=trial.graph.source))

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
