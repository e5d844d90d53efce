"""The result of `init`."""

from __future__ import annotations

from patchkit.ops.init import InitResult
from patchkit.registry.load import CONFIG


def text(result: InitResult) -> str:
    lines = [
        f"Wrote {result.registry / CONFIG}. Next: `patchkit import FILE...` for patches that you have,",
        "or `patchkit apply`, edit the tree, and `patchkit capture NAME -m SUBJECT`.",
    ]
    if result.example:
        lines.append(f"{result.example} is a first case for `patchkit verify`, to copy.")
    return "\n".join(lines)
