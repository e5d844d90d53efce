from __future__ import annotations

import subprocess
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from patchkit.branches import own_repository, split
from patchkit.branches.clone import NOBODY, Clone
from patchkit.branches.layout import Layout, Target
from patchkit.branches.stack import unsendable
from patchkit.cli import output
from patchkit.cli.options import FOLDER, PATCH, dry_run_option, from_option, json_option, open_project
from patchkit.cli.project import Project
from patchkit.core.errors import BadInput, Finding, Problem
from patchkit.core.model import UNASSIGNED, Patch
from patchkit.core.plan import Plan
from patchkit.tree.disk import locked
from patchkit.tree.git import outside_any_repository

if TYPE_CHECKING:
    from patchkit.core.carry.outcome import PatchResult


@click.command("split")
@click.argument("folder", metavar="[CLONE]", type=FOLDER, required=False)
@click.option("--onto", metavar="REF", help="The commit that the branches start from. Default: HEAD.")
@click.option(
    "--only", metavar="PATCH", type=PATCH, multiple=True, help="Only this patch, and what it requires."
)
@click.option("--run", metavar="CMD", help="Run a shell command in a scratch checkout of each branch.")
@click.option("--force", is_flag=True, help="Overwrite commits that split did not write.")
@from_option
@dry_run_option
@json_option
def command(
    folder: Path | None,
    onto: str | None,
    only: tuple[str, ...],
    run: str | None,
    force: bool,
    from_folder: Path | None,
    dry_run: bool,
) -> None:
    """Make one git branch for each pull request.

    CLONE's checkout, index and HEAD stay as they are, and nothing is pushed.
    Without CLONE, the branches go into a repository made from upstream.

    \b
    Example:
      patchkit split ~/whisper.cpp --onto origin/master
      patchkit split --run 'cmake -B build && cmake --build build'
    """
    if run is not None and not run.strip():
        raise BadInput("the command for --run is empty")
    project = open_project(from_folder)
    registry, layout = project.registry, Layout(project.registry.path_map)
    marker, (wanted, refused) = registry.marker.encode(), _pull_requests(project, only)
    clone = Clone(folder) if folder else None
    place = clone.git_folder if clone else own_repository.own_repository(registry.folder)
    with locked(place):
        clone = clone or own_repository.bring_up_to_date(place, project.upstream, layout, registry.name)
        if onto is None:
            _require_neutral_head(clone, project)
        target = Target(clone.commit("HEAD" if onto is None else onto), layout, project.upstream)
        plan, results = split.carried_to(target, project.plan, wanted, marker)
        _report_carrying(results, onto or "HEAD")
        names = {p.name: registry.branch_prefix + p.name for p in plan.applied if p.gets_branch}
        branches = split.make_commits(clone, target, plan.check(), names, marker, keep=not dry_run)
        if problems := [*split.refusals(clone, branches, force)]:
            raise Finding(problems)
        if not dry_run:
            clone.move({branch.name: branch.new for branch in branches})
    if folder and clone.author[0] == NOBODY:
        output.note("note: git has no user.name and user.email here, so the commits name patchkit")
    statuses = dict(_run_on_each(clone, branches, run)) if run and not dry_run else {}
    _show(project, plan, clone, target, branches, statuses, refused, dry_run)


def _pull_requests(project: Project, only: Sequence[str]) -> tuple[list[str], list[Problem]]:
    """The patches that get a branch, and why others that should get one cannot."""
    plan = project.plan
    for patch in map(project.registry.patch, only):
        if not patch.gets_branch:
            raise BadInput(f"{patch.name} gets no branch: it is {_why_no_branch(patch)}", patch.place)
    asked = [patch for patch in plan.applied if patch.gets_branch and (patch.name in only or not only)]
    problems, refused = [*plan.problems, *project.unassigned_problems()], [*unsendable(plan, asked)]
    left_out = {problem.patches[0] for problem in refused}
    wanted = [patch.name for patch in asked if patch.name not in left_out]
    if not asked and not problems:
        problems.append(Problem("no patch is on its way upstream, so there is no branch", kind="empty"))
    if problems or not wanted:
        raise Finding(problems + refused)
    return wanted, refused


