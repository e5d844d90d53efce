"""The result of `resolve`."""

from __future__ import annotations

from patchkit.cli.render import terminal
from patchkit.ops.common.carrying import new_place, noteworthy_rows, tally_text
from patchkit.ops.common.paths import from_cwd
from patchkit.ops.resolve import ResolveResult

_MERGED = "{} is now merged; its cases stay."


def text(result: ResolveResult) -> str:
    rows = [f"{it.name} is resolved." if it.hunks else _MERGED.format(it.name) for it in result.finished]
    if result.patch:
        rows += [_MERGED.format(result.patch)] if result.merged else _rows(result, result.patch)
    elif result.ok:
        rows.append("No patch is parked.")
    return "\n".join([*rows, terminal.DRY_RUN] if result.dry_run else rows)


def _rows(result: ResolveResult, name: str) -> list[str]:
    conflicts = [hunk for hunk in result.hunks if hunk.is_stuck]
    return [
        *noteworthy_rows(name, result.hunks),
        *(f"{it.outcome.value}: {new_place(it)}: {it.note}" for it in conflicts),
        *(f"conflict markers from {from_cwd(str(place))} onwards" for place in result.markers),
        f"{name} is in the tree: {tally_text(result.hunks)}",
        f"Next: {'edit each conflict, then ' if conflicts else ''}`patchkit resolve --continue`.",
    ]
