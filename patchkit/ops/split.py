"""`patchkit split`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from patchkit.branches import own_repository
from patchkit.branches.clone import NOBODY, Clone
from patchkit.branches.path_map import MappedCommit, PathMap
from patchkit.branches.split import Branch, carried_to, make_commits, refusals
from patchkit.branches.stack import local_dependencies
from patchkit.core.errors import BadInput, Finding, Problem
from patchkit.core.model import UNASSIGNED, Patch
from patchkit.ops.common.arguments import Names, StrPath, accepted_patches, patch_names
from patchkit.ops.common.context import Context
from patchkit.ops.common.result import Result
from patchkit.tree.disk import locked
from patchkit.tree.git import outside_any_repository

if TYPE_CHECKING:
    from patchkit.core.carry.results import PatchResult


@dataclass(frozen=True, kw_only=True)
class SplitResult(Result):
    repository: Path
    base: str  # the commit that the branches start from
    branches: Sequence[Branch]
    statuses: Mapping[str, int]  # branch -> the exit status of `run` on it
    skipped: Mapping[str, str]  # patch -> why it has no branch
    dry_run: bool

    @property
    def hunks(self) -> int:
        return sum(len(branch.patch.hunks) for branch in self.branches)

    def _json(self) -> dict[str, Any]:
        return {
            "repository": str(self.repository.resolve()),
            "base": self.base,
            "branches": [
                {
                    "branch": it.name,
                    "patch": it.patch.name,
                    "commit": it.new,
                    "action": it.action,
                    "on": [*it.on],
                }
                | {
                    "hunks": len(it.patch.hunks),
                    "subject": it.patch.subject,
                    "run": self.statuses.get(it.name),
                }
                for it in self.branches
            ],
            "skipped": [{"patch": name, "reason": why} for name, why in self.skipped.items()],
            "hunks": self.hunks,
            "dry_run": self.dry_run,
        }


def split(
    context: Context,
    clone: StrPath | None = None,
    *,
    onto: str | None = None,
    only: Names = (),
    accept: Names = (),
    run: str | None = None,
    force: bool = False,
    from_: StrPath | None = None,
    dry_run: bool = False,
) -> SplitResult:
    """Make one git branch for each pull request, in `clone` or else in a repository made from upstream."""
    if run is not None and not run.strip():
        raise BadInput("the command for --run is empty")
    context = context.with_upstream(from_)
    registry, layout = context.registry, PathMap(context.registry.path_map)
    marker, (wanted, refused) = registry.marker.encode(), _pull_requests(context, patch_names(registry, only))
    accepted = accepted_patches(registry, accept)
    given = None if clone is None else Clone(Path(clone))
    place = given.git_folder if given else own_repository.own_repository(registry.folder)
    with locked(place):
        repository = given or own_repository.bring_up_to_date(place, context.upstream, layout, registry.name)
        if onto is None:
            _require_neutral_head(repository, context)
        target = MappedCommit(repository.commit("HEAD" if onto is None else onto), layout, context.upstream)
        plan, results = carried_to(target, context.plan, wanted, marker, accepted)
        _report_carrying(context, results, onto or "HEAD")
        names = {p.name: registry.branch_prefix + p.name for p in plan.applied if p.gets_branch}
        branches = make_commits(repository, target, plan.check(), names, marker, keep=not dry_run)
        if problems := [*refusals(repository, branches, force)]:
            raise Finding(problems)
        if not dry_run:
            repository.move({branch.name: branch.new for branch in branches})
    if given and given.author[0] == NOBODY:
        context.reporter.note("note: git has no user.name and user.email here, so the commits name patchkit")
    statuses = (
        {it.name: _run_on(context, repository, it, run) for it in branches} if run and not dry_run else {}
    )
    skipped = {
        patch.name: "the base has it already" if patch.gets_branch else _why_no_branch(patch)
        for patch in registry.patches.values()
        if not (patch.gets_branch and plan.patches.get(patch.name, patch).is_applied)
    }
    return SplitResult(
        repository=repository.folder,
        base=target.commit.id,
        branches=branches,
        statuses=statuses,
        skipped=skipped | {problem.patches[0]: f"it requires {problem.patches[1]}" for problem in refused},
        dry_run=dry_run,
        problems=refused + [_failed_run(it, statuses[it.name]) for it in branches if statuses.get(it.name)],
    )


def _pull_requests(context: Context, only: Sequence[str]) -> tuple[list[str], list[Problem]]:
    """The patches that get a branch, and why others that should get one cannot."""
    plan = context.plan
    for patch in map(context.registry.patch, only):
        if not patch.gets_branch:
            raise BadInput(f"{patch.name} gets no branch: it is {_why_no_branch(patch)}", patch.place)
    asked = [patch for patch in plan.applied if patch.gets_branch and (patch.name in only or not only)]
    problems, refused = [*plan.problems, *context.unassigned_problems()], [*local_dependencies(plan, asked)]
    left_out = {problem.patches[0] for problem in refused}
    wanted = [patch.name for patch in asked if patch.name not in left_out]
    if not asked and not problems:
        problems.append(Problem("no patch is on its way upstream, so there is no branch", kind="empty"))
    if problems or not wanted:
        raise Finding(problems + refused)
    return wanted, refused


def _require_neutral_head(clone: Clone, context: Context) -> None:
    """Or every pull request would start with the one that happens to be checked out."""
    current, prefix = clone.current_branch(), context.registry.branch_prefix
    detached = "" if current else clone.git.commit_id("HEAD")
    for patch in context.registry.patches.values():
        tip = clone.tip(branch := prefix + patch.name)
        if patch.gets_branch and (branch == current or (tip and tip.id == detached)):
            message = f"the branch {branch} is checked out in {clone.folder}, so HEAD is no base"
            hint = "switch to upstream's branch, or name it with --onto"
            raise Finding([Problem(message, patch.place, hint, kind="checked-out", patches=(patch.name,))])


def _report_carrying(context: Context, results: Sequence[PatchResult], onto: str) -> None:
    if not results:
        return
    from patchkit.ops.common.carrying import noteworthy_rows, proposal_rows, stuck_problem

    hint = f"`patchkit bump` moves the registry to {onto}; `--only PATCH` splits the other patches"
    problems = [
        stuck_problem(name, hunk, f"if this is right, give --accept {name}", "\n".join(proposal_rows(hunk)))
        if hunk.proposal
        else stuck_problem(name, hunk, hint)
        for result in results
        for name in [result.patch.name]
        for hunk in result.stuck_hunks
    ]
    if problems:
        raise Finding(problems)
    for result in results:
        for row in noteworthy_rows(result.patch.name, result.hunks):
            context.reporter.note(row)


def _run_on(context: Context, clone: Clone, branch: Branch, run: str) -> int:
    context.reporter.note(f"{branch.name}: {run}")
    with clone.scratch_checkout(branch.new) as checkout:
        return context.reporter.shell(
            run, checkout, outside_any_repository() | {"PATCHKIT_BRANCH": branch.name}
        )


def _failed_run(branch: Branch, status: int) -> Problem:
    message = f"the command ended with status {status} on the branch {branch.name}"
    hint = "if it builds on another patch, put that one in `requires`"
    return Problem(message, branch.patch.place, hint, kind="run", patches=(branch.patch.name,))


def _why_no_branch(patch: Patch) -> str:
    return "parked" if patch.parked else UNASSIGNED if patch.name == UNASSIGNED else patch.status.value
