"""Patches that fit upstream and yet change no byte of the tree."""

from __future__ import annotations

from patchkit.core.errors import Problem
from patchkit.core.layout.rules import Layout
from patchkit.core.model import Edit, Patch
from patchkit.core.planning.plan import Plan
from patchkit.core.planning.view import PlacedHunk

PLACE_IT = "give the file a [[layout]]; or, if the tree can do without it, name it in `unneeded`"


def absent_patches(layout: Layout, plan: Plan) -> list[Patch]:
    def changes_tree(item: PlacedHunk) -> bool:
        hunk, path = item.hunk, plan.view().path_of(item.origin) or item.hunk.file
        if not isinstance(hunk, Edit):
            return bool(layout.all_targets([path, *hunk.paths]))
        rewrite = layout.rewritten
        return any(rewrite(it, hunk.anchor) != rewrite(it, hunk.replace) for it in layout.targets(path))

    placed = ((patch, plan.placements[patch.name].placed) for patch in plan.applied if not layout.is_plain)
    return [patch for patch, hunks in placed if hunks and not any(map(changes_tree, hunks))]


def absence_problems(layout: Layout, plan: Plan) -> list[Problem]:
    """One that changes only `unneeded` files is there for its pull request alone."""
    problems = []
    for patch in absent_patches(layout, plan):
        if paths := sorted(path for path in plan.paths_of(patch.name) if not layout.is_unneeded(path)):
            cause, hint = f"it has no place for {', '.join(paths)}", PLACE_IT
            if layout.all_targets(paths):
                cause, hint = "the rewrites undo its change", "correct the [[rewrite]], or drop the patch"
            message = f"no byte of {patch.name} is in the tree: {cause}"
            problems.append(Problem(message, patch.place, hint, kind="not-in-tree", patches=(patch.name,)))
    return problems
