"""For operations that edit patches: the patch that receives hunks, and what changed."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from patchkit.core.errors import BadInput, Finding, Problem
from patchkit.core.messages import did_you_mean
from patchkit.core.model import UNASSIGNED, Content, Delete, Hunk, Patch, Rename
from patchkit.core.planning.options import unmet_requires
from patchkit.core.planning.plan import Plan
from patchkit.ops.common.context import Context
from patchkit.ops.common.result import Result
from patchkit.registry.load import Registry
from patchkit.registry.save import check_new_names, head_text
from patchkit.registry.toml_sections import comments

_LISTED = 10


@dataclass(frozen=True)
class PatchChange:
    old: Patch  # empty, if the patch is new
    new: Patch
    new_file_hunks: Sequence[Hunk]  # those that create, delete or rename a file, as no hunk did before

    @property
    def counts(self) -> dict[str, int]:
        """Of hunks."""
        old, new = self.old.hunks, self.new.hunks
        known = {hunk.place for hunk in old}
        added = sum(hunk.place not in known for hunk in new)
        amended = sum(hunk.place in known and hunk not in old for hunk in new)
        return {"added": added, "amended": amended, "removed": len(old) + added - len(new)}

    @property
    def new_requires(self) -> list[str]:
        return [name for name in self.new.requires if name not in self.old.requires]


@dataclass(frozen=True, kw_only=True)
class EditResult(Result):
    patches: Sequence[PatchChange]
    dry_run: bool

    def _json(self) -> dict[str, Any]:
        patches = [
            {"name": it.new.name, "hunks": len(it.new.hunks), **it.counts, "new_requires": it.new_requires}
            for it in self.patches
        ]
        return {"dry_run": self.dry_run, "patches": patches}


def receiving_patch(plan: Plan, name: str, subject: str | None) -> Patch:
    patch = plan.patches.get(name)
    if subject is not None and (not subject.strip() or not subject.isprintable()):
        raise BadInput(
            "a subject is one line of text", hint="the rest belongs in `body`, in the patch's file"
        )
    if name == UNASSIGNED and subject is not None:
        raise BadInput("unassigned hunks have no subject", hint="leave out -m, or name a new patch")
    if patch is None:
        if name == UNASSIGNED:
            return Patch(name)
        check_new_names(plan.patches, [name])
        if subject is None:
            hint = did_you_mean(name, plan.patches) + ' -m "SUBJECT" starts a new one'
            raise BadInput(f"there is no patch {name!r}", hint=hint.strip())
        return Patch(name, subject)
    if subject not in (None, patch.subject):
        raise BadInput(f"there is already a patch {name!r}", patch.place, "leave out -m to add to it")
    if not patch.is_applied:
        hint = f"run `patchkit resolve {name}` first" if patch.parked else "start a new patch with -m"
        raise BadInput(f"{name} is {'parked' if patch.parked else 'merged'}", patch.place, hint)
    return patch


def new_needs_of_options(before: Plan, after: Plan) -> list[Problem]:
    """What stops a plain `apply` now, and did not before."""
    known = {problem.patches[0] for problem in unmet_requires(before, ())}
    return [it for it in unmet_requires(after, ()) if it.patches[0] not in known]


def refuse_new_need_of_option(before: Plan, after: Plan, hint: str) -> None:
    """A plain `apply` must not stop working because a patch came to require one that has `when`."""
    if new := new_needs_of_options(before, after):
        message = "{} would require {}, which is applied only with the option {}"
        raise Finding(
            replace(it, message=message.format(*it.patches, after.patches[it.patches[1]].when), hint=hint)
            for it in new
        )


def patch_changes(context: Context, before: Plan, after: Plan) -> list[PatchChange]:
    """Also warns of what a change loses, or keeps from going upstream."""
    known = {_file_effect(hunk) for patch in before.patches.values() for hunk in patch.hunks} | {None}
    changes = [
        PatchChange(old, patch, [hunk for hunk in patch.hunks if _file_effect(hunk) not in known])
        for patch in after.patches.values()
        if patch != (old := before.patches.get(patch.name, Patch(patch.name)))
    ]
    for change in changes:
        if change.old.hunks and not change.new.hunks:
            context.reporter.warn(_lost_with(context.registry, change.old))
        elif change.new.gets_branch:
            context.reporter.warn(builds_on_local(after, change.new, change.new_requires))
    return changes


def first_few(lines: list[str]) -> list[str]:
    left = len(lines) - _LISTED
    return [*lines[:_LISTED], f"... and {left} more"] if left > 0 else lines


def _file_effect(hunk: Hunk) -> tuple[str | None, str | None] | None:
    """The path before and after, if the hunk creates, deletes or renames a file."""
    match hunk:
        case Content(was=""):
            return None, hunk.file
        case Delete():
            return hunk.file, None
        case Rename():
            return hunk.file, hunk.to
    return None


def builds_on_local(plan: Plan, patch: Patch, needs: list[str]) -> Iterator[Problem]:
    if local := sorted(name for name in plan.closure(needs) if plan.patches[name].status.stays_local):
        status = plan.patches[local[0]].status.value
        message = f"{patch.name} builds on the {status} patch {local[0]}, so `split` will refuse it"
        hint = f"make {patch.name} local too, or send {local[0]} upstream"
        yield Problem(message, patch.place, hint, kind="requires-local")


def _lost_with(registry: Registry, patch: Patch) -> Iterator[Problem]:
    said = head_text(registry, patch.name).strip()
    bare = Patch(patch.name, patch.subject, patch.hunks, requires=patch.requires, after=patch.after)
    if comments(said) or patch != bare:
        yield Problem(f"this goes with {patch.name}", patch.place, detail=said, kind="left-out")
