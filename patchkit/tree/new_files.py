"""Adding many files to a tree. A new folder is filled aside and renamed once, which halves the time."""

from __future__ import annotations

import os
from collections.abc import Collection
from pathlib import Path

from patchkit.core.errors import Finding, Place
from patchkit.core.files import STATE_FOLDER, Snapshot, all_folders
from patchkit.tree.disk import create_file, remove_folder


def add_files(root: Path, paths: Collection[str], files: Snapshot) -> None:
    """The tree has no file under these exact names. A kill leaves each one whole or absent."""
    staging = root / STATE_FOLDER / "new"
    remove_folder(staging)
    if not paths:
        return
    folders, staged = all_folders(paths), os.path.join(staging, "")
    for folder in ("", *sorted(folders)):
        os.makedirs(staged + folder, exist_ok=True)
    for path in paths:
        try:
            create_file(staged + path, files[path])
        except FileExistsError:
            raise _in_the_way(root / path) from None
        except OSError as error:
            raise OSError(error.errno, error.strerror, str(root / path)) from error
    _move_into(root, staging)
    remove_folder(staging)


def _move_into(folder: Path, staged: Path) -> None:
    for source in sorted(staged.iterdir()):
        target = folder / source.name
        if _is_folder(source) and _is_folder(target):
            _move_into(target, source)
            continue
        if _is_folder(target) and all(map(_is_folder, target.rglob("*"))):
            remove_folder(target)
        elif os.path.lexists(target):
            raise _in_the_way(target)
        source.rename(target)


def _is_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()


def _in_the_way(path: Path) -> Finding:
    cause = "a folder, or a file whose name differs only in case, is in the way"
    return Finding(f"cannot make this file: {cause}", Place(str(path)))
