"""The result of `resolve`."""

from __future__ import annotations

from patchkit.cli.render import terminal
from patchkit.cli.render.bump import tally_text
from patchkit.ops.common.carrying import new_place, noteworthy_rows
from patchkit.ops.common.paths import from_cwd
from patchkit.ops.resolve import ResolveResult


def text(result: ResolveResult) -> str:
    rows = [f"{result.patch} is now merged; its cases stay."] if result.merged else _rows(result)
    return "\n".join([*rows, terminal.DRY_RUN] if result.dry_run else rows)


def _rows(result: ResolveResult) -> list[str]:
    name = result.patch
    conflicts = [hunk for hunk in result.hunks if hunk.is_stuck]
    return [
        *noteworthy_rows(name, result.hunks),
        *(f"{it.outcome.value}: {new_place(it)}: {it.note}" for it in conflicts),
        *(f"conflict markers from {from_cwd(str(place))} onwards" for place in result.markers),
        f"{name} is in the tree: {tally_text(result.hunks)}",
        f"Next: {'edit each conflict, then ' if conflicts else ''}`patchkit capture {name}`.",
    ]
