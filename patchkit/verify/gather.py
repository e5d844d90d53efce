"""The evidence that one verification gave."""

from __future__ import annotations

import math
from dataclasses import replace

from patchkit.core.model import UNASSIGNED, Patch
from patchkit.difftest.runs import CaseRun, CaseVerdict, Reach, verdict
from patchkit.verify.evidence.basis import EvidenceHasher, listed_by
from patchkit.verify.evidence.record import EvidenceRow, Record, by_case
from patchkit.verify.results import Basis, CaseResult, PatchVerdict
from patchkit.verify.verification import Verification


def gather(verification: Verification, hasher: EvidenceHasher) -> dict[str, Record]:
    """For each patch that was tried on a backend that it changes: other backends say nothing of it."""
    selection, report, patches = verification.selection, verification.report, verification.plan.patches
    tried = {
        patch.name
        for work in selection.work
        for patch in work.patches
        if selection.touches(patch, work.backend) and patch.name != UNASSIGNED
    }
    guarded = {name for it in (*report.results, *report.guards) if it.is_guard for name in it.patches}
    return {name: _record(patches[name], verification, hasher) for name in sorted(tried | guarded)}


def _record(patch: Patch, verification: Verification, hasher: EvidenceHasher) -> Record:
    selection, report, basis = verification.selection, verification.report, hasher.of(patch)
    backends = sorted(selection.touched(patch), key=lambda backend: backend.name)
    names = tuple(selection.affected_backends(patch))
    ran = by_case(
        _row(result, patch, basis, verification, hasher)
        for result in (*report.results, *report.guards)
        if patch.name in result.patches and (result.part or result.verdict is not CaseVerdict.NOT_RUN)
    )
    listed = [case for case in selection.listed_by(patch) if case.is_of_tree]
    rows = [
        row
        for backend in backends
        for case in {case.id: case for case in listed if backend.accepts(case)}.values()
        for row in ran.get((backend.name, case.id))
        or [EvidenceRow(backend.name, case.id, bench=case.options.bench)]
    ]
    rows += [row for group in ran.values() for row in group if row.guard]
    builds = [
        replace(it, basis=basis, patch="") for it in report.builds_of(patch.name) if it.backend in names
    ]
    return Record(listed_by(patch), names, tuple(builds), tuple(rows))


def _series(result: CaseResult, patch: Patch, found: PatchVerdict | None, hasher: EvidenceHasher) -> str:
    """A patch is needless only while no other needs it, and a command may read what another changes."""
    if result.is_guard or result.reach.get(patch.name) is Reach.WITH_OTHERS or found is PatchVerdict.NEEDLESS:
        return hasher.series
    return hasher.neighbours(patch) if result.case.is_command and not result.alone else ""


def _row(
    result: CaseResult, patch: Patch, basis: Basis, verification: Verification, hasher: EvidenceHasher
) -> EvidenceRow:
    stock, patched, target = result.stock, result.patched, verification.selection.backends[result.backend]
    timing = patched.timing or stock.timing
    return EvidenceRow(
        result.backend,
        result.case.id,
        result.part,
        *(stock.outcome, patched.outcome),
        *(_error(stock), _error(patched)),
        *(_quartiles(stock), _quartiles(patched)),
        bytes=timing.bytes if timing else 0,
        device=result.device,
        emulated=result.emulated,
        stock_faults=tuple(map(str, stock.faults)),
        patched_faults=tuple(map(str, patched.faults)),
        alone=result.alone,
        seed=result.seed,
        sanitized=verification.engine.runner.is_sanitized(target, result.case),
        bench=result.case.options.bench,
        basis=basis,
        file=hasher.file_of(result.case),
        text=hasher.text_of(hasher.file_of(result.case), result.case.id),
        reads=hasher.reads_of(result.case, stock.reads | patched.reads),
        settings=hasher.settings_of(result.backend),
        may_decline=result.verdict is not verdict(stock.outcome, patched.outcome),
        reach=result.reach.get(patch.name),
        stock_tree=result.stock_tree[:12],
        series=_series(result, patch, verification.report.patch_verdicts.get(patch.name), hasher),
        guard=result.is_guard,
    )


def _error(run: CaseRun) -> float | None:
    return float(f"{run.error:.1e}") if run.error is not None and math.isfinite(run.error) else None


def _quartiles(run: CaseRun) -> tuple[float, ...]:
    return tuple(float(f"{seconds:.3e}") for seconds in run.timing.quartiles) if run.timing else ()
