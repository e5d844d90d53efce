"""`patchkit assign`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace

from patchkit.core.carry.patches import as_merged
from patchkit.core.editing.selection import OwnedHunk, move, select
from patchkit.core.errors import BadInput, Problem
from patchkit.core.model import Patch, full_name
from patchkit.core.planning.plan import Plan
from patchkit.ops.common.arguments import Names, UsageError, names_in, receiver_name
from patchkit.ops.common.context import Context
from patchkit.ops.common.editing import (
    EditResult,
    patch_changes,
    receiving_patch,
    refuse_new_need_of_option,
)
from patchkit.registry.save import save


def assign(
    context: Context, hunks: Names, *, to: str, message: str | None = None, dry_run: bool = False
) -> EditResult:
    """Move hunks to another patch. The patched tree stays the same."""
    chosen = [owned for name in names_in(hunks) for owned in _hunks_named(context.registry.patches, name)]
    if not chosen:
        raise UsageError("Give a HUNK, or a PATCH that has hunks.")
    plan, to = context.plan.check(), receiver_name(context.registry, to, message)
    if parked := [owner for owner, _ in chosen if owner in context.parked]:
        raise BadInput(f"{parked[0]} is parked", hint=f"run `patchkit resolve {parked[0]}` first")
    owners, target = {owner for owner, _ in chosen}, receiving_patch(plan, to, message)
    if to not in plan.patches and len(options := {plan.patches[name].when for name in owners}) == 1:
        target = replace(target, when=options.pop())
    moved = move(plan, chosen, target)
    left = (moved.patches[name] for name in owners)
    moved = moved.with_patches(*(as_merged(it) for it in left if it.merged_lines and not it.hunks))
    refuse_new_need_of_option(plan, moved, "choose a patch with the same `when`")
    context.reporter.warn(_with_another_option(plan, owners, target))
    if moved.patches[to].gets_branch:
        context.reporter.warn(_no_longer_local(plan, owners, to))
    if not dry_run:
        save(context.registry, moved.patches.values())
    return EditResult(patches=patch_changes(context, plan, moved), dry_run=dry_run)


def _hunks_named(patches: Mapping[str, Patch], name: str) -> list[OwnedHunk]:
    """A patch's name stands for all of its hunks, unless a patched file has that name too."""
    scope, colon, rest = name.partition(":")
    if not any(hunk.file == scope for patch in patches.values() for hunk in patch.hunks):
        name = full_name(scope, patches) + colon + rest
        if name in patches:
            return [(name, hunk) for hunk in patches[name].hunks]
    return [select(patches, name)]


def _with_another_option(plan: Plan, owners: set[str], target: Patch) -> Iterator[Problem]:
    applied = f"only with the option {target.when}" if target.when else "with no option"
    for name in sorted(name for name in owners if plan.patches[name].when != target.when):
        yield Problem(f"what {name} gives to {target.name} is now applied {applied}", kind="option")


def _no_longer_local(plan: Plan, owners: set[str], target: str) -> Iterator[Problem]:
    for name in sorted(name for name in owners if plan.patches[name].status.stays_local):
        message = (
            f"{name} is {plan.patches[name].status.value}, but {target} gets a branch and so goes upstream"
        )
        yield Problem(
            message, hint=f'to keep it out of pull requests, give {target} status = "local" and a `reason`'
        )
