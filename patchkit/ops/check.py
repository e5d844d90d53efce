"""`patchkit check`."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from patchkit.branches.stack import local_dependencies
from patchkit.core.errors import Place, Problem
from patchkit.core.layout.absent import absence_problems, binary_sources, kept_out_by_chance, renamed_includes
from patchkit.core.layout.laid_out import LaidOut
from patchkit.core.layout.rules import has_wildcard
from patchkit.core.layout.unmatched import unmatched_ours
from patchkit.core.messages import count
from patchkit.core.model import UNASSIGNED
from patchkit.core.planning.options import unmet_requires
from patchkit.core.planning.order_warnings import order_warnings
from patchkit.core.planning.repeats import already_upstream
from patchkit.ops.common.arguments import StrPath
from patchkit.ops.common.context import Context
from patchkit.ops.common.result import Result
from patchkit.registry.load import CONFIG
from patchkit.tree.checkout import left_out_of_git
from patchkit.tree.digests import digests_of
from patchkit.tree.originals import InPlaceUpstream
from patchkit.tree.sync import KEEP_IT, SyncPlan


@dataclass(frozen=True, kw_only=True)
class CheckResult(Result):
    hunks: int
    assigned: int  # the hunks that belong to a patch
    patches: int
    parked: Sequence[str]

    def _json(self) -> dict[str, Any]:
        return {
            "hunks": self.hunks,
            "assigned": self.assigned,
            "patches": self.patches,
            "parked": [*self.parked],
            "warnings": [],
            "problems": [],
        }


def check(
    context: Context,
    *,
    applied: bool = False,
    strict: bool = False,
    allow_parked: bool = False,
    from_: StrPath | None = None,
) -> CheckResult:
    """Whether every patch fits and reaches the tree, and every hunk and hand edit belongs to a patch."""
    context = context.with_upstream(from_)
    plan = context.plan
    patches = [patch for patch in plan.applied if patch.name != UNASSIGNED]
    assigned, total = (sum(len(patch.hunks) for patch in some) for some in (patches, plan.applied))
    marker = context.registry.marker
    misfits = (
        context.outdated() or plan.problems or already_upstream(plan, marker) or context.layout_problems(plan)
    )
    can_compare = context.has_tree and not misfits  # else what the tree should hold is unknown
    sync_plan = context.sync_plan() if can_compare else None
    problems = [*misfits, *unmet_requires(plan, ()), *context.unassigned_problems()]
    problems += [] if misfits else _layout_problems(context, sync_plan)
    problems += _tree_problems(context, sync_plan, applied)
    if not total and not context.parked:
        hint = "add some with `patchkit capture` or `patchkit import`"
        place = Place(str(context.registry.folder / CONFIG))
        problems.append(Problem("there are no hunks to check", place, hint, kind="empty"))
    warnings = [*_warnings(context, sync_plan)]
    if submodule := context.submodule:
        (problems if submodule.is_left_behind else warnings).extend(submodule.problems())
    if strict:
        problems, warnings = problems + warnings, []
    (warnings if allow_parked else problems).extend(_parked(context, sync_plan))
    context.reporter.warn(warnings)
    return CheckResult(
        hunks=total,
        assigned=assigned,
        patches=len(patches),
        parked=context.parked,
        problems=problems,
        warnings=warnings,
    )


def _layout_problems(context: Context, sync_plan: SyncPlan | None) -> Iterator[Problem]:
    layout, plan = context.registry.layout, context.plan
    yield from absence_problems(layout, plan)
    yield from binary_sources(tree := LaidOut(layout, plan.view())) if layout.rewrites else ()
    if layout.rewrites and (sync_plan or not layout.ours):
        yield from renamed_includes(tree, {*filter(layout.is_ours, sync_plan.tree if sync_plan else ())})
    if sync_plan:
        yield from kept_out_by_chance(layout, plan, sync_plan.tree)
        # A wildcard may only reserve names, and an ignored file may not have been built yet.
        for pattern in unmatched_ours(layout, plan, sync_plan.tree):
            may_be_missing = has_wildcard(pattern.text) or pattern.text.lstrip("!/") in sync_plan.ignored
            if pattern.is_overruled or not may_be_missing:
                yield pattern.problem()
    elif layout.rewrites:  # only running them shows whether they keep to their limit
        digests_of(tree, tree)


def _parked(context: Context, sync_plan: SyncPlan | None) -> Iterator[Problem]:
    resolving = context.being_resolved(sync_plan)
    for name in context.parked:
        problem = context.parked_problem(name)
        yield replace(problem, hint=context.resolving_hint(sync_plan)) if name == resolving else problem


def _warnings(context: Context, sync_plan: SyncPlan | None) -> Iterator[Problem]:
    yield from local_dependencies(
        context.plan, (patch for patch in context.plan.applied if patch.gets_branch)
    )
    yield from order_warnings(context.plan)
    source, upstream = context.registry.source, context.upstream
    if source and source.kind == "git" and not re.fullmatch(r"[0-9a-f]{7,}", source.rev):
        message = f"{source.rev!r} is no commit id, so two machines may get different sources"
        hint = f"`patchkit bump --to {shlex.quote(source.spec(Path()))}` pins it"
        yield Problem(message, context.registry.source_place, hint, kind="pin")
    if isinstance(upstream, InPlaceUpstream) and upstream.checkout and upstream.checkout.failure:
        yield upstream.checkout.failure


def _tree_problems(context: Context, sync_plan: SyncPlan | None, applied: bool) -> Iterator[Problem]:
    if not context.has_tree:
        if applied:
            yield Problem(
                f"there is no tree at {context.tree}", hint="run `patchkit apply`", kind="not-applied"
            )
        return
    if sync_plan is None:
        return
    resolving = context.resolving_hint(sync_plan)
    yield from sync_plan.problems(resolving or KEEP_IT)
    for path in sync_plan.untracked:
        hint = resolving or (
            "`patchkit capture NAME` keeps it as a patch; or delete it, or list it in the tree's .gitignore"
        )
        yield Problem("added by hand", Place(str(context.tree / path)), hint, kind="hand-edit")
    lost = sync_plan.lost
    ignored = [] if sync_plan.own else left_out_of_git(context.tree, sync_plan.files)
    for paths, fault, hint in (
        (lost, "the tree lacks", "run `patchkit apply`; if git ignores them, commit them with `git add -f`"),
        (ignored, "the tree is committed, but git ignores", "commit them with `git add -f`"),
    ):
        if paths:
            message = f"{fault} {len(paths)} of its files"
            yield Problem(message, Place(str(context.tree / paths[0])), hint, "\n".join(paths), "missing")
    if applied and (stale := sorted({*sync_plan.out_of_date} - {*lost})):
        message = f"the tree is not up to date in {count(len(stale), 'file')}"
        place, detail = Place(str(context.tree / stale[0])), "\n".join(stale[:20])
        options = "".join(f" --with {option}" for option in sorted(context.options))
        yield Problem(message, place, f"run `patchkit apply{options}`", detail, kind="not-applied")
