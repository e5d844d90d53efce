"""`patchkit vendor`."""

from __future__ import annotations

from dataclasses import dataclass

from patchkit.core.planning.plan import Plan
from patchkit.ops.common.context import Context
from patchkit.ops.common.sync import SyncResult, sync


@dataclass(frozen=True, kw_only=True)
class VendorResult(SyncResult):
    name: str  # upstream's


def vendor(context: Context, *, force: bool = False, dry_run: bool = False) -> VendorResult:
    """Fetch upstream and lay it out as the tree, unpatched."""
    if not context.is_in_place and context.layout_problems(Plan(context.upstream, [])):
        context.check_layout(context.plan)  # only the patches can show whether that is a mistake
    sync_plan = sync(context, context.tree, patched=False, force=force, dry_run=dry_run)
    return VendorResult(
        tree=sync_plan.root, files=sync_plan.steps, dry_run=dry_run, name=context.registry.name
    )
