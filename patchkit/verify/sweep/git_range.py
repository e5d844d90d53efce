"""A range of commits, or a clone's uncommitted changes, as a registry of one patch that is never saved."""

from __future__ import annotations

import os
import re
from pathlib import Path

from patchkit.branches.clone import Clone
from patchkit.core.editing.amend import amend
from patchkit.core.errors import BadInput
from patchkit.core.files import Snapshot
from patchkit.core.model import Patch
from patchkit.core.planning.plan import Plan
from patchkit.difftest.trees import Sources
from patchkit.registry.load import Registry
from patchkit.tree.folder import Folder
from patchkit.tree.git import Commit
from patchkit.tree.history import History


def as_registry(folder: Path, revisions: str = "") -> tuple[Plan, Registry]:
    """`revisions` is read as `git diff` reads A..B and A...B. One commit stands for what it changed."""
    clone = Clone(folder)
    base, tip, paths = _range(clone, revisions) if revisions else _uncommitted(clone)
    if not paths:
        hint = "" if revisions else "name the commits, as in main...HEAD"
        raise BadInput(f"{revisions or f'the working tree of {folder}'} changes no file", hint=hint)
    ggml = Sources(base).need_ggml()
    base.preload([*paths, *(path for path in base if path.startswith(ggml))])
    edits = {path: tip.get(path) for path in paths}
    plan = amend(Plan(base, []), Patch(revisions or "the working tree"), edits)
    return plan, Registry(folder, folder.name, patches=plan.patches)


def _range(clone: Clone, revisions: str) -> tuple[Commit, Snapshot, list[str]]:
    found = re.fullmatch(r"(.*?)(\.\.\.?)(.*)", revisions)
    first, dots, last = found.groups() if found else (f"{revisions}^", "..", revisions)
    tip, base, history = clone.commit(last or "HEAD"), clone.commit(first or "HEAD"), History(clone.git)
    if dots == "...":
        if not (common := history.merge_base(base.id, tip.id)):
            raise BadInput(f"the two ends of {revisions} have no common commit", hint="fetch more history")
        base = clone.commit(common)
    paths = [path for path in history.changes(base.id, tip.id) if path in base or path in tip]
    tip.preload(paths)
    return base, tip, paths


def _uncommitted(clone: Clone) -> tuple[Commit, Snapshot, list[str]]:
    """New files count too, unless git ignores them."""
    if clone.git.text("rev-parse", "--is-inside-work-tree") != "true":
        raise BadInput(f"{clone.folder} has no working tree", hint="name the commits, as in main...HEAD")
    base, tip = clone.commit("HEAD"), Folder(clone.folder)
    rows = clone.git.run("status", "--porcelain", "-z", "--untracked-files=all", "--no-renames").split(b"\0")
    paths = (os.fsdecode(row[3:]) for row in rows if row)
    return base, tip, [path for path in paths if not base.holds(path, tip.get(path))]
