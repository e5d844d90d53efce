"""`patchkit squash`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from patchkit.core.editing import squashing
from patchkit.core.errors import BadInput, Problem
from patchkit.core.model import UNASSIGNED, Patch
from patchkit.ops.common.arguments import Names, UsageError, patch_names, receiver_name
from patchkit.ops.common.context import Context
from patchkit.ops.common.editing import builds_on_local, receiving_patch, refuse_new_need_of_option
from patchkit.ops.common.regrouping import RegroupResult, regroup


def squash(
    context: Context, patches: Names, *, to: str, message: str | None = None, dry_run: bool = False
) -> RegroupResult:
    """Fold patches into one. The patched tree stays the same."""
    registry, to = context.registry, receiver_name(context.registry, to, message)
    sources = [registry.patches[name] for name in patch_names(registry, patches) if name != to]
    if not sources:
        raise UsageError("Give a PATCH other than the one after --to.")
    if to == UNASSIGNED:
        raise BadInput(f"{UNASSIGNED} is not a patch", hint="`patchkit assign` moves hunks to it")
    plan = context.plan.check()
    target = receiving_patch(plan, to, message)
    if to not in plan.patches:
        target = replace(sources[0], name=to, subject=target.subject, body="", hunks=())
    _require_alike(sources, target)
    names = [patch.name for patch in sources]
    folded = squashing.squash(plan, names, target)
    refuse_new_need_of_option(plan, folded, "squash fewer patches")
    context.reporter.warn(_lost(sources, target))
    if target.gets_branch:
        added = [name for name in folded.patches[to].requires if name not in target.requires]
        context.reporter.warn(builds_on_local(folded, folded.patches[to], added))
    return regroup(context, folded, names, to, dry_run)


def _require_alike(sources: Sequence[Patch], target: Patch) -> None:
    for patch in sources:
        if not patch.is_applied:
            hint = (
                f"run `patchkit resolve {patch.name}` first" if patch.parked else "`patchkit drop` deletes it"
            )
            raise BadInput(f"{patch.name} is {'parked' if patch.parked else 'merged'}", patch.place, hint)
        if patch.when != target.when:
            message = f"{patch.name} and {target.name} differ in `when`, so the tree would change"
            raise BadInput(message, patch.place_of("when"), "give them the same one first")


def _lost(sources: Sequence[Patch], target: Patch) -> Iterator[Problem]:
    """One patch has one status, one reason and one pull request."""
    for patch in (patch for patch in sources if patch.name != UNASSIGNED):
        said = [it for it in (patch.pr, patch.reason) if it not in ("", target.pr, target.reason)]
        if said or patch.gets_branch != target.gets_branch:
            fate = f"{target.status.value} and {'goes upstream' if target.gets_branch else 'gets no branch'}"
            message = f"{patch.name} was {patch.status.value}, but {target.name} is {fate}"
            yield Problem(message, detail="\n".join(said), kind="left-out", patches=(target.name,))
