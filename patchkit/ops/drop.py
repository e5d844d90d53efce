"""`patchkit drop`."""

from __future__ import annotations

from patchkit.core.editing.renaming import without
from patchkit.core.errors import BadInput
from patchkit.ops.common.arguments import Names, UsageError, names_in, patch_names
from patchkit.ops.common.context import Context
from patchkit.ops.common.regrouping import RegroupResult, regroup


def drop(context: Context, patches: Names, *, dry_run: bool = False) -> RegroupResult:
    """Delete patches, with their stored files and their evidence."""
    names = patch_names(context.registry, patches)
    if not names:
        raise UsageError("Give a PATCH.")
    # Or to repeat `drop fix` would delete fix-more.
    if short := next((it for it in names_in(patches) if it not in names), None):
        hint = f"`drop` takes only whole names, such as {context.registry.patch(short).name}"
        raise BadInput(f"there is no patch named {short!r}", hint=hint)
    return regroup(context, without(context.plan, names), names, None, dry_run)
