"""A plan that grows by one patch at a time. Each step looks only at the hunks near the new patch."""

from __future__ import annotations

from collections import ChainMap, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from typing import cast

from patchkit.core.editing.amend import amend, draft_edits
from patchkit.core.editing.reassign import reassign
from patchkit.core.errors import Finding
from patchkit.core.files import Changes, parent_folders
from patchkit.core.graph import closure, predecessors
from patchkit.core.model import Patch
from patchkit.core.planning.conflicts import find_conflicts
from patchkit.core.planning.plan import Plan
from patchkit.core.planning.view import FileOrigin, PlacedHunk, View, by_file
from patchkit.core.planning.weave import WovenText

_NEAR = 2  # lines


class IncrementalPlan:
    def __init__(self, plan: Plan) -> None:
        self.base = plan.base
        self._start_from(plan)

    def _start_from(self, plan: Plan) -> None:
        self.patches, self.placements = dict(plan.patches), dict(plan.placements)
        self.paths = set(plan.view())  # of the tree with every patch
        self._required = {name for patch in plan.patches.values() for name in predecessors(patch)}
        self._history: dict[FileOrigin, list[PlacedHunk]] = defaultdict(list)
        self._files_at: dict[str, dict[FileOrigin, None]] = defaultdict(
            dict
        )  # a folder's path ends in a slash
        self._woven: dict[FileOrigin, WovenText] = {}
        self._index(plan.placed())

    def whole(self) -> Plan:
        return Plan(self.base.files, self.patches.values(), like=self)

    def view(self, paths: Iterable[str], names: Collection[str] | None = None) -> View:
        """The tree with these patches (default: all). It is right only at these paths."""
        placed = self._placed_at(paths)
        if names is None:
            return View(self.base, placed, self._woven)
        return View(self.base, (item for item in placed if item.patch in names))

    def amend(
        self, patch: Patch, edits: Changes, seen: Collection[str] | None, renames: Mapping[str, str] | None
    ) -> None:
        """Add these edits to the patch, as the function `amend` does."""
        known = self.placements.get(patch.name)
        if patch.name in self._required or (known and known.placed):  # hunks in any file may be written anew
            self._start_from(amend(self.whole(), patch, edits, seen, renames))
            return
        if seen is None:
            with suppress(Finding):  # the patches further off may be what it needs
                if self._amend_among_neighbours(patch, edits, renames):
                    return
        part = self._part(patch, self._placed_at(edits))
        within = None if seen is None else [name for name in part.patches if name in seen]
        self._take(amend(part, patch, edits, within, renames), patch.name)

    def _amend_among_neighbours(
        self, patch: Patch, edits: Changes, renames: Mapping[str, str] | None
    ) -> bool:
        """For edits to lines alone. The outcome is kept only if it holds among all hunks of its files."""
        view = self.view(edits)
        drafts, undone = draft_edits(view, patch.name, edits, renames)
        if not all(draft.change for draft in drafts):
            return False
        part = self._part(patch, (item for draft in drafts for item in _neighbours(view, draft)))
        grown = reassign(part, [*part.placed(), *drafts], [patch.name], part.patches, undone)
        placed = by_file(grown.placed([patch.name]))
        if not all(item.change for items in placed.values() for item in items):
            return False
        woven = {
            origin: view.woven(origin).extended([item.change for item in items if item.change])
            for origin, items in placed.items()
        }
        history = {origin: [*view.history.get(origin, ()), *items] for origin, items in placed.items()}
        placements = ChainMap(grown.placements, self.placements)
        made = {view.path_of(origin): it.text.data for origin, it in woven.items()}
        if made != {path: file and file.data for path, file in edits.items()}:
            return False
        if find_conflicts(history, lambda name, other: other in placements[name].sees, history):
            return False
        self._take(grown, patch.name)
        self._woven |= woven
        return True

    def _placed_at(self, paths: Iterable[str]) -> list[PlacedHunk]:
        """The hunks of each file that is or was at one of the paths, or in its way."""
        places = (place for path in sorted(paths) for place in (path, f"{path}/", *parent_folders(path)))
        origins = {origin: None for place in places for origin in self._files_at.get(place, ())}
        return [item for origin in origins for item in self._history[origin]]

    def _part(self, patch: Patch, others: Iterable[PlacedHunk]) -> Plan:
        """A plan of the patch, the patches of these hunks, and all that their places depend on."""
        names = closure(self.patches, {*predecessors(patch), *(item.patch for item in others)}, predecessors)
        return Plan(self.base.files, [*(self.patches[name] for name in names), patch], like=self)

    def _take(self, part: Plan, name: str) -> None:
        self.patches[name], self.placements[name] = part.patches[name], part.placements[name]
        self._required.update(predecessors(part.patches[name]))
        placed = part.placed([name])
        paths = {path for item in placed if not item.change for path in item.hunk.paths}
        before = self.view(paths)
        self._index(placed)
        for item in placed:
            self._woven.pop(item.origin, None)
        after = self.view(paths)
        touched = before.touched.keys() | after.touched.keys()
        self.paths ^= {path for path in touched if (path in before) != (path in after)}

    def _index(self, placed: Iterable[PlacedHunk]) -> None:
        for item in placed:
            self._history[item.origin].append(item)
            for path in item.hunk.paths:
                for place in (path, *(f"{folder}/" for folder in parent_folders(path))):
                    self._files_at[place][item.origin] = None


def _neighbours(view: View, draft: PlacedHunk) -> Iterator[PlacedHunk]:
    """The hunks beside a draft's lines, and those that concern its whole file."""
    assert draft.splice
    woven = view.woven(draft.origin)
    top, bottom = (
        cast(int, woven.key(line)[0]) for line in (draft.splice.start - 1 - _NEAR, draft.splice.end + _NEAR)
    )
    for item in view.history.get(draft.origin, ()):
        keys = item.change and (item.change.removed or item.change.added)
        if not keys or (keys[0] < (bottom + 1,) and keys[-1] >= (top,)):
            yield item
