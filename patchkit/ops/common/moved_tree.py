"""What `bump` says of the tree."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from patchkit.core.carry.results import CarryOutcome, PatchResult
from patchkit.core.errors import Problem
from patchkit.core.files import File, Snapshot
from patchkit.core.layout.absent import PLACE_IT
from patchkit.core.layout.rules import Layout
from patchkit.core.layout.tree_change import TreeChange
from patchkit.core.planning.plan import Plan
from patchkit.ops.common.context import Context
from patchkit.tree.disk import write_file
from patchkit.tree.folder import Folder
from patchkit.tree.state import digest, read_state, state_file


@dataclass(frozen=True)
class MovedTree:
    entering: Sequence[str] = ()
    leaving: Sequence[str] = ()
    problems: Sequence[Problem] = ()  # each stops the bump


def moved_tree(context: Context, moved: Plan, results: Sequence[PatchResult]) -> MovedTree:
    """The tree's own record says best what it holds, since the rules may already be the new upstream's."""
    layout, old = context.registry.layout, context.plan
    state = read_state(context.tree) if context.has_tree and context.registry.source else None
    before, after = (layout.all_targets(context.in_tree(plan).view()) for plan in (old, moved))
    optional = layout.all_targets(old.view()) - before
    if state and state.files:
        before = {*state.files}
    problems = context.layout_problems(moved)
    if not layout.is_plain:
        change = tree_change(context, moved, before | optional)
        named = {it.place for it in problems}
        problems += [it for it in change.problems() if it.place not in named]
        absent = {name for problem in problems for name in problem.patches}
        problems += _hunks_that_leave(layout, [it for it in results if it.patch.name not in absent])
        context.reporter.warn(change.warnings())
    return MovedTree(sorted(after - before), sorted(before - after), problems)


def tree_change(context: Context, new: Plan, before: set[str]) -> TreeChange:
    layout = context.registry.layout
    ours = {*filter(layout.is_ours, Folder(context.tree))} if context.has_tree else set()
    return TreeChange(layout, context.plan, new, before, ours)


def note_outdated(context: Context, upstream: Snapshot, results: Sequence[PatchResult]) -> None:
    """For a tree that is its own upstream. Until it has moved, it would lose the hunks that upstream took."""
    paths = {it.hunk.file for result in results for it in result.hunks if it.is_merged}
    old = {path: file for path in paths if (file := context.upstream.get(path)) != upstream.get(path)}
    if old and (state := read_state(context.tree)):
        state.outdated |= {path: digest(file) for path, file in old.items()}
        write_file(state_file(context.tree), File(state.to_bytes()))


def _hunks_that_leave(layout: Layout, results: Sequence[PatchResult]) -> Iterator[Problem]:
    for result in results:
        name = result.patch.name
        hunks = (it for it in result.hunks if it.new_path and it.outcome is not CarryOutcome.MERGED)
        for path, hunk in {it.new_path: it.hunk for it in hunks if layout.targets(it.hunk.file)}.items():
            if layout.lacks(path):
                message = f"{name} now changes {path}, which the tree has no place for"
                yield Problem(message, hunk.place, PLACE_IT, kind="not-in-tree", patches=(name,))
