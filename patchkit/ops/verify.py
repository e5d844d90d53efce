"""`patchkit verify`. What needs NumPy is imported when it runs, as NumPy is optional."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from patchkit.core.errors import BadInput, CannotRun, PatchkitError, Place, Problem
from patchkit.core.messages import count
from patchkit.difftest.processes import start_server
from patchkit.ops.common.arguments import Names, StrPath, UsageError, full_names, names_in
from patchkit.ops.common.context import Context
from patchkit.ops.common.result import Result
from patchkit.ops.common.verifying import NothingRan, parse_shard, prepare, require_tools, uncaptured
from patchkit.registry.load import EVIDENCE
from patchkit.reports import json as report_json
from patchkit.reports import lcov as report_lcov
from patchkit.verify.evidence import files
from patchkit.verify.evidence.basis import EvidenceHasher
from patchkit.verify.evidence.record import Record
from patchkit.verify.options import VerifyOptions
from patchkit.verify.results import VerifyReport

if TYPE_CHECKING:
    from patchkit.verify.verification import Verification

_UNRECORDED = "no evidence was recorded"


@dataclass(frozen=True, kw_only=True)
class VerifyResult(Result):
    report: VerifyReport
    evidence: Mapping[str, Record]  # by patch; `report --merge` reads it back from the JSON

    def _json(self) -> dict[str, Any]:
        evidence = {name: files.to_json(record) for name, record in self.evidence.items()}
        return {**report_json.document(self.report), "evidence": evidence}


def verify(
    context: Context,
    patches: Names = (),
    *,
    backend: Names = (),
    device: str = "",
    case: Names = (),
    each: bool = False,
    hunks: bool = False,
    coverage: bool = False,
    bench: bool = False,
    sanitize: bool = False,
    build_only: bool = False,
    full: bool = False,
    strict: bool = False,
    allow_unreached: bool = False,
    shard: str = "1/1",
    seed: int = 0,
    jobs: int | None = None,
    gpu_jobs: int | None = None,
    record: bool | None = None,
    junit: StrPath | None = None,
    html: StrPath | None = None,
    lcov: StrPath | None = None,
) -> VerifyResult:
    """Build stock and patched, run cases on both, and compare with the references."""
    if seed < 0 or any(number is not None and number < 1 for number in (jobs, gpu_jobs)):
        raise UsageError("--seed takes a number from 0 up, and --jobs and --gpu-jobs one from 1 up.")
    if build_only and (coverage or lcov):
        raise UsageError("--coverage and --lcov run the cases, so they do not go with --build-only.")
    options = VerifyOptions(
        patches=names_in(patches),
        backends=names_in(backend),
        cases=names_in(case),
        each=each,
        hunks=hunks,
        coverage=coverage or bool(lcov),
        bench=bench,
        sanitize=sanitize,
        build_only=build_only,
        full=full,
        seed=seed,
        shard=parse_shard(shard),
        gpu_jobs=gpu_jobs,
        device=device,
    )
    require_tools(context, options)
    if not build_only:
        start_server()
    from patchkit.ops.common import verify_findings

    for path in (Path(it) for it in (junit, html, lcov) if it):
        path.parent.mkdir(parents=True, exist_ok=True)  # before the long part, in case it cannot be
        path.write_bytes(b"")  # an earlier run's file must not pass for this one's
    name = context.registry.name
    try:
        options = replace(options, patches=full_names(context.registry, patches))
        verification = prepare(context, context.plan, options, jobs)
        selection = verification.selection
        context.reporter.warn([*selection.catalog.problems, *uncaptured(context), *selection.warnings])
        report = verification.run()
    except PatchkitError as stop:
        _write_pages(name, VerifyReport(), stop.problems, junit, html)
        raise
    evidence = _evidence(context, verification, record)
    context.reporter.warn(verify_findings.warnings(context, verification, strict))
    error = verify_findings.error(context, verification, strict)
    if left_out := [*verify_findings.left_out(verification)]:
        if error or allow_unreached:
            context.reporter.warn(left_out)
        else:
            error = CannotRun(left_out)
    result = VerifyResult(report=report, evidence=evidence, problems=error.problems if error else [])
    _write_pages(name, report, result.problems, junit, html)
    if lcov:
        Path(lcov).write_text(report_lcov.document(report), encoding="utf-8", errors="surrogateescape")
    if isinstance(error, CannotRun):
        raise NothingRan(result)
    return result


def _evidence(context: Context, verification: Verification, record: bool | None) -> dict[str, Record]:
    """Gather and record it. A failure to record does not cost the results."""
    from patchkit.verify.gather import gather

    folder, reporter = context.registry.folder, context.reporter
    records = gather(verification, EvidenceHasher(context.registry, lambda: context.upstream))
    try:
        if record is not False and (written := files.add(folder, records, refresh=bool(record))):
            reporter.note(f"Recorded new evidence for {count(len(written), 'patch')} in {folder / EVIDENCE}")
    except BadInput as error:
        reporter.warn(replace(item, message=f"{_UNRECORDED}: {item.message}") for item in error.problems)
    except OSError as error:
        place = Place(str(folder / EVIDENCE))
        reporter.warn([Problem(f"{_UNRECORDED}: {error.strerror}", place, "--no-record does not try")])
    return records


def _write_pages(
    name: str, report: VerifyReport, problems: list[Problem], junit: StrPath | None, html: StrPath | None
) -> None:
    if junit:
        from patchkit.reports.junit import document

        Path(junit).write_text(document(report, problems), encoding="utf-8")
    if html:
        from patchkit.reports.html import page

        Path(html).write_text(page(name, report, problems), encoding="utf-8", errors="backslashreplace")
