"""`.patchkit/state.json`: what patchkit wrote into a tree, to tell that from a hand edit."""

from __future__ import annotations

import json
import os
import re
from dataclasses import dataclass, field
from pathlib import Path

from patchkit.core.errors import BadInput, Place
from patchkit.core.files import STATE_FOLDER, File, Mode, path_fault

FORMAT = 1

# A file's sha256, then " x" if it is executable or " @" if it is a symlink. "" is no file.
Digest = str
_DIGEST = re.compile(r"([0-9a-f]{64}( [x@])?)?")
_SUFFIX = {Mode.REGULAR: "", Mode.EXECUTABLE: "" if os.name == "nt" else " x", Mode.SYMLINK: " @"}


def digest(file: File | None) -> Digest:
    return file.sha256 + _SUFFIX[file.mode] if file else ""


def mode_in(digest: Digest) -> Mode:
    return {" x": Mode.EXECUTABLE, " @": Mode.SYMLINK}.get(digest[64:], Mode.REGULAR)


@dataclass
class State:
    patches: dict[str, str] = field(default_factory=dict)  # each applied patch's fingerprint
    originals: dict[str, Digest] = field(default_factory=dict)  # upstream's version of each patched path
    writing: dict[str, Digest] = field(default_factory=dict)  # what an unfinished run may have written
    files: dict[str, Digest] = field(default_factory=dict)

    def wrote(self, path: str, digest: Digest) -> bool:
        return digest == self.files.get(path, "") or digest == self.writing.get(path)

    def to_bytes(self) -> bytes:
        """One entry a line, for version control. `indent` would do that too, ten times more slowly."""
        entries = {
            name: json.dumps(table, sort_keys=True, separators=(",\n  ", ": "))[1:-1]
            for name, table in vars(self).items()
        }
        tables = (f' "{name}": ' + (f"{{\n  {rows}\n }}" if rows else "{}") for name, rows in entries.items())
        return (",\n".join([f'{{\n "format": {FORMAT}', *tables]) + "\n}\n").encode()


def state_file(root: Path) -> Path:
    return root / STATE_FOLDER / "state.json"


def read_state(root: Path) -> State | None:
    path = state_file(root)
    if path.parent.is_symlink():
        raise BadInput(f"{STATE_FOLDER} is a symlink", Place(str(path.parent)), "remove it")
    if not path.is_file():
        return None
    try:
        data = json.loads(path.read_bytes())
        if data["format"] > FORMAT:
            raise BadInput("a newer patchkit wrote this tree", Place(str(path)), "upgrade patchkit")
        state = State(*(data[name] for name in vars(State())))
        if os.name == "nt":
            state.files = {name: value.removesuffix(" x") for name, value in state.files.items()}
        if not all(isinstance(value, str) for table in vars(state).values() for value in table.values()):
            raise TypeError("a digest is not a string")
        if any(path_fault(name) or not _DIGEST.fullmatch(value) for name, value in state.originals.items()):
            raise ValueError("an original has a bad path or digest")
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        raise BadInput(
            f"the tree's state is damaged ({error})",
            Place(str(path)),
            f"restore it from version control; or, if the registry has a [source], delete {STATE_FOLDER}",
        ) from error
    return state
