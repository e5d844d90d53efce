"""A plan as a numbered series of mails."""

from __future__ import annotations

import re
from collections.abc import Iterator
from graphlib import TopologicalSorter
from heapq import heappop, heappush

from patchkit.core.files import File, Overlay
from patchkit.core.graph import predecessors
from patchkit.core.model import Patch
from patchkit.core.planning.plan import Plan
from patchkit.core.planning.view import FileOrigin, PlacedHunk, View
from patchkit.formats.diff_writer import write_diff
from patchkit.formats.export_mail import write_exported
from patchkit.formats.patch_reader import name_from
from patchkit.formats.series import natural_order


def series_of(plan: Plan) -> dict[str, tuple[Patch, bytes]]:
    """By file name, in order. Each diff is against the tree that those before it leave."""
    steps = [step for step in _steps(plan) if step[1]]
    stems = _without_numbers([patch.name for patch, _, _ in steps])
    mails = {}
    for number, (patch, diff, text_diff) in enumerate(steps, 1):
        name = f"{number:0{max(4, len(str(len(steps))))}}-{name_from(stems[number - 1])}.patch"
        mails[name] = patch, write_exported(patch, f"{number}/{len(steps)}", diff, text_diff)
    return mails


def _without_numbers(names: list[str]) -> list[str]:
    """An imported series keeps its numbers in its names. A lone name like 64-bit is no such case."""
    is_numbered = len(names) > 1 and all(re.match(r"\d+[-_]", name) for name in names)
    number = r"\d+" if is_numbered else r"0\d+|\d{3,}"
    return [re.sub(rf"^(?:v\d+-)?(?:{number})[-_](?:0\d{{3}}-)*(?=.)", "", name) for name in names]


def _in_order(plan: Plan) -> Iterator[Patch]:
    """By name, 2 before 10, except that each patch waits for those in its `requires` and `after`."""
    sorter = TopologicalSorter({name: predecessors(patch) for name, patch in plan.patches.items()})
    sorter.prepare()
    ready: list[tuple[str, str]] = []
    while sorter.is_active():
        for name in sorter.get_ready():
            heappush(ready, (natural_order(name), name))
        _, name = heappop(ready)
        sorter.done(name)
        if name in plan.patches and plan.patches[name].is_applied:
            yield plan.patches[name]


def _steps(plan: Plan) -> Iterator[tuple[Patch, bytes, bytes]]:
    history: dict[FileOrigin, list[PlacedHunk]] = {}
    so_far: dict[str, File | None] = {}
    before = Overlay(plan.upstream, so_far)
    for patch in _in_order(plan):
        placed = plan.placed([patch.name])
        origins = dict.fromkeys(item.origin for item in placed)
        old = View(plan.base, [item for origin in origins for item in history.get(origin, ())])
        for item in placed:
            history.setdefault(item.origin, []).append(item)
        new = View(plan.base, [item for origin in origins for item in history[origin]])
        paths = [(old.path_of(origin), new.path_of(origin), origin) for origin in origins]
        changes: dict[str, File | None] = {source: None for source, _, _ in paths if source}
        changes |= {target: new.file(origin) for _, target, origin in paths if target}
        renames = {target: source for source, target, _ in paths if source and target and source != target}
        diff = write_diff(before, changes, renames)
        is_binary = b"\nGIT binary patch\n" in diff
        yield patch, diff, write_diff(before, changes, renames, as_text=True) if is_binary else diff
        so_far |= changes
