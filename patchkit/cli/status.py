from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from patchkit.cli import output
from patchkit.cli.options import PATCH, from_option, json_option, open_project
from patchkit.cli.project import Project
from patchkit.core.model import Patch, tree_fingerprint
from patchkit.core.selection import kind_of, name_of
from patchkit.core.wording import count
from patchkit.tree.sync import Survey


@click.command("status")
@click.argument("names", metavar="[PATCH]...", type=PATCH, nargs=-1)
@from_option
@json_option
def command(names: tuple[str, ...], from_folder: Path | None) -> None:
    """Show each patch's state; with PATCH, its hunks and the keys that name them.

    \b
    Example:
      patchkit status
      patchkit status cuda-ssm-conv-width
    """
    project = open_project(from_folder)
    patches = [*map(project.registry.patch, names or project.registry.patches)]
    plan = project.plan
    survey = Survey(project.tree, project.upstream, plan.changes()) if project.has_tree else None
    removed = sorted(survey.state.patches.keys() - plan.patches.keys()) if survey else []
    for name in removed:
        output.note(f"note: {name} is gone from the registry; `patchkit apply` takes it out of the tree")
    states = _states(project, survey)
    edited = [*(step.path for step in survey.hand_edits), *survey.strays] if survey else []
    rows = [
        _row(patch, states[patch.name], with_hunks=bool(names) or output.as_json.get()) for patch in patches
    ]
    output.report(plan.problems, "warning")
    problems = [*map(output.problem_json, plan.problems)]
    data = {"ok": True, "patches": rows, "hand_edits": edited, "removed": removed, "problems": problems}
    output.result(data, lambda: "\n\n".join(map(_hunks_text, rows)) if names else _overview(rows, edited))


def _states(project: Project, survey: Survey | None) -> dict[str, str]:
    plan = project.plan
    broken = {name for problem in plan.problems for name in problem.patches}
    edited = {step.path for step in survey.hand_edits} if survey else set()
    stale = set(survey.out_of_date) if survey else set()
    recorded = survey.state.patches if survey else {}

    def state(patch: Patch) -> str:
        if not patch.is_applied:
            return "parked" if patch.parked else "merged"
        if patch.name in broken:
            return "broken"
        paths = plan.paths_of(patch.name)
        as_recorded = recorded.get(patch.name) == tree_fingerprint(patch)
        if survey and paths.isdisjoint(stale | edited):
            return "applied"
        if as_recorded and (not survey or paths.isdisjoint(survey.reset)):
            return "edited" if paths & edited else "applied"
        return "out of date" if patch.name in recorded and not as_recorded else "not applied"

    return {name: state(patch) for name, patch in plan.patches.items()}


def _row(patch: Patch, state: str, with_hunks: bool) -> dict[str, Any]:
    hunks = [
        {"file": hunk.file, "kind": kind_of(hunk), "line": hunk.place and hunk.place.line}
        | ({"key": name_of(patch, hunk)} if with_hunks else {})
        for hunk in patch.hunks
    ]
    about = {"name": patch.name, "subject": patch.subject, "status": patch.status.value, "state": state}
    return about | {"requires": list(patch.requires), "after": list(patch.after), "hunks": hunks}


def _overview(rows: list[dict[str, Any]], edited: list[str]) -> str:
    cells = [(r["name"], r["status"], r["state"], len(r["hunks"]), ", ".join(r["requires"])) for r in rows]
    table = (
        output.table(cells, ("patch", "status", "tree", "hunks", "requires")) if rows else "no patches yet"
    )
    if edited:
        table += f"\n\n{count(len(edited), 'file')} changed by hand; `patchkit capture NAME` keeps the edits:"
    return "\n".join([table, *(f"  {path}" for path in edited)])


def _hunks_text(row: dict[str, Any]) -> str:
    requires = f", requires {', '.join(row['requires'])}" if row["requires"] else ""
    after = f", after {', '.join(row['after'])}" if row["after"] else ""
    title = f"{row['name']} ({row['status']}, {row['state']}{requires}{after}): {row['subject']}"
    return "\n".join([title, *(f"  {hunk['key']}" for hunk in row["hunks"])])
