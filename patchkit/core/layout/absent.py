"""What the registry names, and the tree goes without."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from functools import cache
from posixpath import basename, dirname

from patchkit.core.errors import Place, Problem
from patchkit.core.layout.laid_out import LaidOut
from patchkit.core.layout.needs import PlacedSources, is_source, names_in
from patchkit.core.layout.rules import Layout, has_wildcard
from patchkit.core.messages import printable
from patchkit.core.model import Content, Edit, Patch
from patchkit.core.planning.plan import Plan
from patchkit.core.planning.view import PlacedHunk

PLACE_IT = "give the file a [[layout]]; or, if the tree can do without it, name it in `unneeded`"


def absent_patches(layout: Layout, plan: Plan) -> list[Patch]:
    def changes_tree(item: PlacedHunk) -> bool:
        hunk, path = item.hunk, plan.view().path_of(item.origin) or item.hunk.file
        if not layout.inlined.isdisjoint([path, *hunk.paths]):
            return True
        if not isinstance(hunk, Edit):
            return bool(layout.all_targets([path, *hunk.paths]))
        rewrite = layout.rewritten
        return any(rewrite(it, hunk.anchor) != rewrite(it, hunk.replace) for it in layout.targets(path))

    placed = ((patch, plan.placements[patch.name].placed) for patch in plan.applied if not layout.is_plain)
    return [patch for patch, hunks in placed if hunks and not any(map(changes_tree, hunks))]


def absence_problems(layout: Layout, plan: Plan) -> Iterator[Problem]:
    """A change to an `unneeded` file is there for its pull request alone."""
    absent, tree = {patch.name for patch in absent_patches(layout, plan)}, LaidOut(layout, plan.view())
    named = cache(lambda: _named_by_patches(layout, plan))
    for patch in () if layout.is_plain else plan.applied:
        is_absent = patch.name in absent
        paths = plan.paths_of(patch.name) if is_absent else _missed(tree, plan, patch, named)
        if paths := {path for path in paths if not layout.is_unneeded(path)}:
            cause, hint = f"it has no place for {', '.join(sorted(paths))}", PLACE_IT
            if layout.all_targets(paths):
                cause, hint = "the rewrites undo its change", "correct the [[rewrite]], or drop the patch"
            fault = f"no byte of {patch.name} is" if is_absent else f"part of {patch.name} is not"
            message = f"{fault} in the tree: {cause}"
            yield Problem(message, patch.place, hint, kind="not-in-tree", patches=(patch.name,))


def _missed(tree: LaidOut, plan: Plan, patch: Patch, named: Callable[[], set[str]]) -> Iterator[str]:
    """Its files that the tree lacks, less those that have nothing to do with the tree, such as a test."""
    layout, view = tree.layout, plan.view()
    for item in plan.placements[patch.name].placed:
        if (path := view.path_of(item.origin)) and layout.lacks(path):
            was_placed = layout.targets(item.origin.path) or layout.keeps_out(path)
            is_beside = is_source(path) and dirname(path) in tree.folders
            if was_placed or is_beside or basename(path) in named():
                yield path


def _named_by_patches(layout: Layout, plan: Plan) -> set[str]:
    placed = (it for it in plan.placed() if layout.targets(plan.view().path_of(it.origin) or ""))
    added = (b"".join(it.splice.lines) if it.splice else it.hunk for it in placed)
    texts = (it.data if isinstance(it, Content) else it for it in added)
    return names_in(it for it in texts if isinstance(it, bytes))


def kept_out_by_chance(layout: Layout, plan: Plan, on_disk: Collection[str]) -> Iterator[Problem]:
    """Sources that a wildcard in `ours` covers, and that no file of the user's stands in for."""
    named = Layout(layout.entries, ours=[it for it in layout.ours if not has_wildcard(it)])
    for path in sorted(filter(is_source, plan.view())) if named.ours != layout.ours else ():
        targets = named.targets(path) if layout.lacks(path) else []
        if targets and not any(it in on_disk for it in targets):
            message = f"a wildcard in `ours` keeps upstream's {path} out, and the tree has no {targets[0]}"
            hint = f'add "!/{targets[0]}" to `ours`; or, if the tree can do without it, name it in `unneeded`'
            yield Problem(message, layout.place, hint, kind="layout")


def binary_sources(tree: LaidOut) -> Iterator[Problem]:
    """A source in UTF-16, or with a stray NUL, would keep the names that a rewrite is to change."""
    for target in filter(is_source, tree):
        if (rewrites := tree.layout.rewrites_of(target)) and (file := tree[target]).is_binary:
            for it in [it for it in rewrites if it.is_in(file.data.replace(b"\0", b""))][:1]:
                message = f"{target} has {printable(it.old)!r}, and a NUL byte keeps it out of the rewrite"
                hint = "make it plain text in a patch, or leave it out of `files`"
                yield Problem(message, it.place, hint, kind="rewrite")


def renamed_includes(tree: LaidOut, ours: Collection[str]) -> Iterator[Problem]:
    """Includes that a rewrite leads away from a placed header, since it renames no file."""
    layout = tree.layout
    for need in PlacedSources(tree, tree, ours).needs(()):
        if need.is_renamed and layout.targets(need.missing) and not layout.is_unneeded(need.missing):
            message = f"after the rewrites, {Place(need.target, need.line)} does not find {need.missing}"
            hint = "place it under the new name; or, if your build finds it, name it in `unneeded`"
            yield Problem(message, layout.place, hint, kind="rewrite")
