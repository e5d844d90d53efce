"""The result of `backport`."""

from __future__ import annotations

from patchkit.cli.render import terminal
from patchkit.core.messages import count
from patchkit.ops.backport import Backported, BackportResult


def text(result: BackportResult) -> str:
    rows = [*map(_row, result.commits)]
    if result.dry_run:
        rows.append(terminal.DRY_RUN)
    elif any(it.patch for it in result.commits):
        rows.append("Next: `patchkit apply`, and build.")
    return "\n".join(rows)


def _row(it: Backported) -> str:
    if it.patch is None:
        return f"{it.entry.id[:9]} is carried already"
    below = f", and requires {', '.join(it.patch.requires)}" if it.patch.requires else ""
    return f"{it.entry.id[:9]} is now {it.patch.name}, with {count(len(it.patch.hunks), 'hunk')}{below}"
