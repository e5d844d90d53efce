"""A plan as a numbered series of mails."""

from __future__ import annotations

from collections.abc import Iterator

from patchkit.core.files import File, Overlay
from patchkit.core.model import Patch
from patchkit.core.plan import Plan
from patchkit.core.view import Origin, Placed, View
from patchkit.formats.diff_writer import write_diff
from patchkit.formats.exported import write_exported
from patchkit.formats.incoming import name_from


def series_of(plan: Plan) -> dict[str, tuple[Patch, bytes]]:
    """By file name, in order. Each diff is against the tree that those before it leave."""
    steps = [step for step in _steps(plan) if step[1]]
    mails = {}
    for number, (patch, diff, text_diff) in enumerate(steps, 1):
        name = f"{number:0{max(4, len(str(len(steps))))}}-{name_from(patch.name)}.patch"
        mails[name] = patch, write_exported(patch, f"{number}/{len(steps)}", diff, text_diff)
    return mails


def _steps(plan: Plan) -> Iterator[tuple[Patch, bytes, bytes]]:
    history: dict[Origin, list[Placed]] = {}
    so_far: dict[str, File | None] = {}
    before = Overlay(plan.upstream, so_far)
    for patch in plan.applied:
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
