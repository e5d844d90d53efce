"""`patchkit import`."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from patchkit.core.editing.reassign import with_needs
from patchkit.core.errors import BadInput, Finding
from patchkit.core.layout.rules import Layout
from patchkit.core.model import UNASSIGNED, Patch, patch_name_error
from patchkit.core.planning.plan import Plan
from patchkit.formats.diff_import import import_diffs, with_unique_names, without_replaced
from patchkit.formats.edit_scripts import read_scripts
from patchkit.formats.script_import import import_edits
from patchkit.ops.common.arguments import Names, Paths, StrPath, UsageError, names_in, paths_in
from patchkit.ops.common.context import Context
from patchkit.ops.common.editing import (
    EditResult,
    new_needs_of_options,
    patch_changes,
    receiving_patch,
)
from patchkit.ops.common.fork_import import ImportedCommit, import_fork
from patchkit.ops.common.import_inputs import Inputs, gather
from patchkit.ops.common.included import Included
from patchkit.ops.common.result import Result
from patchkit.registry.save import save
from patchkit.tree.disk import locked


@dataclass(frozen=True, kw_only=True)
class ImportResult(Result):
    patches: Sequence[Patch]
    replaced: Collection[str]  # those that the registry had already
    dry_run: bool

    def _json(self) -> dict[str, Any]:
        patches = [
            {
                "name": patch.name,
                "subject": patch.subject,
                "status": patch.status.value,
                "hunks": len(patch.hunks),
                "files": sorted({hunk.file for hunk in patch.hunks}),
                "requires": list(patch.requires),
                "replaced": patch.name in self.replaced,
            }
            for patch in self.patches
        ]
        return {"dry_run": self.dry_run, "patches": patches}


@dataclass(frozen=True, kw_only=True)
class ForkImportResult(ImportResult):
    base: str
    tip: str
    commits: Sequence[ImportedCommit]

    def _json(self) -> dict[str, Any]:
        commits = [commit.to_json() for commit in self.commits]
        return {**super()._json(), "base": self.base, "tip": self.tip, "commits": commits}


@dataclass(frozen=True, kw_only=True)
class BranchImportResult(EditResult):
    branch: str
    commit: str

    def _json(self) -> dict[str, Any]:
        return {**super()._json(), "branch": self.branch, "commit": self.commit}


def import_(
    context: Context,
    files: Paths = (),
    *,
    strip: int | None = None,
    name: str | None = None,
    branch: tuple[StrPath, str] | None = None,
    from_tree: bool = False,
    fork: tuple[StrPath, str] | None = None,
    fuzz: int = 0,
    include: Names = (),
    force: bool = False,
    from_: StrPath | None = None,
    dry_run: bool = False,
) -> ImportResult | BranchImportResult:
    """Make patches from diffs, mail, quilt series, edit scripts or a fork, or take review commits back."""
    paths = paths_in(files)
    if "" in paths:  # as a Path, it would be the working folder
        raise UsageError("The name of a FILE is empty.")
    for option, values, second in (("--branch", branch, "NAME"), ("--fork", fork, "BASE..TIP")):
        if values and (not isinstance(values, tuple | list) or len(values) != 2):
            raise UsageError(f"{option} takes two values, CLONE and {second}.")
        if values and (paths or name or strip is not None or fuzz):
            raise UsageError(f"{option} goes without FILE, -p, --name and --fuzz.")
    if branch and fork:
        raise UsageError("Give --branch or --fork, not both.")
    if from_tree and not paths:
        raise UsageError("--from-tree goes with a FILE.")
    if not (branch or fork or paths):
        raise UsageError("Give a FILE, or - for standard input.")
    for option, number in (("--strip", strip or 0), ("--fuzz", fuzz)):
        if number < 0:
            raise UsageError(f"{option} takes a number from 0 up.")
    if branch and include:
        raise UsageError("--include goes with a FILE or --fork.")
    included = Included(tuple(names_in(include)))
    context = context.with_upstream(from_)
    if branch:
        return _import_branch(context, Path(branch[0]), branch[1], force, dry_run)
    if fork:
        return _import_fork(context, Path(fork[0]), fork[1], included, force, dry_run)
    inputs = gather(paths, strip)
    inputs.diffs = [replace(item, fuzz=fuzz) for item in inputs.diffs]
    if (from_tree or include) and inputs.scripts:
        raise UsageError(f"{'--from-tree' if from_tree else '--include'} takes diffs, not edit scripts.")
    layout = context.registry.layout
    if include:
        view = context.plan.view()
        inputs.diffs = included.diffs(inputs.diffs, layout.all_targets(view) if from_tree else view)
        inputs.notes += included.left_out()
    with _hint_at_from_tree(not from_tree and bool(layout.entries or layout.rewrites)):
        plan, names = _import(context, inputs, strip, name, force, layout if from_tree else None)
    context.reporter.warn([*inputs.notes, *new_needs_of_options(context.plan, plan)])
    if from_tree:
        context.reporter.warn(context.layout_problems(plan))
    if not dry_run:
        save(context.registry, plan.patches.values())
    replaced = (context.plan.patches.keys() & names) - {UNASSIGNED}
    return ImportResult(patches=[plan.patches[it] for it in names], replaced=replaced, dry_run=dry_run)


@contextmanager
def _hint_at_from_tree(may_help: bool) -> Iterator[None]:
    try:
        yield
    except Finding as finding:
        if may_help:
            hint = "if it was made against the tree, after [[layout]] and [[rewrite]], add --from-tree"
            finding.problems = [
                replace(it, hint=hint) if it.kind == "misfit" else it for it in finding.problems
            ]
        raise


def _import(
    context: Context, inputs: Inputs, level: int | None, name: str | None, force: bool, layout: Layout | None
) -> tuple[Plan, list[str]]:
    diffs = with_unique_names(inputs.diffs)
    if name is not None:
        if len(diffs) != 1 or inputs.scripts:
            raise UsageError("--name goes with exactly one diff or mail.")
        if fault := patch_name_error(name):
            raise BadInput(f"a patch cannot be named {name!r}: {fault}")
        patch = diffs[0].patch
        subject = name if patch.subject == patch.name else patch.subject
        diffs = [replace(diffs[0], patch=replace(patch, name=name, subject=subject))]
    script = read_scripts(inputs.scripts, level or 0) if inputs.scripts else None
    patches = [*(item.patch for item in diffs), *(script.patches if script else ())]
    names = [patch.name for patch in patches]
    if len(set(names)) < len(names):
        raise BadInput("a diff and a pull request in PRS have the same name", hint="rename one of them")
    plan, set_aside = without_replaced(context.plan, patches, force)
    plan = import_diffs(plan.check(), diffs, inputs.notes, layout, context.options)
    if script:
        plan = import_edits(plan, script, inputs.notes)
    plan = plan.with_patches(*set_aside).check()
    # Among the new patches the diffs say what requires what. Of other patches they say nothing.
    olds = (context.plan.patches[name] for name in context.plan.patches.keys() & names)
    needs = [(old.name, other) for old in olds for other in old.requires if other not in names]
    return with_needs(plan, sorted(needs)).check(), names


def _import_fork(
    context: Context, folder: Path, span: str, included: Included, force: bool, dry_run: bool
) -> ForkImportResult:
    from patchkit.branches.clone import Clone
    from patchkit.branches.fork import Fork

    source = context.registry.source
    fork = Fork(Clone(folder), span, context.upstream, source.subdir if source else "", included)
    included.require_matches(fork.changed_paths)
    plan, names, commits, files = import_fork(context.plan, context.registry.folder, fork, force)
    context.reporter.warn([*fork.left_out(), *included.left_out(), *new_needs_of_options(context.plan, plan)])
    if not dry_run:
        save(context.registry, plan.patches.values(), other_files=files)
    return ForkImportResult(
        patches=[plan.patches[name] for name in names],
        replaced=(context.plan.patches.keys() & names) - {UNASSIGNED},
        dry_run=dry_run,
        base=fork.base,
        tip=fork.tip,
        commits=commits,
    )


def _import_branch(
    context: Context, folder: Path, name: str, force: bool, dry_run: bool
) -> BranchImportResult:
    """`name` is the branch's or the patch's."""
    from patchkit.branches.clone import Clone
    from patchkit.branches.path_map import PathMap
    from patchkit.branches.review import Review

    registry, clone = context.registry, Clone(folder)
    name = registry.patch(
        name if name in registry.patches else name.removeprefix(registry.branch_prefix)
    ).name
    plan, branch = context.plan.check(), registry.branch_prefix + name
    with locked(clone.git_folder):
        review = Review(clone, branch, receiving_patch(plan, name, None), PathMap(registry.path_map))
        reviewed = review.taken_into(plan, registry.marker.encode(), force)
        if not dry_run:
            save(registry, reviewed.patches.values())
            review.record()  # only once the registry has them
    context.reporter.warn(new_needs_of_options(plan, reviewed))
    changes = patch_changes(context, plan, reviewed)
    return BranchImportResult(patches=changes, dry_run=dry_run, branch=branch, commit=review.tip)
