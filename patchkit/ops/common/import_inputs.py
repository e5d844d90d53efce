"""The files, folders and series that `import` was given."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from patchkit.core.errors import BadInput, Place, Problem
from patchkit.core.messages import did_you_mean
from patchkit.formats.limits import MOST_BYTES, check_size
from patchkit.formats.patch_reader import DIFF_SIGN, STDIN, ParsedPatch, read_patches, without_bom
from patchkit.formats.series import natural_order, read_series

# By the ending of a file's name. From a folder, only these files are taken.
READERS = {".patch": read_patches, ".diff": read_patches, ".mbox": read_patches, ".eml": read_patches}


@dataclass
class Inputs:
    diffs: list[ParsedPatch] = field(default_factory=list)
    scripts: dict[str, bytes] = field(default_factory=dict)
    notes: list[Problem] = field(default_factory=list)


def gather(arguments: Sequence[str], level: int | None) -> Inputs:
    inputs = Inputs()
    for argument in arguments:
        path = Path(argument)
        if argument == "-":
            data = sys.stdin.buffer.read(MOST_BYTES + 1)
            check_size(len(data), Place(STDIN))
            inputs.diffs += _parse(data, STDIN, inputs.notes)
        elif path.is_dir():
            _add_folder(inputs, path, level)
        elif "series" in path.name.lower().split(".") and not DIFF_SIGN.search(_read(path)):
            _add_series(inputs, path, level)
        elif path.suffix.lower() == ".py":
            inputs.scripts[argument] = without_bom(_read(path))
        else:
            inputs.diffs += _parse(_read(path), argument, inputs.notes)
    inputs.diffs = [replace(item, level=level) if item.level is None else item for item in inputs.diffs]
    if not inputs.diffs and not inputs.scripts:
        raise BadInput(f"found no patch in {', '.join(arguments)}", hint="see `patchkit import --help`")
    return inputs


def _parse(data: bytes, file: str, notes: list[Problem], in_series: bool = False) -> list[ParsedPatch]:
    reader = READERS.get(Path(file).suffix.lower(), read_patches)
    return reader(data, file, notes, in_series)


def _read(path: Path, listed_at: Place | None = None) -> bytes:
    try:
        with path.open("rb") as stream:
            data = stream.read(MOST_BYTES + 1)
    except OSError as error:
        hint = did_you_mean(path.name, os.listdir(path.parent)) if path.parent.is_dir() else ""
        raise BadInput(f"cannot read {path}: {error.strerror}", listed_at, hint) from None
    check_size(len(data), Place(str(path)))
    return data


def _add_series(inputs: Inputs, series: Path, level: int | None) -> set[Path]:
    """Returns the files that it lists."""
    entries = read_series(without_bom(_read(series)), str(series))
    for entry in entries:
        path = series.parent / entry.path
        data = _read(path, entry.place)
        if not data.strip():  # quilt takes these
            inputs.notes.append(
                Problem(f"left out {entry.path}, which is empty", entry.place, kind="left-out")
            )
            continue
        found = _parse(data, str(path), inputs.notes, in_series=True)
        strip = next(it for it in (entry.level, level, 1) if it is not None)  # quilt never guesses
        inputs.diffs += [replace(item, level=strip) for item in found]
    return {series.parent / entry.path for entry in entries}


def _add_folder(inputs: Inputs, folder: Path, level: int | None) -> None:
    def leave_out(path: Path, cause: str) -> None:
        hint = "if it is a patch that you want, name it on the command line"
        inputs.notes.append(Problem(f"left out: {cause}", Place(str(path)), hint, kind="left-out"))

    if (folder / "series").is_file():
        unlisted = {*folder.rglob("*")} - _add_series(inputs, folder / "series", level)
        for path in sorted(path for path in unlisted if path.suffix.lower() in READERS):
            leave_out(path, "the series does not list it")
        return
    for path in sorted(folder.glob("[!.]*"), key=lambda path: natural_order(path.name)):
        if path.is_dir() and not path.is_symlink():
            _add_folder(inputs, path, level)
        elif path.suffix.lower() in READERS:
            inputs.diffs += _parse(_read(path), str(path), inputs.notes)
        else:
            leave_out(path, f"its name does not end in {', '.join(READERS)}")
