"""`patchkit revert`."""

from __future__ import annotations

from patchkit.ops.common.arguments import StrPath
from patchkit.ops.common.context import Context
from patchkit.ops.common.sync import SyncResult, sync


def revert(
    context: Context, *, from_: StrPath | None = None, force: bool = False, dry_run: bool = False
) -> SyncResult:
    """Take the patches out of the tree."""
    context = context.with_upstream(from_)
    sync_plan = sync(context, context.tree, patched=False, force=force, dry_run=dry_run)
    return SyncResult(tree=sync_plan.root, files=sync_plan.steps, dry_run=dry_run)
