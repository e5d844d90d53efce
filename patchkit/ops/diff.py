"""`patchkit diff`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from patchkit.core.errors import BadInput
from patchkit.core.files import Changes, File, Overlay, Snapshot
from patchkit.core.layout.laid_out import LaidOut, lay_out_changes
from patchkit.core.layout.rules import Layout
from patchkit.core.messages import printable
from patchkit.core.renames import find_renames
from patchkit.formats.diff_writer import write_diff
from patchkit.ops.common.arguments import Names, StrPath, names_in
from patchkit.ops.common.context import Context
from patchkit.ops.common.result import Result


@dataclass(frozen=True, kw_only=True)
class DiffResult(Result):
    diff: bytes
    files: Sequence[str]
    on_top_of: Sequence[str]  # the patches that must be applied first

    def _json(self) -> dict[str, Any]:
        return {"on_top_of": [*self.on_top_of], "files": [*self.files], "diff": printable(self.diff)}


def diff(
    context: Context, patches: Names = (), *, tree: bool = False, from_: StrPath | None = None
) -> DiffResult:
    """All patches, or the named ones, as a diff that `git apply` takes. With `tree`, in the tree's terms."""
    context, names = context.with_upstream(from_), names_in(patches)
    for patch in map(context.registry.patch, names):
        if not patch.is_applied:
            raise BadInput(f"{patch.name} is {'parked' if patch.parked else 'merged'}, so it has no diff")
    plan = context.plan.check()
    chosen = set(names or plan.patches)
    below = [name for name in plan.closure(chosen) if plan.closure([name]).isdisjoint(chosen)]
    if below := sorted(name for name in below if plan.patches[name].is_applied):
        context.reporter.note(f"note: this applies on top of {', '.join(below)}")
    if between := sorted(
        name for name in plan.closure(chosen) - {*chosen, *below} if plan.patches[name].hunks
    ):
        context.reporter.note(f"note: this includes {', '.join(between)}, on which the named patches build")
    before: Snapshot = plan.view(below)
    changes, renames = plan.view(chosen).since(plan.view(below))
    if tree:
        before, changes, renames = _laid_out(context.registry.layout, before, changes)
    return DiffResult(diff=write_diff(before, changes, renames), files=sorted(changes), on_top_of=below)


def _laid_out(
    layout: Layout, before: Snapshot, changes: Changes
) -> tuple[Snapshot, dict[str, File | None], dict[str, str]]:
    LaidOut(layout, Overlay(before, changes)).check()
    old = LaidOut(layout, before).check()
    made = lay_out_changes(layout, before, changes)
    differing = {path: file for path, file in made.items() if file != old.get(path)}
    return old, differing, find_renames(old, differing)
