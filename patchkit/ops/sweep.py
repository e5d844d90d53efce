"""`patchkit sweep`. What needs NumPy is imported when it runs, as NumPy is optional."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from patchkit.core.errors import BadInput, CannotRun, Problem
from patchkit.core.messages import count
from patchkit.difftest.runs import Reach
from patchkit.ops.common.arguments import Names, StrPath, UsageError, names_in
from patchkit.ops.common.context import Context
from patchkit.ops.common.paths import from_cwd
from patchkit.ops.common.result import Result
from patchkit.ops.common.verifying import FOR_CASES, NothingRan, load_catalog, parse_shard, require
from patchkit.reports.json import faults

if TYPE_CHECKING:
    from patchkit.verify.sweep.findings import BackendTally, SweepFinding


@dataclass(frozen=True, kw_only=True)
class SweepResult(Result):
    findings: list[SweepFinding]
    backends: list[BackendTally]
    reach: Mapping[str, Reach]  # of each patch that was named

    @property
    def graphs(self) -> int:
        return sum(tally.graphs for tally in self.backends)

    def _json(self) -> dict[str, Any]:
        return {
            "graphs": self.graphs,
            "findings": [*map(_finding_json, self.findings)],
            "backends": [*map(_tally_json, self.backends)],
            "reach": {name: fact.value for name, fact in self.reach.items()},
        }


def sweep(
    context: Context,
    patches: Names = (),
    *,
    op: Names = (),
    backend: Names = (),
    device: str = "",
    budget: float | None = None,
    graphs: int | None = None,
    seed: int = 0,
    shard: str = "1/1",
    write: StrPath | None = None,
    allow_unreached: bool = False,
) -> SweepResult:
    """Look for graphs that a backend gets wrong, on stock and patched."""
    if seed < 0 or not all(limit is None or 0 < limit < math.inf for limit in (budget, graphs)):
        raise UsageError("--seed takes a number from 0 up, and --budget and --graphs one above 0.")
    share, folder = parse_shard(shard), Path(write) if write else None
    require("sweep", *FOR_CASES, "threadpoolctl")
    from patchkit.difftest.building.context import BuildContext
    from patchkit.verify.sweep.case_files import with_free_names, write_cases
    from patchkit.verify.sweep.sweeping import Sweep, SweepOptions

    if folder and folder.exists() and not folder.is_dir():
        raise BadInput(f"--write takes a folder, and {folder} is a file")
    options = SweepOptions(
        names_in(patches), names_in(op), names_in(backend), device, budget, seed, share, graphs
    )
    catalog, builds = load_catalog(context), BuildContext(progress=context.reporter.task)
    sweeping = Sweep(context.plan, context.registry, catalog, options, builds)
    if folder:
        folder.mkdir(parents=True, exist_ok=True)  # before the long part, in case it cannot be
    report = sweeping.run()
    context.reporter.warn(builds.warnings)
    findings = [*with_free_names(report.findings, {case.name for case in catalog.cases}, folder)]
    result = SweepResult(
        findings=write_cases(findings, folder) if folder else findings,
        backends=report.backends,
        reach=report.reach,
    )
    if not result.graphs:
        raise CannotRun("no graph ran, so nothing was checked")
    result = replace(result, problems=_problems(result.findings, options.patches))
    hint = "name the op that runs it with --op; --allow-unreached accepts this"
    unreached = [
        Problem(
            f"no graph reached the change of {name}",
            context.plan.patches[name].place,
            hint,
            kind="not-reached",
            patches=(name,),
        )
        for name, fact in report.reach.items()
        if fact is Reach.NONE
    ]
    if unreached and result.ok and not allow_unreached:
        raise NothingRan(replace(result, problems=unreached))
    context.reporter.warn(unreached)
    return result


def _problems(findings: list[SweepFinding], patches: Sequence[str]) -> list[Problem]:
    """Upstream's own faults do not count against the patches that were named."""
    regressed = [it for it in findings if it.verdict.is_bad and not it.is_upstreams]
    problems = [
        Problem(
            f"{it.op} {it.verdict.value.replace('flaky', 'is flaky')} on {it.backend_label}: {it.summary}",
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


def _finding_json(finding: SweepFinding) -> dict[str, Any]:
    trial = finding.trial
    return {
        "op": finding.op,
        "backend": finding.backend,
        "emulated": finding.emulated,
        "stock": trial.stock.outcome.value,
        "patched": trial.patched.outcome.value,
        "verdict": finding.verdict.value,
        "case": finding.case,
        "summary": finding.summary,
        "kind": trial.symptom.kind.name.lower().replace("_", " "),
        "group": finding.group,
        "graphs": finding.graphs,
        "source": trial.graph.source,
        "file": finding.file and from_cwd(str(finding.file)),
        "stock_detail": trial.stock.detail,
        "patched_detail": trial.patched.detail,
        "stock_faults": faults(trial.stock),
        "patched_faults": faults(trial.patched),
    }


def _tally_json(tally: BackendTally) -> dict[str, Any]:
    return {
        "backend": tally.backend,
        "emulated": tally.emulated,
        "graphs": tally.graphs,
        "seconds": round(tally.seconds, 1),
        "graphs_per_second": round(tally.graphs / tally.seconds, 1) if tally.seconds else 0,
        "ops": {op: {it.value: n for it, n in counts.items()} for op, counts in tally.outcomes.items()},
        "not_generated": [*tally.not_generated],
    }