def _require_neutral_head(clone: Clone, project: Project) -> None:
    """Or every pull request would start with the one that happens to be checked out."""
    current, prefix = clone.current_branch(), project.registry.branch_prefix
    detached = "" if current else clone.git.commit_id("HEAD")
    for patch in project.registry.patches.values():
        tip = clone.tip(branch := prefix + patch.name)
        if patch.gets_branch and (branch == current or (tip and tip.id == detached)):
            message = f"the branch {branch} is checked out in {clone.folder}, so HEAD is no base"
            hint = "switch to upstream's branch, or name it with --onto"
            raise Finding([Problem(message, patch.place, hint, kind="checked-out", patches=(patch.name,))])


def _report_carrying(results: Sequence[PatchResult], onto: str) -> None:
    if not results:
        return
    from patchkit.cli.bump_report import conflict_problem, review_rows

    hint = f"`patchkit bump` moves the registry to {onto}; `--only PATCH` splits the other patches"
    if problems := [conflict_problem(it.patch.name, hunk, hint) for it in results for hunk in it.conflicts]:
        raise Finding(problems)
    for result in results:
        for row in review_rows(result.patch.name, result.hunks):
            output.note(row)


def _run_on_each(clone: Clone, branches: Sequence[split.Branch], run: str) -> Iterator[tuple[str, int]]:
    for branch in branches:
        output.note(f"{branch.name}: {run}")
        env = outside_any_repository() | {"PATCHKIT_BRANCH": branch.name}
        with clone.scratch_checkout(branch.new) as checkout:
            # Its output joins the progress on stderr.
            yield branch.name, subprocess.call(run, shell=True, cwd=checkout, env=env, stdout=2)


def _why_no_branch(patch: Patch) -> str:
    return "parked" if patch.parked else UNASSIGNED if patch.name == UNASSIGNED else patch.status.value


def _show(
    project: Project,
    carried: Plan,
    clone: Clone,
    target: Target,
    branches: Sequence[split.Branch],
    statuses: dict[str, int],
    refused: list[Problem],
    dry_run: bool,
) -> None:
    skipped = {
        patch.name: "the base has it already" if patch.gets_branch else _why_no_branch(patch)
        for patch in project.registry.patches.values()
        if not (patch.gets_branch and carried.patches.get(patch.name, patch).is_applied)
    }
    skipped |= {problem.patches[0]: f"it requires {problem.patches[1]}" for problem in refused}
    hunks = sum(len(branch.patch.hunks) for branch in branches)
    data: dict[str, Any] = {"repository": str(clone.folder.resolve()), "base": target.commit.id}
    data["branches"] = [
        {"branch": it.name, "patch": it.patch.name, "commit": it.new, "action": it.action, "on": [*it.on]}
        | {"hunks": len(it.patch.hunks), "subject": it.patch.subject, "run": statuses.get(it.name)}
        for it in branches
    ]
    data |= {"skipped": [{"patch": name, "reason": why} for name, why in skipped.items()]}
    data |= {"hunks": hunks, "dry_run": dry_run}

    def row(it: split.Branch) -> list[object]:
        ran = ["failed" if statuses[it.name] else "passed"] if statuses else []
        return [it.name, it.new[:9], it.action, *ran, len(it.patch.hunks), ", ".join(it.on)]

    headers = ["branch", "commit", "", *(["run"] if statuses else []), "hunks", "on top of"]
    lines = [output.table(map(row, branches), headers)] if branches else []
    lines += [f"skipped {name}: {why}" for name, why in skipped.items()]
    lines += [f"{'would be ' * dry_run}in {output.near(clone.folder)}, from {target.commit.id[:9]}"]
    text = "\n".join([*lines, f"{hunks}/{hunks} hunks assigned to {len(branches)} branches"])
    failures = refused + [
        Problem(
            f"the command ended with status {statuses[it.name]} on the branch {it.name}",
            it.patch.place,
            "if it builds on another patch, put that one in `requires`",
            kind="run",
            patches=(it.patch.name,),
        )
        for it in branches
        if statuses.get(it.name)
    ]
    if failures:
        output.fail(Finding(failures), data, text)
    output.result({**data, "ok": True}, text)
