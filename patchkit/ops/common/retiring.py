"""Carrying patches past the commits of backports, whose lines upstream may have changed again."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from patchkit.branches.clone import Clone
from patchkit.branches.upstream_history import CommitRange, Release, find_range, source_histories
from patchkit.core.carry.merged_lines import merged_lines
from patchkit.core.carry.patches import as_merged
from patchkit.core.carry.results import CarryOutcome, HunkResult, PatchResult
from patchkit.core.errors import PatchkitError
from patchkit.core.fork.replay import file_changes
from patchkit.core.merging import merge_files
from patchkit.core.picking.backports import as_part_of_upstream, bare_subject
from patchkit.core.picking.origin import origin_of
from patchkit.core.picking.pick import pick
from patchkit.core.planning.plan import Plan
from patchkit.ops.common.context import Context
from patchkit.tree.history import LogEntry


class Carried(NamedTuple):
    results: list[PatchResult]
    retired: dict[HunkResult, LogEntry]  # the hunks that only the history shows to be merged
    reverted: Sequence[str] = ()  # those of their patches whose change upstream no longer shows
    backported: Mapping[str, str] = {}  # the commit of each backport that the new upstream has passed
    doubted: Mapping[str, LogEntry] = {}  # the other patches that upstream took, and no longer shows


def carry_retiring(
    context: Context,
    plan: Plan,
    old: Release,
    new: Release,
    clone: Clone | None,
    carry: Callable[[Plan], dict[str, PatchResult]],
    accepted: Collection[str],
) -> Carried:
    """A backport is merged if the new upstream descends from its commit, whatever came after that.

    So is a patch that would stop the bump, if a commit with its subject has all of it, and the new
    upstream still shows its change or it is `accepted`.
    """
    results = carry(plan)
    asked = [name for name, it in results.items() if it.is_stuck or origin_of(it.patch)]
    if not asked or not (clone or new.source.kind == "git"):
        return Carried([*results.values()], {})
    stacks = {name: plan.closure([name]) & results.keys() for name in asked}
    landed = _landed(context, plan, set().union(*stacks.values()), old, new, clone)
    backported = {name: it.id for name, it in landed.items() if origin_of(plan.patches[name])}
    left = {name for name in landed if results[name].is_stuck or results[name].carried.hunks}
    undone = {it for it in left if not merged_lines(plan, it, plan.patches[it].hunks, new.files)[1]}
    doubted = {it: landed[it] for it in undone if it not in backported and it not in accepted}
    able = landed.keys() - doubted.keys()
    names = {it for name, stack in stacks.items() if name in left and stack <= able for it in stack}
    if not names or not (rest := as_part_of_upstream(plan, names)):
        return Carried([*results.values()], {}, (), backported, doubted)
    retired: dict[HunkResult, LogEntry] = {}
    results |= carry(rest)
    for name in names:
        patch = plan.patches[name]
        hunks = tuple(HunkResult(it, CarryOutcome.MERGED, new_path=it.file) for it in patch.hunks)
        results[name] = PatchResult(patch, hunks, as_merged(patch))
        retired |= dict.fromkeys(hunks, landed[name])
    return Carried([*results.values()], retired, sorted(names & undone), backported, doubted)


def _landed(
    context: Context, plan: Plan, names: Iterable[str], old: Release, new: Release, clone: Clone | None
) -> dict[str, LogEntry]:
    patches = [plan.patches[name] for name in names]
    paths = {path for patch in patches for path in patch.paths}
    # `upstream_commits` warns of a history that cannot be read.
    with suppress(PatchkitError), source_histories(new.source, clone, context.reporter.task) as histories:
        if commits := next(filter(None, (find_range(it, old, new, paths) for it in histories)), None):
            log = commits.history.log
            ids = {bare_subject(it.subject): it.id for it in log(f"{commits.old}..{commits.new}")}
            origins = {it.name: origin_of(it) or ids.get(bare_subject(it.subject)) for it in patches}
            found = {name: _landing(commits, id, plan, name) for name, id in origins.items() if id}
            return {name: it for name, it in found.items() if it}
    return {}


def _landing(commits: CommitRange, id: str, plan: Plan, name: str) -> LogEntry | None:
    """If the commit is behind the new upstream, and has all of the patch, which may have been edited."""
    history, below = commits.history, plan.view(plan.patches[name].requires)
    if not commits.has(id):
        return None
    if history.is_ancestor(id, commits.old):
        return None  # upstream had reverted it, and the patch brings it back
    changes = plan.view([name]).since(below)[0]
    merge = partial(merge_files, merge_text=history.git.merge_text)
    own, bringing = file_changes(below, changes), commits.bringing(id)

    def has_it(commit: str) -> bool:
        before, after = (commits.files(it, changes) for it in (f"{commit}^", commit))
        theirs = file_changes(
            before, {it: after.get(it) for it in changes if before.get(it) != after.get(it)}
        )
        # The second finds an exact copy where upstream had changed lines beside it.
        return pick(own, after, merge).is_empty or pick(theirs, below, merge).changes == changes

    # A merge may record a branch and leave out its changes, as with `-X ours`.
    return history.log("-n1", id)[0] if all(map(has_it, {id, bringing})) else None
