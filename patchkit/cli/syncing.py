"""What `vendor`, `apply` and `revert` share: bring a folder to a plan, and say what that took."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from patchkit.cli import output
from patchkit.cli.project import Project
from patchkit.core.errors import Finding
from patchkit.core.model import Patch, tree_fingerprint
from patchkit.core.plan import Plan
from patchkit.core.wording import count
from patchkit.tree.sync import KEEP_IT, Survey

_LISTED = 20


def fingerprints(patches: Iterable[Patch]) -> dict[str, str]:
    """A patch with no hunks is left out, as `save` deletes it."""
    return {patch.name: tree_fingerprint(patch) for patch in patches if patch.hunks}


def sync(project: Project, folder: Path, patched: bool, force: bool, dry_run: bool) -> Survey:
    with project.writing(folder):
        plan = project.plan.check() if patched else Plan(project.upstream, [])
        survey = Survey(folder, project.upstream, plan.changes())
        if survey.hand_edits and not force:
            elsewhere = f"make the change in a patch, then delete {output.near(folder)}"
            if survey.state.in_place:
                elsewhere = "choose another folder"
            raise Finding(survey.problems(KEEP_IT if folder == project.registry.tree else elsewhere))
        if not dry_run:
            has_no_source = project.registry.source is None and folder == project.registry.tree
            survey.write(fingerprints(plan.applied), revertible=has_no_source)
    return survey


def show(survey: Survey, summary: str, dry_run: bool, data: dict[str, Any] | None = None) -> str:
    """Print the steps and the summary, and return that. Upstream's own files are counted, not listed."""
    steps = survey.steps
    listed = [step for step in steps if step.path in survey.changes or step.has or len(steps) <= _LISTED]
    rows = [f"{step.action}  {step.path}" for step in listed]
    if len(listed) < len(steps):
        rows.append(f"create  {count(len(steps) - len(listed), 'file')} as upstream has them")
    outcome = (
        f"{count(len(steps), 'file')} {'to change' if dry_run else 'changed'}" if steps else "up to date"
    )
    text = "\n".join([*rows, f"{output.near(survey.root)}: {summary}, {outcome}"])
    files = [{"path": step.path, "action": step.action} for step in steps]
    return output.result(
        {"ok": True, "tree": str(survey.root), **(data or {}), "dry_run": dry_run, "files": files}, text
    )
