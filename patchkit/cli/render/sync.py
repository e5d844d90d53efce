"""The files that `vendor`, `apply` or `revert` wrote."""

from __future__ import annotations

from patchkit.core.messages import count
from patchkit.ops.common.paths import from_cwd
from patchkit.ops.common.sync import SyncResult

_MOST_CREATED = 20


def text(result: SyncResult, summary: str) -> str:
    """The many files of a new tree are counted, not listed."""
    created = sum(step.action == "create" for step in result.files)
    is_new = created > _MOST_CREATED
    rows = [
        f"{step.action}  {step.path}" for step in result.files if not (is_new and step.action == "create")
    ]
    if is_new:
        rows.append(f"create  {count(created, 'file')}")
    verb = "to change" if result.dry_run else "changed"
    outcome = f"{count(len(result.files), 'file')} {verb}" if result.files else "up to date"
    return "\n".join([*rows, f"{from_cwd(result.tree)}: {summary}, {outcome}"])
