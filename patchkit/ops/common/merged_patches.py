"""Checking that a new upstream still has the hunks that an earlier bump found merged."""

from __future__ import annotations

from collections.abc import Collection, Container, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from patchkit.branches.clone import Clone
from patchkit.branches.upstream_history import Release, find_range, source_histories
from patchkit.core.carry.merged_lines import followed, rewritten
from patchkit.core.carry.tree_pair import TreePair
from patchkit.core.errors import PatchkitError, Problem
from patchkit.core.model import MergedLines, Patch, Status
from patchkit.ops.common.context import Context


class MergedPatches(NamedTuple):
    updated: Mapping[str, Patch]  # with their `merged_lines` as the new upstream has them
    lost: Mapping[str, list[str]]  # each with its files, if its lines are on record
    reverted: list[str]  # backports, which follow whatever upstream does after their commit
    by_hand: Container[str]  # those of `lost` that no bump found merged

    def problems(self, accepted: Container[str]) -> Iterator[Problem]:
        for name in (it for it in self.lost if it not in accepted):
            cause = "the new upstream is not known to descend from the pin"
            if files := ", ".join(self.lost[name]):
                cause = f"the new upstream lacks its change to {files}, or has rewritten it"
            elif name in self.by_hand:
                cause = "its change is not on record, so you must check that the new upstream has it"
            hint = f"--accept {name} goes on; to keep the change, then backport it or restore it from git"
            message = f"{name} was merged, but {cause}"
            yield Problem(message, self.updated[name].place, hint, kind="lost", patches=(name,))


def check_merged(
    context: Context, patches: Collection[Patch], old: Release, new: Release, clone: Clone | None
) -> MergedPatches:
    trees = TreePair(old.files, new.files)
    updated: dict[str, Patch] = {}
    gone: dict[str, list[MergedLines]] = {}
    needed: dict[str, set[str]] = {}  # the commits that would excuse each patch
    by_hand = [it.name for it in patches if it.is_merged_by_hand]
    for patch in patches:
        found = {it: followed(it, trees) for it in patch.merged_lines}
        left = (now or rewritten(it, trees) for it, now in found.items())
        updated[patch.name] = replace(patch, merged_lines=(*filter(None, left),), is_merged_by_hand=False)
        gone[patch.name] = [it for it, now in found.items() if not now]
        if gone[patch.name]:
            needed[patch.name] = {it.commit for it in gone[patch.name]}
        elif not found and patch.status is Status.MERGED and {old.source.kind, new.source.kind} == {"git"}:
            needed[patch.name] = {old.source.rev}
        trees.forget_old_texts()
    paths = {it.file for some in gone.values() for it in some}
    behind = _ancestors(context, {id for ids in needed.values() for id in ids if id}, new, paths, clone)
    lost = {name: sorted({it.file for it in gone[name]}) for name, ids in needed.items() if not ids <= behind}
    updated |= {name: replace(updated[name], merged_lines=()) for name in lost}  # each stops one bump
    reverted = [name for name in needed if gone[name] and name not in lost]
    return MergedPatches(updated, {name: [] for name in by_hand} | lost, reverted, by_hand)


def _ancestors(
    context: Context, commits: Collection[str], new: Release, paths: Collection[str], clone: Clone | None
) -> set[str]:
    """Those of the commits that the new upstream is known to descend from."""
    found: set[str] = set()
    if commits and (clone or new.source.kind == "git"):
        with suppress(PatchkitError), source_histories(new.source, clone, context.reporter.task) as histories:
            for tip in filter(None, (find_range(it, new, new, paths) for it in histories)):
                if (found := {*filter(tip.has, commits)}) == {*commits}:
                    break
    return found
