from __future__ import annotations

import re
import shlex
from collections.abc import Iterator
from pathlib import Path

import click

from patchkit.branches.stack import unsendable
from patchkit.cli import output
from patchkit.cli.options import from_option, json_option, open_project
from patchkit.cli.project import Project
from patchkit.core.errors import Finding, Place, Problem
from patchkit.core.model import UNASSIGNED
from patchkit.core.ties import ties
from patchkit.core.wording import count
from patchkit.registry.load import CONFIG
from patchkit.tree.originals import OwnUpstream
from patchkit.tree.sync import Survey


@click.command("check")
@click.option("--applied", is_flag=True, help="Also demand that the tree is up to date.")
@click.option("--strict", is_flag=True, help="Also fail on warnings, such as a parked patch.")
@from_option
@json_option
def command(applied: bool, strict: bool, from_folder: Path | None) -> None:
    """The CI gate: anchors fit, nothing conflicts, every hunk has a patch.

    If the tree is there, it must hold no edit that no hunk explains. Nothing is changed.

    \b
    Example:
      patchkit check --applied
    """
    project = open_project(from_folder)
    plan = project.plan
    patches = [patch for patch in plan.applied if patch.name != UNASSIGNED]
    assigned, total = (sum(len(patch.hunks) for patch in some) for some in (patches, plan.applied))
    problems = [*plan.problems, *project.unassigned_problems(), *_tree_problems(project, applied)]
    if not total:
        hint = "add some with `patchkit capture` or `patchkit import`"
        place = Place(str(project.registry.folder / CONFIG))
        problems.append(Problem("there are no hunks to check", place, hint, kind="empty"))
    warnings = [*_warnings(project)]
    if strict:
        problems, warnings = problems + warnings, []
    output.report(warnings, "warning")
    data = {"hunks": total, "assigned": assigned, "patches": len(patches), "parked": project.parked}
    data["warnings"] = [*map(output.problem_json, warnings)]
    summary = f"{assigned}/{total} hunks assigned to {len(patches)} patches"
    if problems:
        output.fail(Finding(problems), data, f"check failed: {count(len(problems), 'problem')}\n{summary}")
    output.result({**data, "ok": True, "problems": []}, summary)


def _warnings(project: Project) -> Iterator[Problem]:
    yield from map(project.parked_problem, project.parked)
    yield from unsendable(project.plan, (patch for patch in project.plan.applied if patch.gets_branch))
    yield from ties(project.plan)
    source, upstream = project.registry.source, project.upstream
    if source and source.kind == "git" and not re.fullmatch(r"[0-9a-f]{7,}", source.rev):
        message = f"{source.rev!r} is no commit id, so two machines may get different sources"
        hint = f"`patchkit bump --to {shlex.quote(source.spec(Path()))}` pins it"
        yield Problem(message, project.registry.source_place, hint, kind="pin")
    if isinstance(upstream, OwnUpstream) and upstream.checkout and upstream.checkout.failure:
        yield upstream.checkout.failure


def _tree_problems(project: Project, applied: bool) -> Iterator[Problem]:
    if not project.has_tree:
        if applied:
            yield Problem(
                f"there is no tree at {project.tree}", hint="run `patchkit apply`", kind="not-applied"
            )
        return
    if project.plan.problems:
        return  # what the tree should hold is unknown
    survey = Survey(project.tree, project.upstream, project.plan.changes())
    yield from survey.problems()
    for path in survey.strays:
        hint = (
            "`patchkit capture NAME` keeps it as a patch; or delete it, or list it in the tree's .gitignore"
        )
        yield Problem("added by hand", Place(str(project.tree / path)), hint, kind="hand-edit")
    if applied and (stale := survey.out_of_date):
        message = f"the tree is not up to date in {count(len(stale), 'file')}"
        place, detail = Place(str(project.tree / stale[0])), "\n".join(stale[:20])
        yield Problem(message, place, "run `patchkit apply`", detail, kind="not-applied")
