"""From the paths written in a diff to paths in the tree."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from patchkit.core.editing.amend import hunk_path_error
from patchkit.core.errors import BadInput, Problem
from patchkit.core.files import path_error
from patchkit.formats.diff_model import FileDiff


def stripped(path: str, level: int) -> str:
    """Without its first `level` parts, as `patch -p` does."""
    root = [""] if path.startswith("/") else []
    parts = [*root, *filter(None, path.split("/"))][level:]
    return "/".join(part for part in parts if part != ".")


def paths_at_any_level(files: Sequence[FileDiff]) -> set[str]:
    written = {path for file in files for path in (file.old, file.new)}
    return {stripped(path, level) for path in written for level in range(path.count("/") + 1)}


def has_file(tree: Collection[str], path: str) -> bool:
    return not path_error(path) and path in tree


def fitting_level(path: str, tree: Collection[str]) -> int | None:
    return next((n for n in range(path.count("/") + 1) if has_file(tree, stripped(path, n))), None)


def guess_level(files: Sequence[FileDiff], tree: Collection[str]) -> int:
    """1, unless the paths are plainly the tree's own."""
    if all(file.is_git and not file.renames and not file.copies for file in files):
        return int(any(file.old != file.new for file in files) or all(map(_has_prefix, files)))
    if all(map(_has_prefix, files)):
        return 1
    fits = [
        sum(any(has_file(tree, stripped(path, level)) for path in (file.old, file.new)) for file in files)
        for level in (0, 1)
    ]
    if any(fits):
        return int(fits[1] > fits[0])
    top, slash, _ = files[0].new.partition("/")
    is_prefix = slash and (top == "." or not path_error(top))  # never make /x or ../x harmless by accident
    is_bare = files[0].is_pasted and not files[0].is_git
    return int(bool(is_prefix) and not is_bare and not any(path.startswith(f"{top}/") for path in tree))


def level_warnings(files: Sequence[FileDiff], level: int, tree: Collection[str]) -> Iterator[Problem]:
    """New files fit at any level, so nothing else would show that the guess was wrong."""
    if not all(file.creates for file in files):
        return
    path = stripped(files[0].new, level)
    top, *inner = path.split("/")[:-1] or [""]
    folders = {it.partition("/")[0] for it in tree if "/" in it} if inner else set()
    deeper = next((n for n, part in enumerate(inner, level + 1) if part in folders), None)
    if deeper and top not in folders:
        hint = f"if that is wrong, -p {deeper} makes it {stripped(files[0].new, deeper)}"
        yield Problem(f"this creates {path}, in a folder that the tree lacks", files[0].place, hint)


def _has_prefix(file: FileDiff) -> bool:
    if file.is_git and file.old == file.new:
        return False  # git diff --no-prefix
    return file.old.startswith(("a/", "b/")) and file.new.startswith(("a/", "b/"))


def in_tree(file: FileDiff, level: int, tree: Collection[str]) -> FileDiff:
    """The diff with the tree's paths. They differ only for a rename or a copy."""
    old, new = stripped(file.old, level), stripped(file.new, level)
    if not file.renames and not file.copies:
        # Such as x.c.orig and x.c. Of two that exist, GNU patch takes the shorter.
        present = [path for path in (old, new) if has_file(tree, path) and not file.creates]
        old = new = min(
            present,
            key=lambda path: (path.count("/"), len(path)),
            default=old if file.deletes else new or old,
        )
    for path in (old, new):
        if not path:
            raise BadInput(f"nothing is left of {file.new} with -p {level}", file.place, "give a smaller -p")
        if fault := hunk_path_error(path):
            raise BadInput(f"the path {path!r} {fault}", file.place, "correct it, or strip more with -p")
    return replace(file, old=old, new=new)
