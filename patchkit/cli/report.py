"""`patchkit report`."""

from __future__ import annotations

import difflib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from patchkit.cli import output, report_markdown
from patchkit.cli.options import PATCH, json_option, open_project
from patchkit.cli.report_markers import MarkedFile
from patchkit.cli.verify_words import command_line
from patchkit.core.errors import BadInput, Finding, Place, Problem
from patchkit.core.files import File
from patchkit.core.model import UNASSIGNED, Patch
from patchkit.core.wording import count
from patchkit.registry.load import Registry
from patchkit.tree.disk import write_file
from patchkit.verify.evidence import files
from patchkit.verify.evidence.basis import EvidenceHasher, listed_by
from patchkit.verify.evidence.record import EvidenceRow, Record
from patchkit.verify.evidence.summary import EvidenceSummary, summarize

_NEW_FILE = click.Path(dir_okay=False, path_type=Path)
_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


@click.command("report")
@click.argument("name", metavar="[PATCH]", required=False, type=PATCH)
@click.option("--write", type=_NEW_FILE, help="Keep the table in this Markdown file, between markers.")
@click.option("--check", type=_FILE, help="Fail if the table in this file is out of date.")
@click.option(
    "--merge",
    type=_FILE,
    multiple=True,
    help="First record the evidence in this output of `verify --json`, from a shard or another machine.",
)
@json_option
def command(name: str | None, write: Path | None, check: Path | None, merge: Sequence[Path]) -> None:
    """Print the table of pull requests, or one patch's evidence, as Markdown.

    It shows what `verify` recorded, and builds, runs and downloads nothing.

    \b
    Example:
      patchkit report openvino-gelu-modes
      patchkit report --write docs/UPSTREAMING.md
      patchkit report --merge shard-1.json --merge shard-2.json
    """
    if name and (write or check):
        raise click.UsageError("--write and --check keep the table of all patches; leave out PATCH.")
    if check and (write or merge):
        raise click.UsageError("--check changes nothing, so it does not go with --write or --merge.")
    project = open_project()
    registry = project.registry
    hasher = EvidenceHasher(registry, lambda: project.upstream)
    patches = (
        [registry.patch(name)] if name else [p for p in registry.patches.values() if p.name != UNASSIGNED]
    )
    target = write or check
    marked = MarkedFile(target, registry.name) if target else None
    _merge(merge, registry, hasher)
    entries = [
        (patch, summarize(patch, files.read(registry.folder, patch.name), hasher)) for patch in patches
    ]
    data = {"ok": True, "patches": [_json(registry, *entry) for entry in entries]}
    text = (
        report_markdown.evidence(registry, *entries[0]) if name else report_markdown.table(registry, entries)
    )
    if marked and marked.lines == text.split("\n"):
        text = f"The table of {registry.name} in {target} is up to date"
    elif marked and check:
        output.fail(_out_of_date(marked, text), data)
    elif marked:
        write_file(marked.path.resolve(), File(marked.with_table(text)))
        text = f"Wrote the table of {registry.name} into {target}"
    output.result(data, text)


def _out_of_date(marked: MarkedFile, text: str) -> Finding:
    hint = f"run `{command_line('report', '--write', str(marked.path))}`"
    if marked.lines is None:
        return Finding([Problem(f"there is no line {marked.start}", marked.place, hint, kind="report")])
    difference = [*difflib.unified_diff(marked.lines, text.splitlines(), lineterm="", n=0)][2:]
    detail = "\n".join(line for line in difference if not line.startswith("@@"))
    return Finding([Problem("the table is out of date", marked.place, hint, detail, "report")])


def _merge(paths: Sequence[Path], registry: Registry, hasher: EvidenceHasher) -> None:
    """All are read before any is recorded."""
    batches = [_read_results(path, registry, hasher) for path in paths]
    written = {file for records in batches for file in files.add(registry.folder, records)}
    if paths:
        output.note(f"Merged {count(len(paths), 'file')}: new evidence for {count(len(written), 'patch')}")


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


def _json(registry: Registry, patch: Patch, summary: EvidenceSummary) -> dict[str, Any]:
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
