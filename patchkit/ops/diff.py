"""`patchkit diff`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from patchkit.core.errors import BadInput
from patchkit.core.files import Changes, File, Overlay, Snapshot
from patchkit.core.layout.laid_out import LaidOut, lay_out_changes
from patchkit.core.layout.rules import Layout
from patchkit.core.messages import printable
from patchkit.core.renames import find_renames
from patchkit.core.urls import without_logins
from patchkit.formats.diff_writer import write_diff
from patchkit.formats.range_diff import PatchDifference, range_diff, settings_diff
from patchkit.ops.common.arguments import Names, StrPath, UsageError, names_in, patch_names
from patchkit.ops.common.context import Context
from patchkit.ops.common.earlier_registry import plan_at
from patchkit.ops.common.result import Result
from patchkit.registry.load import CONFIG


@dataclass(frozen=True, kw_only=True)
class DiffResult(Result):
    diff: bytes
    files: Sequence[str]
    on_top_of: Sequence[str]  # the patches that must be applied first

    def _json(self) -> dict[str, Any]:
        return {"on_top_of": [*self.on_top_of], "files": [*self.files], "diff": printable(self.diff)}


@dataclass(frozen=True, kw_only=True)
class RangeDiffResult(Result):
    old: str | None  # the two pins, each a SPEC without any login
    new: str | None
    patches: Sequence[PatchDifference]
    settings: str  # a diff of upstream.toml, less the pin

    def _json(self) -> dict[str, Any]:
        patches = [it._asdict() for it in self.patches]
        return {"from": self.old, "to": self.new, "settings": self.settings, "patches": patches}


def diff(
    context: Context,
    patches: Names = (),
    *,
    tree: bool = False,
    since: str | None = None,
    from_: StrPath | None = None,
) -> DiffResult | RangeDiffResult:
    """All patches, or the named ones, as a diff that `git apply` takes. With `tree`, in the tree's terms.

    With `since`, how they changed since that commit of the repository that the registry is in.
    """
    if since is not None:
        if tree:
            raise UsageError("Give --since or --tree, not both.")
        return _since(context.with_upstream(from_), since, names_in(patches))
    context, names = context.with_upstream(from_), patch_names(context.registry, patches)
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


def _since(context: Context, revision: str, names: Sequence[str]) -> RangeDiffResult:
    before, source, config = plan_at(context, revision)
    both = context.registry._replace(patches={**before.patches, **context.registry.patches})
    chosen = patch_names(both, names) or both.patches
    old, new = (without_logins(it.spec(Path())) if it else None for it in (source, both.source))
    patches = [it for it in range_diff(before, context.plan) if it.name in chosen]
    settings = "" if names else settings_diff(config, context.registry.files[CONFIG])
    return RangeDiffResult(old=old, new=new, patches=patches, settings=settings)


def _laid_out(
    layout: Layout, before: Snapshot, changes: Changes
) -> tuple[Snapshot, dict[str, File | None], dict[str, str]]:
    LaidOut(layout, Overlay(before, changes)).check()
    old = LaidOut(layout, before).check()
    made = lay_out_changes(layout, before, changes)
    differing = {path: file for path, file in made.items() if file != old.get(path)}
    return old, differing, find_renames(old, differing)
