"""What `bisect` found, for a terminal."""

from __future__ import annotations

from patchkit.ops.bisect import BisectResult


def text(result: BisectResult) -> str:
    if not result.candidates:
        return ""
    old, lines = next(iter(result.tried.values())), []
    for entry in result.candidates:
        outcome = result.tried[entry]
        change = f"from {old.words} to {outcome.words}" if outcome.runs else "skipped"
        detail = (outcome.detail or old.detail).partition("\n")[0]
        lines += [entry.title, f"  {change}: {detail}".removesuffix(": ")]
    return "\n".join(lines)
