"""`patchkit drop`."""

from __future__ import annotations

from patchkit.core.editing.renaming import without
from patchkit.ops.common.arguments import Names, UsageError, patch_names
from patchkit.ops.common.context import Context
from patchkit.ops.common.regrouping import RegroupResult, regroup


def drop(context: Context, patches: Names, *, dry_run: bool = False) -> RegroupResult:
    """Delete patches, with their stored files and their evidence."""
    names = patch_names(context.registry, patches)
    if not names:
        raise UsageError("Give a PATCH.")
    return regroup(context, without(context.plan, names), names, None, dry_run)
