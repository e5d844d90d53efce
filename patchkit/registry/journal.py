"""Changing several files of a registry, all or nothing."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from pathlib import Path

from patchkit.core.errors import BadInput, Place
from patchkit.core.files import File, path_fault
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
    listing = stage / "list.json"
    try:
        staged = dict(json.loads(listing.read_bytes())) if listing.exists() else {}
    except (ValueError, TypeError) as error:
        raise BadInput("this record of a save is damaged", Place(str(listing)), f"delete {_STAGE}") from error
    for number, (name, is_written) in enumerate(staged.items()):
        path = folder / name
        if path_fault(name) or not path.parent.resolve().is_relative_to(folder.resolve()):
            raise BadInput(f"{name!r} leads outside the registry", Place(str(listing)), f"delete {_STAGE}")
        if not is_written:
            remove_file(path, folder)
        elif (stage / str(number)).exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            os.replace(stage / str(number), path)
    remove_folder(stage)
