"""`patchkit verify`."""

from __future__ import annotations

import os
import re
import sys
from contextlib import redirect_stdout
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from patchkit.cli import output
from patchkit.cli.options import PATCH, json_option, open_project
from patchkit.cli.project import Project
from patchkit.core.errors import BadInput, CannotRun, PatchkitError, Place, Problem
from patchkit.core.wording import count
from patchkit.tree.sync import Survey

if TYPE_CHECKING:
    from patchkit.verify.results import VerifyReport
    from patchkit.verify.verification import Verification

_FILE = click.Path(dir_okay=False, writable=True, path_type=Path)
_UNRECORDED = "no evidence was recorded"


def _shard(ctx: click.Context, _: click.Parameter, text: str) -> tuple[int, int]:
    found = re.fullmatch(r"(\d{1,9})/(\d{1,9})", text)
    if not found or not 1 <= int(found[1]) <= int(found[2]):
        raise click.BadParameter("it must be I/N with I from 1 to N, such as 2/4.")
    return int(found[1]), int(found[2])


@click.command()
@click.argument("patches", metavar="[PATCH]...", nargs=-1, type=PATCH)
@click.option(
    "--backend", "backends", metavar="B", multiple=True, help="Default: those that the patches touch."
)
@click.option(
    "--device",
    metavar="D",
    default="",
    help="For cuda: gpu, emulated, or emulated:sm_75. Default: a GPU, or without --backend the emulator.",
)
@click.option(
    "--case", "cases", metavar="NAME", multiple=True, help="Run only this case, or NAME[key=value]."
)
@click.option("--each", is_flag=True, help="Build every patch alone, with only what it requires.")
@click.option(
    "--hunks", is_flag=True, help="Leave out one hunk at a time, to find those that no case defends."
)
@click.option("--bench", is_flag=True, help="Time stock and patched too.")
@click.option("--sanitize", is_flag=True, help="Run every case under the backend's sanitizer.")
@click.option("--build-only", is_flag=True, help="Compile and link the patched tree. Needs no device.")
@click.option("--full", is_flag=True, help="Build all of a backend, where a slice of it would do.")
@click.option(
    "--strict", is_flag=True, help="Fail on a patch that has no case, or a source that was not compiled."
)
@click.option(
    "--shard", metavar="I/N", default="1/1", callback=_shard, help="Do the Ith of N shares of the work."
)
@click.option("--seed", metavar="N", type=click.IntRange(0), default=0, help="For the cases' random inputs.")
@click.option(
    "-j", "--jobs", metavar="N", type=click.IntRange(1), help="Compilers at a time. Default: one a core."
)
@click.option(
    "--gpu-jobs",
    metavar="N",
    type=click.IntRange(1, 64),
    help="Processes on the GPU at a time. Default: up to 8 for cuda, 1 for cupy.",
)
@click.option(
    "--record/--no-record",
    default=None,
    help="Record this run's figures even where the verdicts are known, or nothing. Default: what is new.",
)
@click.option("--junit", type=_FILE, help="Write the results as JUnit XML too.")
@click.option("--html", type=_FILE, help="Write the results as one HTML page too.")
@json_option
def command(
    strict: bool, jobs: int | None, record: bool | None, junit: Path | None, html: Path | None, **options: Any
) -> None:
    """Build stock and patched, run cases on both, and compare with the references.

    By default it runs the cases that the patches list, on each backend that they touch and this machine has.

    \b
    Example:
      patchkit verify openvino-gelu-modes
      patchkit verify --backend cpu --case softmax
      patchkit verify --backend cuda --device emulated
      patchkit verify --each --hunks --strict
    """
    if not hasattr(os, "fork"):
        raise CannotRun("verify needs a POSIX system, such as Linux", hint="on Windows, run it in WSL")
    if missing := [name for name in ("numpy", "cffi") if not find_spec(name)]:
        raise CannotRun(f"verify needs {' and '.join(missing)}", hint="pip install 'ggml-patchkit[verify]'")
    from patchkit.cli import verify_findings, verify_json, verify_text
    from patchkit.verify.results import VerifyReport

    for path in filter(None, (junit, html)):
        path.parent.mkdir(parents=True, exist_ok=True)  # before the long part, in case it cannot be
        path.write_bytes(b"")  # an earlier run's file must not pass for this one's
    project = open_project()
    try:
        verification = _prepare(project, options, jobs)
        report = verification.run()
    except PatchkitError as stop:
        _write_pages(project.registry.name, VerifyReport(), stop.problems, junit, html)
        raise
    data = {**verify_json.document(report), "evidence": _evidence(project, verification, record)}
    output.report(verify_findings.warnings(verification, strict), "warning")
    error = verify_findings.error(verification, strict)
    _write_pages(project.registry.name, report, error.problems if error else [], junit, html)
    if error:
        output.fail(error, data, verify_text.page(report))
    output.result({**data, "ok": True}, verify_text.page(report))


def _prepare(project: Project, options: dict[str, Any], jobs: int | None) -> Verification:
    from patchkit.verify.building.compiler import BuildContext
    from patchkit.verify.building.tools import cores
    from patchkit.verify.cases.catalog import Catalog
    from patchkit.verify.choosing.options import VerifyOptions
    from patchkit.verify.verification import Verification

    kernels = project.registry.kernels
    with redirect_stdout(sys.stderr):  # a case file may print
        catalog = Catalog(Path(kernels).resolve() if kernels else None)
    context = BuildContext(jobs=jobs or cores(), progress=output.progress)
    verification = Verification(project.plan, catalog, VerifyOptions(**options), context)
    output.report([*catalog.problems, *_uncaptured(project), *verification.selection.warnings], "warning")
    return verification


def _evidence(project: Project, verification: Verification, record: bool | None) -> dict[str, Any]:
    """Record it, and give it as JSON for `report --merge`. A failure to record does not cost the results."""
    from patchkit.verify.evidence import files
    from patchkit.verify.evidence.basis import EvidenceHasher
    from patchkit.verify.evidence.gather import gather

    folder = project.registry.folder
    records = gather(verification, EvidenceHasher(project.registry, lambda: project.upstream))
    try:
        if record is not False and (written := files.add(folder, records, refresh=bool(record))):
            output.note(
                f"Recorded new evidence for {count(len(written), 'patch')} in {folder / files.FOLDER}"
            )
    except BadInput as error:
        output.report(
            [replace(item, message=f"{_UNRECORDED}: {item.message}") for item in error.problems], "warning"
        )
    except OSError as error:
        place = Place(str(folder / files.FOLDER))
        output.report(
            [Problem(f"{_UNRECORDED}: {error.strerror}", place, "--no-record does not try")], "warning"
        )
    return {name: files.to_json(item) for name, item in records.items()}


def _write_pages(
    name: str, report: VerifyReport, problems: list[Problem], junit: Path | None, html: Path | None
) -> None:
    if junit:
        from patchkit.cli import verify_junit

        junit.write_text(verify_junit.document(report, problems), encoding="utf-8")
    if html:
        from patchkit.cli import verify_html

        html.write_text(verify_html.page(name, report, problems), encoding="utf-8", errors="backslashreplace")


def _uncaptured(project: Project) -> list[Problem]:
    """Builds come from the registry, so an edit that is only in the tree is not in them."""
    if not project.has_tree:
        return []
    survey = Survey(project.tree, project.upstream, project.plan.changes())
    hint = "`patchkit capture PATCH` puts it in a patch"
    return [
        Problem(
            "this hand edit is in no patch, so it is not verified", Place(str(project.tree / step.path)), hint
        )
        for step in survey.hand_edits
    ]
