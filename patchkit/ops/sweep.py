"""`patchkit sweep`. What needs NumPy is imported when it runs, as NumPy is optional."""

from __future__ import annotations

import math
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from patchkit.core.errors import CannotRun, Problem
from patchkit.core.messages import count
from patchkit.difftest.catalog import Catalog
from patchkit.difftest.runs import Reach
from patchkit.ops.common.arguments import Names, StrPath, UsageError, full_names, names_in
from patchkit.ops.common.context import Context
from patchkit.ops.common.graph_findings import case_folder, finding_json
from patchkit.ops.common.result import Result
from patchkit.ops.common.verifying import (
    FOR_CASES,
    NothingRan,
    load_catalog,
    parse_shard,
    require,
    sweep_verdict,
    uncaptured,
)
from patchkit.reports.json import coverage_json
from patchkit.reports.words import line_ranges
from patchkit.verify.results import THIS_MACHINE, HunkCoverage

if TYPE_CHECKING:
    from patchkit.verify.sweep.coverage import Unreached
    from patchkit.verify.sweep.findings import BackendTally, SweepFinding
    from patchkit.verify.sweep.sweeping import BackendPlan


@dataclass(frozen=True, kw_only=True)
class SweepResult(Result):
    findings: list[SweepFinding] = field(default_factory=list)
    backends: list[BackendTally] = field(default_factory=list)
    planned: list[BackendPlan] | None = None  # of a dry run
    # The rest are of a patch or a range.
    verdict: str | None = None
    reach: Mapping[str, Reach] = field(default_factory=dict)
    coverage: list[HunkCoverage] = field(default_factory=list)

    @property
    def graphs(self) -> int:
        return sum(tally.graphs for tally in self.backends)

    @property
    def processors(self) -> list[str]:
        return [it.architecture or THIS_MACHINE for it in self.backends if it.backend == "cpu" and it.graphs]

    def _json(self) -> dict[str, Any]:
        if self.planned is not None:
            return {"dry_run": True, "backends": [*map(_plan_json, self.planned)]}
        of_change = {"verdict": self.verdict, "coverage": [*map(coverage_json, self.coverage)]}
        return {
            **(of_change if self.verdict else {}),
            "graphs": self.graphs,
            "processors": self.processors,
            "findings": [*map(finding_json, self.findings)],
            "backends": [*map(_tally_json, self.backends)],
            "reach": {name: fact.value for name, fact in self.reach.items()},
        }


