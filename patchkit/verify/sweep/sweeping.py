"""One run of `sweep`, from a plan to a report."""

from __future__ import annotations

import math
import re
import time
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from pathlib import Path
from typing import NamedTuple

from patchkit.core.errors import BadInput, CannotRun, Finding, Problem
from patchkit.core.files import File
from patchkit.core.messages import count
from patchkit.core.planning.plan import Plan
from patchkit.difftest.building.context import BuildContext
from patchkit.difftest.building.workspace import UNIT_SUFFIXES
from patchkit.difftest.cases import graph_case
from patchkit.difftest.catalog import Catalog, checked_definitions
from patchkit.difftest.engine import Engine
from patchkit.difftest.running.runner import Runner
from patchkit.difftest.runs import CaseVerdict, RunOutcome
from patchkit.difftest.search.aiming import aim, spend
from patchkit.difftest.search.scheduling import scheduled
from patchkit.difftest.search.search import Budget, Search
from patchkit.difftest.search.touched_ops import Users, touched_ops, users_of_change
from patchkit.difftest.search.trials import Trial
from patchkit.difftest.target import Target
from patchkit.difftest.tools import BuildFailed
from patchkit.graphs.definitions import USER_FILE, Generator
from patchkit.graphs.nodes import ONLY_VIEWS
from patchkit.registry.load import Registry
from patchkit.registry.verify_tables import COMMAND
from patchkit.verify.blame import blame
from patchkit.verify.options import VerifyOptions
from patchkit.verify.pairs import Pairs
from patchkit.verify.results import Gap
from patchkit.verify.selection import BackendWork, Selection
from patchkit.verify.sweep.coverage import SweepCoverage, Unreached
from patchkit.verify.sweep.findings import BackendTally, SweepFinding, finding_of, ranked
from patchkit.verify.targets import load_targets

_FAMILIES = "UNARY", "GLU"  # each stands for the members of an enum of its own
_WORK, _WORK_FOR_AN_OP = 1500, 300  # a backend's budget, where none is given. A change has only the first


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

    def to_repeat(self, finding: SweepFinding) -> str:
        """The flags that lead to this finding alone."""
        shard = "{}/{}".format(*self.shard) if self.shard[0] > 1 else ""
        device = f"emulated:{finding.architecture}" if finding.architecture else self.device
        budget = f"{self.budget:g}" if self.budget else ""
        flags = {"op": finding.op, "backend": finding.backend, "device": device, "seed": self.seed}
        flags |= {"shard": shard, "graphs": self.graphs or 0, "budget": budget}
        return " ".join(f"--{name} {value}" for name, value in flags.items() if value)


class BackendPlan(NamedTuple):
    """What is known before anything is built."""

    backend: Target
    files: list[str]  # that are changed, and that it may compile
    ops: list[str]  # that may be tried
    likely: list[str]  # those of them that were asked for, or that the text of the change points at
    not_generated: list[str]


@dataclass
class SweepReport:
    findings: list[SweepFinding] = field(default_factory=list)
    backends: list[BackendTally] = field(default_factory=list)
    undecided: list[Problem] = field(default_factory=list)  # what keeps it from being a clean sweep


