"""`patchkit report`."""

from __future__ import annotations

import difflib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from patchkit.core.errors import BadInput, Place, Problem
from patchkit.core.files import File
from patchkit.core.messages import count
from patchkit.core.model import UNASSIGNED, Patch
from patchkit.ops.common.arguments import Paths, StrPath, UsageError, paths_in
from patchkit.ops.common.context import Context
from patchkit.ops.common.result import Result
from patchkit.registry.load import Registry
from patchkit.reports import markdown
from patchkit.reports.marked_file import MarkedFile
from patchkit.tree.disk import write_file
from patchkit.verify.evidence import files
from patchkit.verify.evidence.basis import EvidenceHasher, listed_by
from patchkit.verify.evidence.record import EvidenceRow, Record
from patchkit.verify.evidence.summary import EvidenceSummary, summarize


@dataclass(frozen=True, kw_only=True)
class ReportResult(Result):
    registry: Registry
    patches: Sequence[tuple[Patch, EvidenceSummary]]
    markdown: str
    file: Path | None  # that of `write` or `check`
    written: bool = False

    def _json(self) -> dict[str, Any]:
        return {"patches": [_patch_json(self.registry, *entry) for entry in self.patches]}


def report(
    context: Context,
    patch: str | None = None,
    *,
    write: StrPath | None = None,
    check: StrPath | None = None,
    merge: Paths = (),
) -> ReportResult:
    """The table of pull requests, or one patch's evidence, from what `verify` recorded."""
    to_merge = [*map(Path, paths_in(merge))]
    if patch and (write or check):
        raise UsageError("--write and --check keep the table of all patches; leave out PATCH.")
    if check and (write or to_merge):
        raise UsageError("--check changes nothing, so it does not go with --write or --merge.")
    for path in [Path(check)] if check else to_merge:
        if not path.is_file():
            raise UsageError(f"File {str(path)!r} does not exist.")
    registry = context.registry
    hasher = EvidenceHasher(registry, lambda: context.upstream)
    patches = (
        [registry.patch(patch)]
        if patch
        else [it for it in registry.patches.values() if it.name != UNASSIGNED]
    )
    target = write or check
    marked = MarkedFile(Path(target), registry.name) if target else None
    _merge(context, to_merge, hasher)
    entries = [(it, summarize(it, files.read(registry.folder, it.name), hasher)) for it in patches]
    text = markdown.evidence(registry, *entries[0]) if patch else markdown.table(registry, entries)
    result = ReportResult(
        registry=registry, patches=entries, markdown=text, file=marked.path if marked else None
    )
    if not marked or marked.lines == text.split("\n"):
        return result
    if check:
        return replace(result, problems=[_out_of_date(context, marked, text)])
    write_file(marked.path.resolve(), File(marked.with_table(text)))
    return replace(result, written=True)


def _out_of_date(context: Context, marked: MarkedFile, text: str) -> Problem:
    hint = f"run `{context.command_line('report', '--write', str(marked.path))}`"
    if marked.lines is None:
        return Problem(f"there is no line {marked.start}", marked.place, hint, kind="report")
    difference = [*difflib.unified_diff(marked.lines, text.splitlines(), lineterm="", n=0)][2:]
    detail = "\n".join(line for line in difference if not line.startswith("@@"))
    return Problem("the table is out of date", marked.place, hint, detail, "report")


def _merge(context: Context, paths: Sequence[Path], hasher: EvidenceHasher) -> None:
    """All are read before any is recorded."""
    registry = context.registry
    batches = [_read_results(path, registry, hasher) for path in paths]
    written = {file for records in batches for file in files.add(registry.folder, records)}
    if paths:
        context.reporter.note(
            f"Merged {count(len(paths), 'file')}: new evidence for {count(len(written), 'patch')}"
        )


def _read_results(path: Path, registry: Registry, hasher: EvidenceHasher) -> dict[str, Record]:
    hint = "make it with `patchkit verify --json > FILE`, on this commit of the registry"
    data = files.read_json(path, hint)
    if not isinstance(data, dict) or not isinstance(data.get("evidence"), dict):
        raise BadInput("there is no evidence in this file", Place(str(path)), hint)
    records = {name: files.from_json(value, path, hint) for name, value in data["evidence"].items()}
    for name, record in records.items():
        patch = registry.patches.get(name)
        if not patch:
            raise BadInput(f"it has evidence for {name}, which is no patch here", Place(str(path)), hint)
        if record.bases - {hasher.of(patch)} or record.listed != listed_by(patch):
            raise BadInput(
                f"its evidence is for another version of {name} or its pin", Place(str(path)), hint
            )
    return records


def _patch_json(registry: Registry, patch: Patch, summary: EvidenceSummary) -> dict[str, Any]:
    return {
        "patch": patch.name,
        "branch": registry.branch_prefix + patch.name if patch.gets_branch else None,
        "subject": patch.subject,
        "hunks": len(patch.hunks),
        "requires": list(patch.requires),
        "status": patch.status.value,
        "parked": bool(patch.parked),
        "pr": patch.pr or None,
        "standing": summary.verdict.value,
        "stale": summary.stale or None,
        "was": summary.was and summary.was.value,
        "compiled": sorted({build.backend for build in summary.builds if build.built and not build.partial}),
        "not_compiled": summary.not_compiled,
        "results": [
            *(_result(row, is_stale=False) for row in summary.rows),
            *(_result(row, is_stale=True) for row in summary.stale_rows),
        ],
    }


def _result(row: EvidenceRow, is_stale: bool) -> dict[str, Any]:
    result = row.result
    return {
        "case": result.title,
        "backend": row.backend,
        "stock": row.stock.value,
        "patched": row.patched.value,
        "verdict": result.verdict.value,
        "stock_error": row.stock_error,
        "patched_error": row.patched_error,
        "speedup": result.speedup,
        "device": row.device,
        "emulated": row.emulated,
        "alone": row.alone,
        "stale": is_stale,
    }
