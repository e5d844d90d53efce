"""The evidence that one verification gave."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from patchkit.core.model import UNASSIGNED, Patch
from patchkit.verify.evidence.basis import Bases, listed_by
from patchkit.verify.evidence.record import Basis, Compilation, Record, Row, by_case
from patchkit.verify.results import Result, Run, Verdict

if TYPE_CHECKING:
    from patchkit.verify.verification import Verification


def gather(verification: Verification, bases: Bases) -> dict[str, Record]:
    """For each patch that was tried on a backend that it changes: other backends say nothing of it."""
    selection = verification.selection
    tried = {
        patch.name: patch
        for assignment in selection.assignments
        for patch in assignment.patches
        if assignment.backend in selection.touched(patch) and patch.name != UNASSIGNED
    }
    return {name: _record(tried[name], verification, bases) for name in sorted(tried)}


def _record(patch: Patch, verification: Verification, bases: Bases) -> Record:
    selection, report, basis = verification.selection, verification.report, bases.of(patch)
    backends = sorted(selection.touched(patch), key=lambda backend: backend.name)
    names = tuple(selection.reach(patch))
    ran = by_case(
        _row(
            result,
            basis,
            bases,
            verification.runner.is_sanitized(selection.backends[result.backend], result.case),
        )
        for result in report.results
        if patch.name in result.patches and (result.part or result.verdict is not Verdict.NOT_RUN)
    )
    cases = {case.id: case for case in selection.listed_by(patch) if not case.options.is_plain}
    rows = [
        row
        for backend in backends
        for case in filter(backend.takes, cases.values())
        for row in ran.get((backend.name, case.id)) or [Row(backend.name, case.id, bench=case.options.bench)]
    ]
    builds = [
        Compilation(build.backend, basis, build.built, build.alone, build.not_compiled, build.partial)
        for build in report.builds
        if build.patch == patch.name and build.backend in names
    ]
    return Record(listed_by(patch), names, tuple(builds), tuple(rows))


def _row(result: Result, basis: Basis, bases: Bases, sanitized: bool) -> Row:
    stock, patched = result.stock, result.patched
    timing = patched.timing or stock.timing
    return Row(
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
        sanitized=sanitized,
        bench=result.case.options.bench,
        basis=basis,
        file=bases.file_of(result.case),
        text=bases.text_of(bases.file_of(result.case)),
        reads=bases.reads_of(result.case, stock.reads | patched.reads),
    )


def _error(run: Run) -> float | None:
    return float(f"{run.error:.1e}") if run.error is not None and math.isfinite(run.error) else None


def _quartiles(run: Run) -> tuple[float, ...]:
    return tuple(float(f"{seconds:.3e}") for seconds in run.timing.quartiles) if run.timing else ()