class Sweep:
    def __init__(
        self, plan: Plan, registry: Registry, catalog: Catalog, options: SweepOptions, context: BuildContext
    ) -> None:
        self.plan, self.options, self.context, self.pairs = plan.check(), options, context, Pairs(plan)
        self.sources = self.pairs.sources
        self.sources.need_ggml()
        kernels = catalog.folder or Path(__file__).parent
        self.definitions = checked_definitions(catalog.folder)
        self.backends = self._choose_backends(registry, catalog)
        self.patched = self.pairs.alone(*options.patches) if options.patches else self.pairs.series(())
        self.engine = Engine(context, Runner(kernels, progress=context.progress))
        self.report, self.coverage = SweepReport(), SweepCoverage(self.patched)
        self._checked: set[str] = set()  # ops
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
        work = [item for item in selection.work if item.backend.device.ggml_name]
        idle = {*options.backends} - {item.backend.name for item in work}
        work += [BackendWork(selection.backends[name]) for name in sorted(idle)]
        missing = [item.unavailable for item in work if item.unavailable]
        self._only_built = [item.backend for item in work if item.unavailable and item.compiles]
        self._choices = selection.choices
        if missing and len(missing) == len(work):
            raise CannotRun(missing)
        for problem in (*selection.warnings, *missing):
            self.context.warn(problem)
        default = [it for it in selection.backends.values() if it.is_default and not options.patches]
        return [item.backend for item in work if not item.unavailable] or default

    def _declared_ops(self) -> dict[str, str]:
        """Each op of the patched ggml.h that computes something, and its family."""
        enums = re.findall(r"enum ggml_(?:\w+_)?op\s*\{[^}]*\}", self.patched.pair.after.ggml_header)
        found = re.findall(r"^\s*GGML_(?:(\w+?)_)?OP_(\w+)", "\n".join(enums), re.MULTILINE)
        return {op: family for family, op in found if op not in (*ONLY_VIEWS, *_FAMILIES, "COUNT")}

    def _named(self, name: str) -> list[str]:
        op = re.sub(r"^GGML_((UNARY_|GLU_)?OP_)?", "", name.strip().upper())
        if op in self.ops or op in _FAMILIES:
            return [other for other, family in self.ops.items() if op in (other, family)]
        if op in ONLY_VIEWS:
            raise BadInput(f"{op} computes nothing", hint="every op is tried on views")
        hint = "".join(f"did you mean {it!r}?" for it in get_close_matches(op, self.ops, n=1))
        raise BadInput(f"this ggml has no op named {name!r}", hint=hint)

    def plan_for(self, backend: Target) -> BackendPlan:
        options, (before, after) = self.options, self._files_of(backend)
        likely = ops = [*dict.fromkeys(self.asked or self.ops)]
        if not options.patches:
            # Where there are too few ops to deal out, each shard has them all, with a seed of its own.
            index, total = options.shard
            likely = ops = ops[index - 1 :: total] if len(ops) >= total else ops
        elif not self.asked:
            listed = {op for name in options.patches for op in self.plan.patches[name].ops}
            likely = sorted(touched_ops(before, after, ops) | listed.intersection(ops))
        files = sorted(path for path in {*before, *after} if before.get(path) != after.get(path))
        ops, known = ([op for op in it if op in self.definitions.generators] for it in (ops, likely))
        return BackendPlan(backend, files, ops, known, [op for op in likely if op not in known])

    def _files_of(self, backend: Target) -> Iterator[dict[str, File]]:
        """On stock, and on patched."""
        for variant in (self.patched.pair.before, self.patched.pair.after):
            files = variant.ggml_files
            yield {path: it for path, it in files.items() if backend.builder.touched_by(path, self.sources)}

    def run(self) -> SweepReport:
        report, due = self.report, set[str]()
        broken = filter(None, (it.find_broken() for it in self._choices.values()))
        for backend in (*self._only_built, *broken):
            if failure := self.engine.build_failure(self.patched.pair, backend):
                raise self.blamed(failure, backend)
        for plan in map(self.plan_for, self.backends):
            backend, unknown = plan.backend, plan.not_generated
            has_failed = any(it.verdict.is_bad and not it.is_upstreams for it in report.findings)
            if backend.is_default and has_failed:
                continue  # each further processor costs a build, and cannot change the verdict
            if unknown and (self.asked or not self.options.patches or len(plan.likely) < len(self.ops) / 2):
                hint = f"describe it in {USER_FILE}, in the folder of cases"
                self.context.warn(Problem(f"sweep cannot make graphs of {', '.join(unknown)}", hint=hint))
            tally = BackendTally(
                backend.name, backend.is_emulated, 0, {}, unknown, backend.device.architecture
            )
            due.update(plan.ops, unknown)
            try:
                report.backends.append(self._sweep(plan, tally) if plan.ops else tally)
            except BuildFailed as failure:
                raise self.blamed(failure, backend) from None
        report.findings = ranked(self._without_wider_refusals(report.findings))
        for name in self.options.ops:
            if (ops := due.intersection(self._named(name))) and ops.isdisjoint(self._checked):
                message = f"no graph of {name} was checked against a reference"
                report.undecided.append(Problem(message, kind="not-run"))
        return report

    def left_out(self) -> Iterator[Unreached]:
        """What no swept backend compiles. Counters cannot show that of a changed #if, or of a macro."""
        why = Gap("the change may act there on a processor that was not swept", "sweep on that one too")
        for name in filter(self._choices.__contains__, self.options.patches):
            for file, line in self._choices[name].left_out(self.backends, lambda *_: False):
                yield Unreached(name, self.plan.patches[name].place, why, file, (line,))

    def blamed(self, failure: BuildFailed, backend: Target) -> Finding:
        names = [*self.options.patches] or [patch.name for patch in self.patched.plan.applied]
        return Finding([blame(failure, self.patched.plan.view(), backend.build_label, names)])

    def _sweep(self, plan: BackendPlan, tally: BackendTally) -> BackendTally:
        backend, options, pair = plan.backend, self.options, self.patched.pair
        cases = [graph_case(f"sweep of {op}", op) for op in plan.ops]
        first = [it for it in cases if it.op in self._built_first(plan)] or cases[:1]
        before, after = self.engine.built_sides(pair, backend, first)
        is_partial = backend.is_sliced and options.patches
        users = users_of_change(*self._files_of(backend)) if is_partial else Users()
        goals = self.coverage.goals_on(before, after, users) if options.patches else None
        with scheduled(before, after, cases, goals) as schedule:
            start, headers, changed = time.monotonic(), schedule.headers(), goals.hits if goals else None
            seed = f"{options.seed} {options.shard[0]}"
            generators = {op: _sized_for(backend, self.definitions.generators[op]) for op in plan.ops}
            searches = [Search(it, headers, f"{seed} {op}", changed) for op, it in generators.items()]
            if goals:
                aim(schedule, searches, goals, self._budget(1), plan.likely, self.asked)
                self.coverage.add(goals, {line for search in searches for line in search.reached})
            else:
                schedule.each(searches, "surveying", Search.try_each_option)
                spend(schedule, searches, self._budget(len(searches)))
            seconds = time.monotonic() - start
        for search in searches:
            self._note_gaps(backend, search)
        found = (
            finding_of(search.op, backend.name, backend.is_emulated, fault, self.ops[search.op])
            for search in searches
            for fault in search.faults
            if fault.trial.is_finding
        )
        findings = ranked(replace(it, architecture=tally.architecture) for it in found)
        self.report.findings += self._confirmed(backend, findings)
        outcomes = {it.op: it.outcomes for it in searches if it.outcomes}
        return replace(tally, seconds=seconds, outcomes=outcomes)

    def _built_first(self, plan: BackendPlan) -> list[str]:
        """A slice holds the changed sources, so a survey finds the other ops that run those."""
        if not (plan.backend.is_sliced and self.options.patches) or self.asked:
            return plan.ops
        has_no_header = all(it.endswith(UNIT_SUFFIXES) for it in plan.files)
        return [] if has_no_header and len(plan.likely) == len(plan.ops) else plan.likely

    def _budget(self, ops: int) -> Budget:
        options = self.options
        seconds = options.budget / len(self.backends) if options.budget else math.inf
        work = math.inf if options.budget or options.graphs else max(_WORK, _WORK_FOR_AN_OP * ops)
        return Budget(work, options.graphs or math.inf, seconds)

    def _confirmed(self, backend: Target, findings: Sequence[SweepFinding]) -> Iterator[SweepFinding]:
        """Each gets its verdict as a case does. Not so a hang, or an old fault beside a change."""
        settled = [it for it in findings if it.trial.is_hang or (it.is_upstreams and self.options.patches)]
        findings = [it for it in findings if it not in settled]
        yield from settled
        cases = [graph_case(f"{it.case}_{n}", it.op, it.trial.graph) for n, it in enumerate(findings)]
        compared = self.engine.compare(self.patched.pair, backend, cases) if cases else None
        if compared and compared.failure:
            raise compared.failure
        for finding, result in zip(findings, compared.results if compared else [], strict=True):
            trial = Trial(finding.trial.graph, result.stock, result.patched)
            if trial.verdict in (finding.verdict, CaseVerdict.FLAKY):
                yield replace(finding, trial=trial)
            elif finding.verdict is CaseVerdict.REGRESSED and not result.stock.outcome.is_failure:
                flaky = replace(finding.trial.patched, outcome=RunOutcome.FLAKY)  # the search saw it often
                yield replace(finding, trial=replace(finding.trial, patched=flaky))
            else:
                seen = f"{finding.op} gave {finding.summary} on {backend.label}"
                problem = Problem(
                    f"{seen}, but not in a fresh process", detail=trial.graph.source, kind="not-run"
                )
                if finding.verdict is CaseVerdict.REGRESSED:  # the search has ended at it
                    self.report.undecided.append(problem)
                else:
                    self.context.warn(problem)

    def _note_gaps(self, backend: Target, search: Search) -> None:
        op = search.op
        self._checked |= {op} if search.checked else set()
        if search.outcomes[RunOutcome.PASS] and not search.checked:
            message = f"{op} has no reference, so a graph that passes does not count"
            self.context.warn(Problem(message, hint=f"give it a @reference in {USER_FILE}"))
        for reason, graphs in search.not_run.items():
            message = f"{count(len(graphs), 'graph')} of {op} did not run on {backend.label}: {reason}"
            self.context.warn(Problem(message, detail=graphs[0].source))
        for trial in search.faults.doubts[:1]:
            message = f"a graph of {op} may have regressed on {backend.label}, but "
            is_rare = trial.verdict is CaseVerdict.REGRESSED
            message += "it seldom fails again" if is_rare else "it ran on only one side"
            detail = f"{trial.patched.reason}\n{trial.graph.source}"
            self.report.undecided.append(Problem(message, detail=detail, kind="not-run"))

    def _without_wider_refusals(self, findings: Collection[SweepFinding]) -> Iterator[SweepFinding]:
        """A refusal that cures a fault will also turn away some graphs that stock got right by luck."""
        for finding in findings:
            is_refusal = finding.verdict is CaseVerdict.REGRESSED and not finding.trial.symptom.is_failure
            if is_refusal and any(it.excuses(finding) for it in findings):
                message = f"{finding.op} also gives {finding.summary}, though stock gets this graph right"
                self.context.warn(Problem(message, detail=finding.trial.graph.source))
            else:
                yield finding


def _sized_for(backend: Target, generator: Generator) -> Generator:
    """QEMU computes each float in software, and what a large graph finds is not a processor's own."""
    if not backend.device.architecture:
        return generator
    # The survey's graphs must stay large enough for the repacked kernels.
    return replace(generator, volume=generator.volume >> 4, survey_volume=generator.volume >> 8)
