"""The result of `mv`, `drop` or `squash`."""

from __future__ import annotations

from patchkit.cli.render import editing, terminal
from patchkit.ops.common.regrouping import RegroupResult


def text(result: RegroupResult, verb: str) -> str:
    lines = [f"{name}: {verb} {result.to or ''}".rstrip() for name in result.removed]
    if result.patches:
        lines.append(editing.text(result))
    elif result.dry_run:
        lines.append(terminal.DRY_RUN)
    if result.still_in_tree and not result.dry_run:
        lines.append(f"Next: `patchkit apply` takes {', '.join(result.still_in_tree)} out of the tree.")
    return "\n".join(lines)
