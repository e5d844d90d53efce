"""`patchkit apply`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from patchkit.core.errors import BadInput, Finding
from patchkit.core.ignore import pattern_for
from patchkit.core.layout.absent import absence_problems, absent_patches
from patchkit.core.layout.links import leading_out
from patchkit.core.layout.rules import Layout
from patchkit.core.messages import count
from patchkit.core.planning.options import check_known, with_options
from patchkit.core.planning.plan import Plan
from patchkit.ops.common.apply_inputs import everything_read, write_inputs
from patchkit.ops.common.arguments import Names, StrPath, names_in
from patchkit.ops.common.context import Context
from patchkit.ops.common.sync import SyncResult, sync
from patchkit.tree.sync import SyncPlan


@dataclass(frozen=True, kw_only=True)
class ApplyResult(SyncResult):
    patches: Sequence[str]
    hunks: int
    parked: Sequence[str]
    options: Sequence[str]
    left_out: Sequence[str]  # patches whose option was not given
    not_in_tree: Sequence[str]  # patches that fit, and change no byte of the tree
    untracked: Sequence[str]  # files that were added by hand, and left alone
    notes: Sequence[str] = field(repr=False)  # already reported; an idle `apply` repeats them
    inputs: Sequence[str] = field(repr=False)  # if no file had to change: the files and folders that it read

    def _json(self) -> dict[str, Any]:
        return {
            **super()._json(),
            "patches": [*self.patches],
            "hunks": self.hunks,
            "parked": [*self.parked],
            "options": [*self.options],
            "left_out": [*self.left_out],
            "not_in_tree": [*self.not_in_tree],
            "untracked": [*self.untracked],
        }


def apply(
    context: Context,
    *,
    from_: StrPath | None = None,
    into: StrPath | None = None,
    with_: Names = (),
    force: bool = False,
    adopt: bool = False,
    list_inputs: StrPath | None = None,
    dry_run: bool = False,
) -> ApplyResult:
    """Make the tree, or the folder `into`, upstream plus the patches."""
    context, options = context.with_upstream(from_, adopt, force), sorted(set(names_in(with_)))
    check_known(context.registry.patches.values(), options)
    if adopt and not context.is_in_place:
        raise BadInput("--adopt is for a tree that is its own upstream", hint="`patchkit bump` moves a pin")
    folder = context.tree if into is None else Path(into).resolve()
    if context.is_in_place and folder != context.tree:
        context.require_plain_copy()
        context = context.with_upstream(context.tree)  # the tree is only read, as it is
        links = filter(context.registry.layout.is_ours, leading_out(context.upstream))
        layout = Layout(ours=[*map(pattern_for, links)], place=context.registry.layout.place)
        context.registry = context.registry._replace(layout=layout)  # so the copy has the rest of `ours`
    if (submodule := context.submodule) and submodule.is_left_behind:
        raise Finding(submodule.problems())
    sync_plan = sync(context, folder, patched=True, force=force, dry_run=dry_run, options=options)
    plan = with_options(context.plan, options)
    left_out = [patch.name for patch in context.plan.applied if patch.name not in plan.patches]
    absent = [patch.name for patch in absent_patches(sync_plan.layout, plan)]
    applied = [patch for patch in plan.applied if patch.name not in absent]
    if list_inputs and not dry_run:
        write_inputs(context, Path(list_inputs))
    notes = [*_notes(context, plan, sync_plan, dry_run)]
    for note in notes:
        context.reporter.note(note)
    named = [Path(path) for path in (from_, into, list_inputs) if path]
    return ApplyResult(
        tree=sync_plan.root,
        files=sync_plan.steps,
        dry_run=dry_run,
        patches=[patch.name for patch in applied],
        hunks=sum(len(patch.hunks) for patch in applied),
        parked=context.parked,
        options=options,
        left_out=left_out,
        not_in_tree=absent,
        untracked=sync_plan.untracked,
        notes=notes,
        inputs=[] if sync_plan.steps else everything_read(context, sync_plan, named),
    )


def _notes(context: Context, plan: Plan, sync_plan: SyncPlan, dry_run: bool) -> Iterator[str]:
    yield from (f"warning: {it.message}" for it in context.submodule.problems()) if context.submodule else ()
    removed = sorted(sync_plan.state.patches.keys() - context.registry.patches.keys())
    verb = "would take" if dry_run else "took"
    if removed and sync_plan.steps:
        patches = count(len(removed), "patch")
        yield f"note: {verb} out {patches} that this registry does not have: {', '.join(removed)}"
    for patch in context.plan.applied if sync_plan.steps else ():
        if patch.name in sync_plan.state.patches and patch.name not in plan.patches:
            yield f"note: {verb} out {patch.name}, which is applied only with the option {patch.when}"
    for name in filter(plan.patches.__contains__, context.parked):
        yield f"warning: {name} is parked, so it is not applied"
    yield from (f"warning: {problem.message}" for problem in absence_problems(sync_plan.layout, plan))
    patched = (path for path, file in plan.view().touched.items() if file)
    if files := [path for path in patched if sync_plan.layout.lacks(path)]:
        yield f"note: the tree has no place for {count(len(files), 'patched file')}, such as {min(files)}"
    if files := sync_plan.untracked:
        yield f"note: left {count(len(files), 'file')} added by hand, such as {files[0]}"
