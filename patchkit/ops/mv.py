"""`patchkit mv`."""

from __future__ import annotations

from patchkit.core.editing.renaming import rename
from patchkit.core.errors import BadInput
from patchkit.core.model import UNASSIGNED
from patchkit.ops.common.context import Context
from patchkit.ops.common.regrouping import RegroupResult, regroup
from patchkit.registry.save import check_new_names


def mv(context: Context, old: str, new: str, *, dry_run: bool = False) -> RegroupResult:
    """Rename a patch. The patched tree stays the same."""
    patches, old = context.registry.patches, context.registry.patch(old).name
    if UNASSIGNED in (old, new):
        raise BadInput(f"{UNASSIGNED} is not a patch", hint="`patchkit assign` moves hunks to and from it")
    if new in patches:
        hint = "" if new == old else f"`{context.command_line('squash', old, '--to', new)}` joins them"
        raise BadInput(f"there is already a patch {new!r}", patches[new].place, hint)
    if new.lower() == old.lower():  # on Windows and macOS the two would be one file
        raise BadInput(f"only letter case sets {new} apart from {old}", hint="go by way of a third name")
    check_new_names(patches, [new])
    renamed = rename(context.plan.check(), old, new)
    return regroup(context, renamed, [old], new, dry_run)
