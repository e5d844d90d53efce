"""`patchkit status`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Any

from patchkit.core.editing.selection import kind_of, name_of
from patchkit.core.layout.absent import absence_problems, absent_patches
from patchkit.core.layout.rules import Layout
from patchkit.core.model import Patch, tree_fingerprint
from patchkit.core.planning.plan import Plan
from patchkit.ops.common.arguments import Names, StrPath, names_in
from patchkit.ops.common.context import Context
from patchkit.ops.common.result import Result
from patchkit.tree.sync import SyncPlan


class PatchState(str, Enum):
    """What the tree holds of a patch."""

    APPLIED = "applied"
    NOT_APPLIED = "not applied"
    NOT_IN_TREE = "not in tree"
    OUT_OF_DATE = "out of date"
    EDITED = "edited"
    BROKEN = "broken"
    PARKED = "parked"
    MERGED = "merged"


@dataclass(frozen=True, kw_only=True)
class StatusResult(Result):
    patches: Sequence[Patch]
    states: Mapping[str, PatchState]
    options: Sequence[str]  # those that the tree was applied with
    hand_edits: Sequence[str]
    removed: Sequence[str]  # patches that the tree has, and the registry no longer
    resolving: str | None  # the parked patch that the hand edits belong to

    @property
    def ok(self) -> bool:
        """To show a problem is no failure of `status`."""
        return True

    def _json(self) -> dict[str, Any]:
        patches = [_patch_json(patch, self.states[patch.name]) for patch in self.patches]
        return {
            "patches": patches,
            "options": [*self.options],
            "hand_edits": [*self.hand_edits],
            "removed": [*self.removed],
            "resolving": self.resolving,
            "problems": [],
        }


def status(context: Context, patches: Names = (), *, from_: StrPath | None = None) -> StatusResult:
    """The state of each patch, or of the named ones."""
    context = context.with_upstream(from_)
    chosen = [*map(context.registry.patch, names_in(patches) or context.registry.patches)]
    plan = context.plan
    held = context.in_tree(plan)
    sync_plan = context.sync_plan(held) if context.has_tree else None
    removed = sorted(sync_plan.state.patches.keys() - plan.patches.keys()) if sync_plan else []
    for name in removed:
        context.reporter.note(
            f"note: {name} is gone from the registry; `patchkit apply` takes it out of the tree"
        )
    return StatusResult(
        patches=chosen,
        states=_states(context.registry.layout, plan, held, sync_plan),
        options=sorted(context.options),
        hand_edits=[*(step.path for step in sync_plan.hand_edits), *sync_plan.untracked] if sync_plan else [],
        removed=removed,
        resolving=context.being_resolved(sync_plan),
        problems=[*(plan.problems or context.layout_problems(plan))],
    )


def _states(layout: Layout, plan: Plan, held: Plan, sync_plan: SyncPlan | None) -> dict[str, PatchState]:
    broken = {name for problem in plan.problems for name in problem.patches}
    absent = {patch.name for patch in absent_patches(layout, plan)}
    absent |= {name for problem in absence_problems(layout, plan) for name in problem.patches}
    edited = {step.path for step in sync_plan.hand_edits} if sync_plan else set()
    stale = set(sync_plan.out_of_date) if sync_plan else set()
    recorded = sync_plan.state.patches if sync_plan else {}

    def state(patch: Patch) -> PatchState:
        if not patch.is_applied:
            return PatchState.PARKED if patch.parked else PatchState.MERGED
        if patch.name in broken:
            return PatchState.BROKEN
        if patch.name in absent:
            return PatchState.NOT_IN_TREE
        if patch.name not in held.patches:
            return PatchState.OUT_OF_DATE if patch.name in recorded else PatchState.NOT_APPLIED
        paths = sync_plan.placed.made_from(held.paths_of(patch.name)) if sync_plan else set()
        as_recorded = recorded.get(patch.name) == tree_fingerprint(patch)
        if sync_plan and paths.isdisjoint(stale | edited):
            return PatchState.APPLIED
        if as_recorded and sync_plan and _has_other_rules(sync_plan, paths & stale):
            return PatchState.OUT_OF_DATE
        if as_recorded and (not sync_plan or paths.isdisjoint(sync_plan.reset)):
            return PatchState.EDITED if paths & edited else PatchState.APPLIED
        return (
            PatchState.OUT_OF_DATE if patch.name in recorded and not as_recorded else PatchState.NOT_APPLIED
        )

    return {name: state(patch) for name, patch in plan.patches.items()}


def _has_other_rules(sync_plan: SyncPlan, paths: set[str]) -> bool:
    """Whether these files were last written with other rewrites, or had no place then."""
    state, layout = sync_plan.state, sync_plan.layout
    is_rewritten = state.rewrites != layout.rewrites_fingerprint
    return any(is_rewritten or (layout.entries and it not in state.files) for it in paths)


def _patch_json(patch: Patch, state: PatchState) -> dict[str, Any]:
    return {
        "name": patch.name,
        "subject": patch.subject,
        "status": patch.status.value,
        "state": state.value,
        "requires": list(patch.requires),
        "after": list(patch.after),
        "when": patch.when or None,
        "hunks": [
            {
                "file": it.file,
                "kind": kind_of(it),
                "line": it.place and it.place.line,
                "key": name_of(patch, it),
            }
            for it in patch.hunks
        ],
    }
