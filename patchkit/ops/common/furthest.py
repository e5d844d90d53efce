"""`bump --furthest`: the newest commit on the way to which every patch is carried."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from patchkit.branches.clone import Clone
from patchkit.branches.path_map import MappedCommit, PathMap
from patchkit.branches.since_pin import SincePin
from patchkit.branches.upstream_history import Release, source_histories
from patchkit.core.carry.patches import carry
from patchkit.core.carry.results import PatchResult
from patchkit.core.errors import BadInput
from patchkit.core.files import parent_folders
from patchkit.core.planning.plan import Plan
from patchkit.ops.common.context import Context
from patchkit.ops.common.merged_patches import check_merged
from patchkit.ops.common.retiring import carry_retiring
from patchkit.tree.fetch import fetch
from patchkit.tree.folder import Folder
from patchkit.tree.git import Commit
from patchkit.tree.history import History, LogEntry


class Stop(NamedTuple):
    """The commit after the furthest one."""

    entry: LogEntry
    patches: Sequence[str]  # that it stops
    left: int  # commits from it to the end of the way


def furthest_commit(
    context: Context, plan: Plan, old: Release, new: Release, clone: Clone | None, accepted: Collection[str]
) -> tuple[str, Stop | None]:
    """Where to bump to. If not one commit is clean, that is the first, so that the bump shows why."""
    marker = context.registry.marker.encode()

    def stuck_at(release: Release, names: Collection[str]) -> dict[str, set[str]]:
        """The patches that stop a bump, each with the files that it may be stuck for."""
        part = plan.part(names)
        others = [it for it in plan.patches.values() if it.name not in part.patches]
        onto = partial(carry, upstream=release.files, marker=marker, accept=accepted, others=others)
        results = carry_retiring(context, part, old, release, local, onto, accepted).results
        lost = check_merged(context, part.patches.values(), old, release, local).lost
        return {name: {*files} for name, files in lost.items() if name not in accepted} | {
            it.patch.name: _paths(plan, it) for it in results if it.stuck_hunks
        }

    with source_histories(new.source, clone, context.reporter.task) as histories:
        for history in histories:
            if since := _reaching_pin(history, old, new):
                break
        else:
            hint = (
                "name a branch that has the pin, or give --history a clone that has both, and is not shallow"
            )
            raise BadInput("--furthest finds no history from the pin to the new upstream", hint=hint)
        git = history.git
        # A commit beside the pin's own branch, or before the pin, would lack what the pin has.
        pin = (old.source.rev and git.commit_id(old.source.rev)) or since.pin.id
        if not history.is_ancestor(pin, since.tip):
            hint = "name a branch that has the pin, or leave out --furthest"
            raise BadInput(f"the new upstream does not descend from the pin, {pin[:9]}", hint=hint)
        beyond = {*git.text("rev-list", "--ancestry-path", f"{pin}..{since.tip}", "--").split()}
        chain = [it for it in since.entries if it.id in beyond]
        local = clone or Clone(git.folder)
        if not chain or not (stuck := stuck_at(new, plan.patches)):
            return new.source.rev, None
        path_map = PathMap({"": new.source.subdir})

        def stuck_by(at: int, names: Collection[str] = plan.patches) -> dict[str, set[str]]:
            commit, source = Commit(git, chain[at].id), replace(new.source, rev=chain[at].id)
            if commit.submodules:  # whose files are in no commit of this history
                return stuck_at(Release(source, Folder(fetch(source, context.reporter.task)[1])), names)
            return stuck_at(Release(source, MappedCommit(commit, path_map, new.files)), names)

        # From the end back, since a later commit may undo what stops an earlier one.
        at = len(chain) - 1
        while True:
            # A patch that is stuck at the last change to its files, and here, is so in between.
            names = [*stuck]
            last = min(_last_change(since, chain, at, paths) for paths in stuck.values())
            at = last if last < at and stuck_by(last, names) else at
            if not at or not (stuck := stuck_by(at - 1, names) or stuck_by(at - 1)):
                break
            at -= 1
        stop = Stop(chain[at], [*stuck_by(at)], len(chain) - at)
    return chain[max(at - 1, 0)].id, stop


def _reaching_pin(history: History, old: Release, new: Release) -> SincePin | None:
    git = history.git
    if not git.commit_id(new.source.rev):
        return None
    since = SincePin(history, new.source.rev, old.files, old.source, {"": new.source.subdir})
    if old.source.kind != "git":
        return None if since.doubt else since
    if pin := git.commit_id(old.source.rev):
        return since if history.is_ancestor(pin, since.tip) or not git.is_shallow() else None
    return None if since.pin.differing else since  # a commit that is only like the pin lacks a part of it


def _paths(plan: Plan, result: PatchResult) -> set[str]:
    """With those that its lines have moved to, and their folders, since any may be a submodule."""
    own = {path for name in plan.closure([result.patch.name]) for path in plan.patches[name].paths}
    files = own | {it.new_path for it in result.hunks}
    return files.union(*map(parent_folders, files))


def _last_change(since: SincePin, chain: Sequence[LogEntry], end: int, paths: set[str]) -> int:
    """The last commit up to `end` that changes these files, or else the first of all."""
    return next((at for at in range(end, 0, -1) if since.paths(chain[at].id) & paths), 0)
