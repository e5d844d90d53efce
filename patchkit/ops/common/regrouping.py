"""What `mv`, `drop` and `squash` share: saving patches under other names, with all that names them."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any

from patchkit.core.editing.renaming import with_new_names
from patchkit.core.errors import Problem
from patchkit.core.files import File
from patchkit.core.model import Patch, Status, tree_fingerprint
from patchkit.core.planning.plan import Plan
from patchkit.ops.common.context import Context
from patchkit.ops.common.editing import EditResult, PatchChange
from patchkit.registry.load import EVIDENCE
from patchkit.registry.save import save
from patchkit.tree.disk import locked, write_file
from patchkit.tree.state import State, read_state, state_file
from patchkit.verify.evidence.moving import moved_files


@dataclass(frozen=True, kw_only=True)
class RegroupResult(EditResult):
    removed: Sequence[str]  # names that no patch has any more
    to: str | None  # the patch that has their hunks
    files: Sequence[str]  # those of the registry that are written or deleted
    still_in_tree: Sequence[str]  # deleted patches that the next `apply` takes out

    def _json(self) -> dict[str, Any]:
        return {
            **super()._json(),
            "removed": [*self.removed],
            "to": self.to,
            "files": [*self.files],
            "still_in_tree": [*self.still_in_tree],
        }


def regroup(
    context: Context, after: Plan, removed: Collection[str], to: str | None, dry_run: bool
) -> RegroupResult:
    """The registry changes in one step. If the tree's state is left behind, `apply` brings it up."""
    registry, before = context.registry, context.plan
    made_of = {name: [name] * (name in before.patches) + [*removed] * (name == to) for name in after.patches}
    with locked(context.tree) if context.has_tree else nullcontext():
        state = read_state(context.tree) if context.has_tree else None
        with locked(registry.folder / EVIDENCE):
            gone = map(Patch, before.patches.keys() - {names[0] for names in made_of.values()})
            evidence = moved_files(registry.folder, before, after, made_of)
            files = save(
                registry,
                [*after.patches.values(), *gone],
                made_of=made_of,
                other_files=evidence,
                dry_run=dry_run,
            )
        if state and not dry_run and (renamed := _renamed(state, before, after, made_of)) != state:
            write_file(state_file(context.tree), File(renamed.to_bytes()))
    context.reporter.warn(_left_behind(context, before, after, removed, to, state))
    new_names = dict.fromkeys(removed, to) if to else {}  # to follow a name is no change worth listing
    olds = {
        name: with_new_names(replace(before.patches[names[0]], name=name), new_names)
        for name, names in made_of.items()
    }
    return RegroupResult(
        patches=[PatchChange(olds[name], it, []) for name, it in after.patches.items() if it != olds[name]],
        removed=[*removed],
        to=to,
        files=sorted(files),
        still_in_tree=[name for name in removed if state and not to and name in state.patches],
        dry_run=dry_run,
    )


def _left_behind(
    context: Context, before: Plan, after: Plan, removed: Collection[str], to: str | None, state: State | None
) -> Iterator[Problem]:
    """What was there for the patches, and does not follow them."""
    for name in removed:
        if to and before.patches[name].status is Status.SUBMITTED:
            message = f"{name} is submitted, and `split` will no longer update the branch of its pull request"
            yield Problem(message, kind="submitted", patches=(to,))
        if not to and state and name in state.resolving:
            message = f"what `resolve` wrote for {name} stays in the tree, as edits by hand"
            hint, paths = "`patchkit apply --force` discards them", "\n".join(state.resolving[name])
            yield Problem(message, None, hint, paths, "hand-edit")
    if not to and not after.problems:
        yield from context.layout_problems(after)


def _renamed(state: State, before: Plan, after: Plan, made_of: Mapping[str, Sequence[str]]) -> State:
    """A patch that the tree held as it was, it now holds as it is. One that was out of date stays so."""
    new_names = {old: name for name, olds in made_of.items() for old in olds}
    patches = {new_names.get(name, name): mark for name, mark in state.patches.items()}
    for name, olds in made_of.items():
        if all(state.patches.get(old) == tree_fingerprint(before.patches[old]) for old in olds):
            patches[name] = tree_fingerprint(after.patches[name])
    resolving = {new_names[name]: paths for name, paths in state.resolving.items() if name in new_names}
    return replace(state, patches=patches, resolving=resolving)