def sweep(
    context: Context,
    patches: Names = (),
    *,
    git: StrPath | None = None,
    nodes: StrPath | None = None,
    op: Names = (),
    backend: Names = (),
    device: str = "",
    budget: float | None = None,
    graphs: int | None = None,
    seed: int = 0,
    shard: str = "1/1",
    write: StrPath | None = None,
    allow_unreached: bool = False,
    dry_run: bool = False,
) -> SweepResult:
    """Look for graphs that a backend gets wrong, on stock and patched. With `git`, `patches` is a range."""
    if seed < 0 or not all(limit is None or 0 < limit < math.inf for limit in (budget, graphs)):
        raise UsageError("--seed takes a number from 0 up, and --budget and --graphs one above 0.")
    words, share, folder = names_in(patches), parse_shard(shard), case_folder(write)
    if git is not None and len(words) > 1:
        raise UsageError("--git takes one range, such as main..HEAD.")
    if nodes and (words or git or budget or graphs or seed or dry_run):
        raise UsageError("--nodes goes with no PATCH, --git, --budget, --graphs, --seed or --dry-run.")
    require("sweep", *FOR_CASES, "threadpoolctl", "psutil")
    from patchkit.difftest.building.context import BuildContext
    from patchkit.verify.sweep.case_files import with_free_names, write_cases
    from patchkit.verify.sweep.git_range import as_registry
    from patchkit.verify.sweep.sweeping import Sweep, SweepOptions
    from patchkit.verify.trace.node_sweep import sweep_nodes

    if git is None:
        names = full_names(context.registry, words)
        plan, registry, catalog = context.plan, context.registry, load_catalog(context)
        context.reporter.warn(uncaptured(context))
        command = context.command_line("sweep", *(["--nodes", str(nodes)] if nodes else names))
    else:
        plan, registry = as_registry(Path(git), *words)
        catalog, names = Catalog(None), [*plan.patches]
        command = shlex.join(["patchkit", "sweep", "--git", str(git), *words])
    options = SweepOptions(names, names_in(op), names_in(backend), device, budget, seed, share, graphs)
    builds = BuildContext(progress=context.reporter.task)
    sweeping = Sweep(plan, registry, catalog, options, builds)
    if dry_run:
        context.reporter.warn(builds.warnings)
        return SweepResult(planned=[*map(sweeping.plan_for, sweeping.backends)])
    if folder:
        folder.mkdir(parents=True, exist_ok=True)  # before the long part, in case it cannot be
    report, coverage = sweep_nodes(sweeping, Path(nodes)) if nodes else sweeping.run(), sweeping.coverage
    context.reporter.warn([*builds.warnings, *coverage.measured.problems])
    findings = [replace(it, command=f"{command} {options.to_repeat(it)}") for it in report.findings]
    old = [it for it in findings if names and it.is_upstreams]
    findings = [
        *with_free_names((it for it in findings if it not in old), {it.name for it in catalog.cases}, folder)
    ]
    result = SweepResult(
        findings=[*(write_cases(findings, folder) if folder else findings), *old],
        backends=report.backends,
        problems=_problems(findings, names),
    )
    missed = ([*coverage.unreached()] or [*sweeping.left_out()]) if result.ok else []
    unreached = [*map(_unreached_problem, missed)]
    if names:
        verdict = sweep_verdict(findings, bool(unreached or report.undecided))
        result = replace(result, verdict=verdict, reach=coverage.reach(), coverage=coverage.hunks())
    elif not result.graphs:
        raise CannotRun([*report.undecided, Problem("no graph ran, so nothing was checked")])
    blocking = [*report.undecided, *(() if allow_unreached else unreached)] if result.ok else []
    context.reporter.warn(it for it in (*report.undecided, *unreached) if it not in blocking)
    if blocking:
        raise NothingRan(replace(result, problems=blocking))
    return result


def _unreached_problem(it: Unreached) -> Problem:
    where = f"{it.file}:{line_ranges(it.lines)}" if it.lines else it.file or f"the change of {it.patch}"
    hint = f"{it.why.hint}; --allow-unreached accepts this".removeprefix("; ")
    return Problem(
        f"{where} did not run: {it.why.reason}", it.place, hint, kind="not-reached", patches=(it.patch,)
    )


def _problems(findings: list[SweepFinding], patches: Sequence[str]) -> list[Problem]:
    """Upstream's own faults do not count against the patches that were named."""
    regressed = [it for it in findings if it.verdict.is_bad and not it.is_upstreams]
    problems = [
        Problem(
            f"{it.op} {it.verdict.value.replace('flaky', 'is flaky')} on {it.backend_label}: {it.summary}",
            hint=f"`{it.command}` finds it again",
            detail=it.trial.graph.source,
            patches=tuple(patches),
            kind=it.verdict.value,
        )
        for it in regressed
    ]
    failing = {finding.group for finding in findings if finding.is_upstreams}
    if failing and not patches:
        problems.append(
            Problem(f"the sweep found {count(len(failing), 'fault')} in upstream", kind="failing")
        )
    return problems


def _plan_json(plan: BackendPlan) -> dict[str, Any]:
    target = plan.backend
    where = {
        "backend": target.name,
        "emulated": target.is_emulated,
        "architecture": target.device.architecture,
    }
    return {**plan._asdict(), **where}


def _tally_json(tally: BackendTally) -> dict[str, Any]:
    return {
        "backend": tally.backend,
        "emulated": tally.emulated,
        "architecture": tally.architecture,
        "graphs": tally.graphs,
        "seconds": round(tally.seconds, 1),
        "graphs_per_second": round(tally.graphs / tally.seconds, 1) if tally.seconds else 0,
        "ops": {op: {it.value: n for it, n in counts.items()} for op, counts in tally.outcomes.items()},
        "not_generated": [*tally.not_generated],
    }
