"""The result of `check`."""

from __future__ import annotations

from patchkit.core.messages import count
from patchkit.ops.check import CheckResult


def text(result: CheckResult) -> str:
    summary = f"{result.assigned}/{result.hunks} hunks assigned to {result.patches} patches"
    return summary if result.ok else f"check failed: {count(len(result.problems), 'problem')}\n{summary}"
