"""Changing several files of a registry, all or nothing."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from pathlib import Path

from patchkit.core.errors import BadInput, Place
from patchkit.core.files import File, parent_folders, path_error
from patchkit.tree.disk import remove_file, remove_folder, write_file

_STAGE = ".saving"


def commit(folder: Path, files: Mapping[str, bytes | None]) -> None:
    """Stage the new files, list them, then move them in. Once the list exists, any reader can finish."""
    stage = folder / _STAGE
    try:
        for number, data in enumerate(files.values()):
            if data is not None:
                write_file(stage / str(number), File(data))
        listing = [[name, data is not None] for name, data in files.items()]
        write_file(stage / "list.json", File(json.dumps(listing).encode()))
    finally:
        finish(folder)


def is_interrupted(folder: Path) -> bool:
    return (folder / _STAGE).is_dir()


def finish(folder: Path) -> None:
    """Complete a commit that got as far as its list, and drop one that did not. Hold the registry's lock."""
    stage = folder / _STAGE
    for number, (name, is_written) in enumerate(_listed(folder)):
        path = folder / name
        if not is_written:
            remove_file(path, folder)
        elif (stage / str(number)).exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            os.replace(stage / str(number), path)
    remove_folder(stage)


def _listed(folder: Path) -> list[tuple[str, bool]]:
    """The whole list is checked before any file moves, so that a damaged one changes nothing."""
    stage = folder / _STAGE
    listing = stage / "list.json"

    def damaged(cause: str) -> BadInput:
        hint = f"delete {stage}, then run `patchkit check`"
        return BadInput(f"this record of a save is damaged: {cause}", Place(str(listing)), hint)

    if stage.is_symlink() or (stage.exists() and not stage.is_dir()):
        raise damaged(f"{_STAGE} is not a plain folder")
    if not os.path.lexists(listing):
        return []
    try:
        rows = json.loads(listing.read_bytes()) if listing.is_file() else None
    except (ValueError, RecursionError):
        raise damaged("it is not JSON") from None
    if type(rows) is not list or any(type(it) is not list or [*map(type, it)] != [str, bool] for it in rows):
        raise damaged("it is not a list of files")
    if len(dict(rows)) < len(rows):
        raise damaged("it lists a file twice")
    for number, (name, _) in enumerate(rows):
        if fault := _fault(folder, name, stage / str(number)):
            raise damaged(f"{name!r} {fault}")
    return [(name, is_written) for name, is_written in rows]


def _fault(folder: Path, name: str, staged: Path) -> str:
    path = folder / name
    try:
        os.fsencode(name)
        if path_error(name) or not path.parent.resolve().is_relative_to(folder.resolve()):
            return "leads outside the registry"
        is_blocked = path.is_dir() or any((folder / it).is_file() for it in parent_folders(name))
    except (OSError, ValueError):
        return "is not a valid file name"
    if is_blocked or name.split("/")[0] == _STAGE:
        return "cannot be written as a file"
    return "was not staged as a file" if staged.is_symlink() or staged.is_dir() else ""
