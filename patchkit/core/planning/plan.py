"""Every hunk of a registry, placed in upstream. Nothing is written until a plan has no problems."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple, Protocol

from patchkit.core import graph
from patchkit.core.errors import Finding, Problem
from patchkit.core.files import File, Snapshot
from patchkit.core.model import Edit, Hunk, Patch
from patchkit.core.planning.conflicts import Conflict, find_conflicts
from patchkit.core.planning.placing import place
from patchkit.core.planning.view import CachedUpstream, FileOrigin, PlacedHunk, View


class Placement(NamedTuple):
    patch: Patch
    placed: list[PlacedHunk]
    failed: list[tuple[Hunk, Problem]]
    sees: frozenset[str]
    after: frozenset[str]  # directly or not


class ReusablePlan(Protocol):
    base: CachedUpstream
    placements: dict[str, Placement]


class Plan:
    def __init__(
        self, upstream: Snapshot, patches: Iterable[Patch], *, like: ReusablePlan | None = None
    ) -> None:
        """Merged and parked patches may be given; they are known by name and change nothing.

        `like` is a plan on the same upstream, whose work is reused for the patches that are as they were.
        """
        self.upstream = upstream
        self.base: CachedUpstream = like.base if like else CachedUpstream(upstream)
        by_name = {patch.name: patch for patch in patches}
        lengths = graph.chain_lengths(by_name)
        self.patches = {name: by_name[name] for name in lengths}
        self.applied = [patch for patch in self.patches.values() if patch.is_applied]
        self._position = {name: number for number, name in enumerate(lengths)}
        self.placements: dict[str, Placement] = {}
        reused: set[str] = set()
        for name, patch in self.patches.items():
            known = like.placements.get(name) if like else None
            below = filter(by_name.__contains__, graph.predecessors(patch))
            if known and known.patch is patch and reused.issuperset(below):
                self.placements[name] = known
                reused.add(name)
            else:
                self.placements[name] = self._place(patch, lengths[name])

    def _place(self, patch: Patch, chain_length: int) -> Placement:
        sees = frozenset(patch.requires).union(*(self.placements[name].sees for name in patch.requires))
        named = [name for name in patch.after if name in self.patches]
        after = frozenset(named).union(*(self.placements[name].after for name in named))
        if not patch.is_applied:
            return Placement(patch, [], [], sees, after)
        view = View(self.base, self.placed(sees))
        return Placement(patch, *place(patch, chain_length, view, self.placed(after - sees)), sees, after)

    def part(self, names: Iterable[str]) -> Plan:
        """The plan of these patches and all that they require. Their lines keep their order."""
        return Plan(self.upstream, [self.patches[name] for name in self.closure(names)], like=self)

    def with_patches(self, *patches: Patch) -> Plan:
        """The plan with these patches added, or replacing those of the same names."""
        return Plan(self.upstream, [*self.patches.values(), *patches], like=self)

    def closure(self, names: Iterable[str]) -> frozenset[str]:
        """These patches and all that they require."""
        return frozenset().union(*(self.placements[name].sees | {name} for name in names))

    def requires(self, name: str, other: str) -> bool:
        return other in self.placements[name].sees

    def is_after(self, name: str, other: str) -> bool:
        return other in self.placements[name].after

    def placed(self, names: Iterable[str] | None = None) -> list[PlacedHunk]:
        """The hunks of exactly these patches, each after those that it builds on."""
        ordered = self.patches if names is None else sorted(names, key=self._position.__getitem__)
        return [item for name in ordered for item in self.placements[name].placed]

    def view(self, names: Iterable[str] | None = None) -> View:
        """The tree with these patches and what they require, where each line knows who wrote it."""
        return self._whole if names is None else View(self.base, self.placed(self.closure(names)))

    @cached_property
    def _whole(self) -> View:
        return View(self.base, self.placed())

    def changes(self, names: Iterable[str] | None = None, drop_marker: bytes = b"") -> dict[str, File | None]:
        """What these patches (default: all), with those they require, make of upstream's files."""
        return self.view(names).changes(drop_marker)

    def paths_of(self, name: str) -> set[str]:
        """A patch's files, by the names that they have with every patch applied."""
        return {self._whole.path_of(item.origin) or item.hunk.file for item in self.placements[name].placed}

    def conflicts(self, within: Iterable[FileOrigin] | None = None) -> list[Conflict]:
        history = self._whole.history
        return find_conflicts(history, self.requires, history if within is None else within)

    def placement_errors(self) -> list[Problem]:
        """Why hunks found no place, less those that only follow from a failure in a required patch."""
        return [problem for patch in self.applied for problem in self._placement_errors(patch)]

    @cached_property
    def problems(self) -> list[Problem]:
        return self.placement_errors() + [conflict.problem() for conflict in self.conflicts()]

    def check(self) -> Plan:
        if self.problems:
            raise Finding(self.problems)
        return self

    def _placement_errors(self, patch: Patch) -> Iterator[Problem]:
        _, _, failed, sees, _ = self.placements[patch.name]
        if parked := [name for name in patch.requires if self.patches[name].parked]:
            message = f"{patch.name} requires {parked[0]}, which is parked"
            hint = f"run `patchkit resolve {parked[0]}`"
            yield Problem(message, patch.place_of("requires"), hint, kind="parked", patches=(patch.name,))
        elif failed:
            broken = {hunk.file for name in sees for hunk, _ in self.placements[name].failed}
            for hunk, problem in failed:
                if hunk.file not in broken:
                    yield replace(problem, hint=self._unseen_writer(patch, hunk) or problem.hint)

    def _unseen_writer(self, patch: Patch, hunk: Hunk) -> str:
        """A hint for an anchor that is in another hunk's replacement."""
        if not isinstance(hunk, Edit):
            return ""
        for item in self._whole.history.get(FileOrigin(hunk.file), ()):
            other = item.hunk
            writes_it = isinstance(other, Edit) and hunk.anchor in other.replace
            if writes_it and hunk.anchor not in self.base.text(hunk.file).with_lf:
                if item.patch == patch.name:
                    return "this text comes from the same patch, whose hunks do not see each other: join them"
                if not self.requires(patch.name, item.patch):
                    return f'{item.patch} writes this text: add requires = ["{item.patch}"]'
        return ""
