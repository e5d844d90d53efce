"""Carrying patches past the commits of backports, whose lines upstream may have changed again."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from patchkit.branches.clone import Clone
from patchkit.branches.upstream_history import CommitRange, Release, find_range, source_histories
from patchkit.core.carry.patches import as_merged
from patchkit.core.carry.results import CarryOutcome, HunkResult, PatchResult
from patchkit.core.errors import PatchkitError
from patchkit.core.fork.replay import file_changes
from patchkit.core.merging import merge_files
from patchkit.core.picking.backports import as_part_of_upstream, bare_subject, is_reverted
from patchkit.core.picking.origin import origin_of
from patchkit.core.picking.pick import pick
from patchkit.core.planning.plan import Plan
from patchkit.ops.common.context import Context
from patchkit.tree.history import LogEntry


class Carried(NamedTuple):
    results: list[PatchResult]
    retired: dict[HunkResult, LogEntry]  # the hunks that only the history shows to be merged
    reverted: Sequence[str] = ()  # those of their patches that upstream has undone since, or a part of


class Landing(NamedTuple):
    entry: LogEntry
    is_reverted: bool


def carry_retiring(
    context: Context,
    plan: Plan,
    old: Release,
    new: Release,
    clone: Clone | None,
    carry: Callable[[Plan], dict[str, PatchResult]],
) -> Carried:
    """A backport is merged if the new upstream descends from its commit, whatever came after that.

    So is a patch that would stop the bump, if a commit with its subject has all of it, and was not
    reverted. `git rebase` drops it.
    """
    results = carry(plan)
    left = [name for name, it in results.items() if it.is_stuck or (origin_of(it.patch) and it.carried.hunks)]
    if not left or not (clone or new.source.kind == "git"):
        return Carried([*results.values()], {})
    stacks = [plan.closure([name]) & results.keys() for name in left]
    landed = _landed(context, plan, {name for stack in stacks for name in stack}, old, new, clone)
    names = {name for stack in stacks if stack <= landed.keys() for name in stack}
    if not names or not (rest := as_part_of_upstream(plan, names)):
        return Carried([*results.values()], {})
    still_apply = {name for name in names if not results[name].is_stuck and results[name].carried.hunks}
    reverted = sorted(name for name in names if name in still_apply or landed[name].is_reverted)
    retired: dict[HunkResult, LogEntry] = {}
    results |= carry(rest)
    for name in names:
        patch = plan.patches[name]
        hunks = tuple(HunkResult(it, CarryOutcome.MERGED, new_path=it.file) for it in patch.hunks)
        results[name] = PatchResult(patch, hunks, as_merged(patch))
        retired |= dict.fromkeys(hunks, landed[name].entry)
    return Carried([*results.values()], retired, reverted)


def _landed(
    context: Context, plan: Plan, names: Iterable[str], old: Release, new: Release, clone: Clone | None
) -> dict[str, Landing]:
    patches = [plan.patches[name] for name in names]
    paths = {path for patch in patches for path in patch.paths}
    # `upstream_commits` warns of a history that cannot be read.
    with suppress(PatchkitError), source_histories(new.source, clone, context.reporter.task) as histories:
        if commits := next(filter(None, (find_range(it, old, new, paths) for it in histories)), None):
            log = commits.history.log
            ids = {bare_subject(it.subject): it.id for it in log(f"{commits.old}..{commits.new}")}
            origins = {it.name: origin_of(it) or ids.get(bare_subject(it.subject)) for it in patches}
            found = {name: _landing(commits, id, plan, name) for name, id in origins.items() if id}
            return {
                name: it
                for name, it in found.items()
                if it and (origin_of(plan.patches[name]) or not it.is_reverted)
            }
    return {}


def _landing(commits: CommitRange, id: str, plan: Plan, name: str) -> Landing | None:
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
    if not all(map(has_it, {id, bringing})):
        return None
    first = commits.files(f"{bringing}^", changes)
    undone = (
        is_reverted(it, [first.get(it.new_path), *commits.versions(it.new_path, bringing)]) for it in own
    )
    return Landing(history.log("-n1", id)[0], any(undone))
