"""`patchkit verify`."""

from __future__ import annotations

import re
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from patchkit.cli import output
from patchkit.cli.project import Project, open_project
from patchkit.core.errors import CannotRun, Place, Problem
from patchkit.tree.sync import Survey

if TYPE_CHECKING:
    from patchkit.verify.verification import Verification


def _shard(ctx: click.Context, _: click.Parameter, text: str) -> tuple[int, int]:
    found = re.fullmatch(r"(\d{1,9})/(\d{1,9})", text)
    if not found or not 1 <= int(found[1]) <= int(found[2]):
        raise click.BadParameter("it must be I/N with I from 1 to N, such as 2/4.")
    return int(found[1]), int(found[2])


@click.command()
@click.argument("patches", metavar="[PATCH]...", nargs=-1)
@click.option(
    "--backend", "backends", metavar="B", multiple=True, help="Default: those that the patches touch."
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
@click.option("--strict", is_flag=True, help="Fail on a patch that has no case.")
@click.option(
    "--shard", metavar="I/N", default="1/1", callback=_shard, help="Do the Ith of N shares of the work."
)
@click.option("--seed", metavar="N", type=click.IntRange(0), default=0, help="For the cases' random inputs.")
@click.option(
    "-j", "--jobs", metavar="N", type=click.IntRange(1), help="Compilers at a time. Default: one a core."
)
@output.json_option
def command(strict: bool, jobs: int | None, **wishes: Any) -> None:
    """Build stock and patched, run cases on both, and compare with the references.

    By default it runs the cases that the patches list, on each backend that they touch and this machine has.

    \b
    Example:
      patchkit verify openvino-gelu-modes
      patchkit verify --backend cpu --case softmax
      patchkit verify --each --hunks --strict
    """
    if missing := [name for name in ("numpy", "cffi") if not find_spec(name)]:
        raise CannotRun(f"verify needs {' and '.join(missing)}", hint="pip install 'ggml-patchkit[verify]'")
    from patchkit.cli import verify_findings, verify_json, verify_text

    verification = _prepare(wishes, jobs)
    report = verification.run()
    data, text = verify_json.document(report), verify_text.page(report)
    output.report(verify_findings.warnings(verification, strict), "warning")
    if error := verify_findings.error(verification, strict):
        output.fail(error, data, text)
    output.result({**data, "ok": True}, text)


def _prepare(wishes: dict[str, Any], jobs: int | None) -> Verification:
    from patchkit.verify.building.compiler import Workshop
    from patchkit.verify.building.tools import cores
    from patchkit.verify.catalog import Catalog
    from patchkit.verify.selection import Wishes
    from patchkit.verify.verification import Verification

    project = open_project()
    kernels = project.registry.kernels
    catalog = Catalog(Path(kernels).resolve() if kernels else None)
    shop = Workshop(jobs=jobs or cores(), progress=output.progress)
    verification = Verification(project.plan, catalog, Wishes(**wishes), shop)
    output.report([*catalog.problems, *_uncaptured(project)], "warning")
    return verification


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
