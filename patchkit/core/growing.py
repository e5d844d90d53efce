"""A plan that takes one patch after another, each at the cost of the files that it touches."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

from patchkit.core.files import parent_folders
from patchkit.core.model import Patch, Rename
from patchkit.core.plan import Placement, Plan
from patchkit.core.view import Origin


class Growing:
    def __init__(self, plan: Plan) -> None:
        self.base = plan.base
        self.placements: dict[str, Placement] = {}
        self.paths = set(plan.view())  # of the tree with every patch
        # Nothing is ever taken out of these: a patch too many in a part does no harm.
        self._files_at: dict[str, set[Origin]] = defaultdict(set)  # a folder's path ends in a slash
        self._patches_in: dict[Origin, set[str]] = defaultdict(set)
        self._required: set[str] = set()
        self._learn(plan)

    def whole(self) -> Plan:
        return self._plan(self.placements)

    def part(self, patch: Patch, paths: Iterable[str]) -> Plan:
        """A smaller plan in which `absorb` gives the patch the same hunks for edits to these paths."""
        known = self.placements.get(patch.name)
        if patch.name in self._required or (known and known.placed):
            return self.whole()  # hunks in other files may be written anew
        places = {place for path in paths for place in (path, f"{path}/", *parent_folders(path))}
        origins = {origin for place in places for origin in self._files_at.get(place, ())}
        names = {name for name in (patch.name, *patch.requires) if name in self.placements}
        names = names.union(*(self._patches_in[origin] for origin in origins))
        return self._plan(names.union(*(self.placements[name].sees for name in names)))

    def take(self, part: Plan, grown: Plan) -> None:
        """`grown` is what became of a part."""
        before, after = part.view(), grown.view()
        touched = before.touched.keys() | after.touched.keys()
        self.paths ^= {path for path in touched if (path in before) != (path in after)}
        self._learn(grown)

    def _plan(self, names: Iterable[str]) -> Plan:
        return Plan(self.base.files, (self.placements[name].patch for name in names), like=self)

    def _learn(self, plan: Plan) -> None:
        for name, placement in plan.placements.items():
            if self.placements.get(name) is placement:
                continue
            self.placements[name] = placement
            self._required.update(placement.patch.requires)
            for item in placement.placed:
                self._patches_in[item.origin].add(name)
                for path in {
                    item.hunk.file,
                    item.hunk.to if isinstance(item.hunk, Rename) else item.hunk.file,
                }:
                    for place in (path, *(f"{folder}/" for folder in parent_folders(path))):
                        self._files_at[place].add(item.origin)
