"""A variant's files, laid out for a compiler to read."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path

from patchkit.core.files import File, Mode


def mirror(files: Mapping[str, File], folder: Path) -> None:
    """Make the folder hold exactly these files. Links are copied as the files that they lead to."""
    present = set()
    for parent, _, names in os.walk(folder):
        present |= {os.path.join(parent, name) for name in names}
    wanted = {os.path.join(folder, path): resolve_link(files, path) for path in files}
    for path in present - {path for path, file in wanted.items() if file}:
        os.unlink(path)
    for path, file in wanted.items():
        if file and (path not in present or _read(path) != file.data):
            os.makedirs(os.path.dirname(path), exist_ok=True)
            Path(path).write_bytes(file.data)
            os.chmod(path, 0o755 if file.mode is Mode.EXECUTABLE else 0o644)


def _read(path: str) -> bytes:
    with open(path, "rb", buffering=0) as file:  # to make a Path takes longer than to read the file
        return file.read()


def resolve_link(files: Mapping[str, File], path: str) -> File | None:
    """The file at this path, or the one that a link there leads to."""
    file = files.get(path)
    if file and file.mode is Mode.SYMLINK:
        return files.get(os.path.normpath(os.path.join(os.path.dirname(path), os.fsdecode(file.data))))
    return file
