"""Carrying the hunks of one file to some versions of a few files, which is much quicker than a bump."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from patchkit.core import graph
from patchkit.core.carry.patches import carry
from patchkit.core.carry.results import HunkResult
from patchkit.core.files import Snapshot
from patchkit.core.model import Hunk
from patchkit.core.planning.plan import Plan


def carry_file(
    plan: Plan, path: str, paths: Iterable[str], new: Snapshot, marker: bytes
) -> dict[tuple[str, Hunk], HunkResult]:
    """By patch and hunk. `path` is the file's first name, and both upstreams have only the `paths`."""
    placed = [item for item in plan.placed() if item.origin.path == path]
    hunks = {(item.patch, item.hunk) for item in placed}
    patches = (
        replace(patch, hunks=tuple(hunk for hunk in patch.hunks if (name, hunk) in hunks))
        for name in graph.closure(plan.patches, {item.patch for item in placed}, graph.predecessors)
        for patch in [plan.patches[name]]
    )
    part = Plan({it: plan.base.file(it) for it in paths if it in plan.upstream}, patches)
    results = () if part.problems else carry(part, new, marker).values()
    return {(result.patch.name, it.hunk): it for result in results for it in result.hunks}
