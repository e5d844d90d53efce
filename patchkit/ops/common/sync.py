"""What `vendor`, `apply` and `revert` share: bringing a folder to a plan."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from patchkit.core.errors import Finding
from patchkit.core.model import Patch, tree_fingerprint
from patchkit.core.planning.options import unmet_requires, with_options
from patchkit.core.planning.plan import Plan
from patchkit.core.planning.repeats import already_upstream
from patchkit.ops.common.context import Context
from patchkit.ops.common.paths import from_cwd
from patchkit.ops.common.result import Result
from patchkit.tree.sync import KEEP_IT, SyncPlan, SyncStep


@dataclass(frozen=True, kw_only=True)
class SyncResult(Result):
    tree: Path
    files: Sequence[SyncStep]  # each has a `path` and an `action`
    dry_run: bool

    def _json(self) -> dict[str, Any]:
        files = [{"path": step.path, "action": step.action} for step in self.files]
        return {"tree": str(self.tree), "dry_run": self.dry_run, "files": files}


def fingerprints(patches: Iterable[Patch]) -> dict[str, str]:
    """A patch with no hunks is left out, as `save` deletes it."""
    return {patch.name: tree_fingerprint(patch) for patch in patches if patch.hunks}


def sync(
    context: Context, folder: Path, patched: bool, force: bool, dry_run: bool, options: Sequence[str] = ()
) -> SyncPlan:
    with context.writing(folder):
        plan = _chosen(context.plan, options) if patched else Plan(context.upstream, [])
        outdated = context.outdated() if patched and not force else []
        if problems := outdated or already_upstream(plan, context.registry.marker):
            raise Finding(problems)
        if patched:
            context.check_layout(context.plan)
        sync_plan = SyncPlan(folder, context.upstream, plan.changes(), context.registry.layout).check()
        if sync_plan.hand_edits and not force:
            elsewhere = f"make the change in a patch, then delete {from_cwd(folder)}"
            if sync_plan.state.in_place:
                elsewhere = "choose another folder"
            keep_it = context.resolving_hint(sync_plan) or KEEP_IT
            raise Finding(sync_plan.problems(keep_it if folder == context.registry.tree else elsewhere))
        if not dry_run:
            has_no_source = context.registry.source is None and folder == context.registry.tree
            sync_plan.write(fingerprints(plan.applied), revertible=has_no_source, options=options)
    return sync_plan


def _chosen(plan: Plan, options: Sequence[str]) -> Plan:
    """A fault in a patch that is left out stops nothing."""
    chosen = with_options(plan, options)
    if problems := [*chosen.problems, *unmet_requires(plan, options)]:
        raise Finding(problems)
    return chosen
