"""The result of `diff --since`."""

from __future__ import annotations

from textwrap import indent

from patchkit.ops.diff import RangeDiffResult

_SIGNS = {"same": "=", "changed": "!", "added": ">", "removed": "<"}


def text(result: RangeDiffResult) -> str:
    rows = [f"upstream: {result.old or 'none'} -> {result.new or 'none'}"] if result.old != result.new else []
    if result.settings:
        rows.append(f"! upstream.toml\n{indent(result.settings, '    ')}".rstrip("\n"))
    for it in result.patches:
        rows.append(f"{_SIGNS[it.change]} {it.name}\n{indent(it.diff, '    ')}".rstrip("\n"))
    return "\n".join(rows)
