"""The result of `init`."""

from __future__ import annotations

from patchkit.core.messages import count
from patchkit.ops.common.editing import first_few
from patchkit.ops.init import InitResult
from patchkit.registry.load import CONFIG


def text(result: InitResult) -> str:
    lines = [
        f"Wrote {result.registry / CONFIG}. Next: `patchkit import FILE...` for patches that you have,",
        "or `patchkit apply`, edit the tree, and `patchkit capture NAME -m SUBJECT`.",
    ]
    if layout := result.layout:
        rules = f"{len(layout.entries)} [[layout]], {len(layout.rewrites)} [[rewrite]]"
        patches = count(len(result.patches), "patch")
        lines = [f"Wrote {result.registry / CONFIG}. {rules} and {patches} give the tree byte for byte."]
        if result.ours:
            lines.append(f"`ours` names {count(len(result.ours), 'file')} not copied from upstream:")
            lines += [f"  {path}" for path in first_few([*result.ours])]
    if result.example:
        lines.append(f"{result.example} is a first case for `patchkit verify`, to copy.")
    return "\n".join(lines)
