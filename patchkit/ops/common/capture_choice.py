"""Which of the edits `capture` takes."""

from __future__ import annotations

import os
from collections.abc import Collection, Sequence
from functools import partial
from pathlib import Path

from patchkit.core.errors import BadInput, Finding, Problem
from patchkit.core.files import STATE_FOLDER, Changes, Snapshot, parent_folders
from patchkit.core.messages import count
from patchkit.ops.common.context import Context
from patchkit.ops.common.editing import first_few
from patchkit.ops.common.paths import from_cwd
from patchkit.ops.common.resolution import Resolution
from patchkit.tree.edits import ignored_edits, script_edits
from patchkit.tree.sync import SyncPlan


def edited_paths(
    context: Context,
    sync_plan: SyncPlan,
    paths: Sequence[Path],
    ignored: bool,
    begun: Resolution | None,
) -> list[str]:
    if not context.has_tree:
        raise BadInput(f"there is no tree at {context.tree}", hint="run `patchkit apply`, then edit it")
    resolved = begun.paths if begun else []
    edited = [*sync_plan.changed_by_hand, *resolved]
    covered = [path for path in ignored_edits(sync_plan) if path not in resolved]
    if chosen := _chosen(context, edited, covered, paths, ignored) + resolved:
        return sorted(set(chosen))
    hint = f"edit files under {from_cwd(context.tree)} first"
    if context.is_in_place and not any((context.tree / name).exists() for name in (".git", STATE_FOLDER)):
        hint = "patchkit learns what the tree holds at the first `patchkit apply`: run that before you edit"
    raise Finding("the tree has no edits to capture", hint=hint)


def script_changes(
    context: Context, before: Snapshot, run: str, paths: Sequence[Path], ignored: bool
) -> Changes:
    edits, covered = script_edits(before, partial(context.reporter.shell, run))
    chosen = _chosen(context, sorted(edits.keys() - covered), covered, paths, ignored)
    if not chosen:
        hint = "it runs in a scratch copy; if it edits the tree itself, capture that without --run"
        raise Finding("the command changed nothing that can be captured", hint=hint)
    return {path: edits[path] for path in chosen}


def _chosen(
    context: Context, edited: list[str], covered: list[str], paths: Sequence[Path], ignored: bool
) -> list[str]:
    """A file that a .gitignore has `covered` is taken only if it is named itself, or with --ignored."""
    names = {_in_tree(context.tree, path): path for path in paths}

    def within(files: list[str], names: Collection[str]) -> list[str]:
        return [file for file in files if any(it in names for it in (".", file, *parent_folders(file)))]

    for name, path in names.items():
        if not within([*edited, *covered], [name]):
            raise BadInput(f"there is no edit in {path}", hint="`patchkit status` lists the edited files")
    edited, covered = (within(files, names or ["."]) for files in (edited, covered))
    if left_out := [] if ignored else [file for file in covered if file not in names]:
        message = f"left out {count(len(left_out), 'file')} that the tree's .gitignore covers"
        listed = "\n".join(first_few(left_out))
        hint = "name one as a PATH to take it, or take them all with --ignored"
        context.reporter.warn([Problem(message, None, hint, listed, "left-out")])
    return edited + [file for file in covered if ignored or file in names]


def _in_tree(tree: Path, path: Path) -> str:
    """A PATH starts at the working folder or, failing that, at the top of the tree."""
    typed = path.resolve() if path.is_dir() else path.parent.resolve() / path.name
    inside = typed.relative_to(tree) if typed.is_relative_to(tree) else path
    return Path(os.path.normpath(inside)).as_posix()
