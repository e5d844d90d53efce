"""`.patchkit/state.json`: what patchkit wrote into a tree, to tell that from a hand edit."""

from __future__ import annotations

import json
import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from zlib import crc32

from patchkit.core.errors import BadInput, Place
from patchkit.core.files import STATE_FOLDER, File, Mode, path_error

FORMAT = 1
_TABLES = ("patches", "originals", "writing", "files", "traces")
_TRACED = 6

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
    """Each table but `patches` and `resolving` is by path."""

    patches: dict[str, str] = field(default_factory=dict)  # each applied patch's fingerprint
    originals: dict[str, Digest] = field(default_factory=dict)  # upstream's version of each patched path
    writing: dict[str, Digest] = field(default_factory=dict)  # what an unfinished run may have written
    files: dict[str, Digest] = field(default_factory=dict)
    traces: dict[str, str] = field(default_factory=dict)  # in place: checksums of some lines that were added
    in_place: bool = False  # the tree is the only copy of its upstream
    resolving: dict[str, list[str]] = field(default_factory=dict)  # a parked patch -> what `resolve` wrote
    resolved_from: str = ""  # that patch's fingerprint at the time
    outdated: dict[str, Digest] = field(default_factory=dict)  # in place: files that a bump left behind
    options: list[str] = field(default_factory=list)  # those that it was applied with
    rewrites: str = ""  # the fingerprint of the rewrites that the files went through

    def wrote(self, path: str, digest: Digest) -> bool:
        return digest == self.files.get(path, "") or digest == self.writing.get(path)

    def has_patched_lines(self, path: str, file: File | None) -> bool:
        """Whether this version of a path, which patchkit did not write, has lines that a patch added."""
        return bool(file and {*map(_checksum, file.data.splitlines())} & {*self.traces.get(path, "").split()})

    def to_bytes(self) -> bytes:
        """One entry a line, for version control. `indent` would do that too, ten times more slowly."""
        parts = [f'"format": {FORMAT}', f'"in_place": {json.dumps(self.in_place)}']
        for name in _TABLES:
            table = getattr(self, name)
            rows = json.dumps({key: table[key] for key in sorted(table)}, separators=(",\n  ", ": "))[1:-1]
            parts.append(f'"{name}": {{\n  {rows}\n }}' if rows else f'"{name}": {{}}')
        if self.options:
            parts.append(f'"options": {json.dumps(self.options)}')
        if self.rewrites:
            parts.append(f'"rewrites": {json.dumps(self.rewrites)}')
        if self.outdated:
            parts.append(f'"outdated": {json.dumps(self.outdated)}')
        if self.resolving:
            parts.append(f'"resolving": {json.dumps(self.resolving)}')
            parts.append(f'"resolved_from": {json.dumps(self.resolved_from)}')
        return ("{\n " + ",\n ".join(parts) + "\n}\n").encode()


def added_line_checksums(original: File | None, patched: File) -> str:
    added = {*patched.data.splitlines()}.difference(original.data.splitlines() if original else ())
    return " ".join(map(_checksum, sorted(added, key=lambda line: (-len(line.strip()), line))[:_TRACED]))


def _checksum(line: bytes) -> str:
    return f"{crc32(line):08x}"


def state_file(root: Path) -> Path:
    return root / STATE_FOLDER / "state.json"


def read_state(root: Path) -> State | None:
    path = state_file(root)
    for name in (STATE_FOLDER, f"{STATE_FOLDER}/originals", f"{STATE_FOLDER}/new"):
        if (root / name).is_symlink():
            raise BadInput(f"{name} is a symlink", Place(str(root / name)), "remove it")
    return parse_state(path.read_bytes(), Place(str(path))) if path.is_file() else None


def parse_state(text: bytes, place: Place) -> State:
    try:
        data = json.loads(text)
        if data["format"] > FORMAT:
            raise BadInput("a newer patchkit wrote this tree", place, "upgrade patchkit")
        state = State(**{name: data[name] for name in (*_TABLES, "in_place")})
        if os.name == "nt":
            state.files = {name: value.removesuffix(" x") for name, value in state.files.items()}
        if any({*map(type, data[name].values())} - {str} for name in _TABLES):
            raise TypeError("a digest is not a string")
        state.resolving, state.rewrites = _resolving(data), str(data.get("rewrites", ""))
        state.resolved_from = str(data.get("resolved_from", ""))
        state.outdated = {name: str(value) for name, value in data.get("outdated", {}).items()}
        state.options = data.get("options", [])
        if type(state.options) is not list or {*map(type, state.options)} - {str}:
            raise TypeError("its options are not a list of names")
        if any(path_error(name) or not _DIGEST.fullmatch(value) for name, value in state.originals.items()):
            raise ValueError("an original has a bad path or digest")
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
        raise BadInput(
            f"the tree's state is damaged ({error})",
            place,
            f"restore it from version control; or, if the registry has a [source], delete {STATE_FOLDER}",
        ) from error
    return state


def _resolving(data: dict[str, Any]) -> dict[str, list[str]]:
    """Older states have the paths in place of the patch's fingerprint, below a first line."""
    earlier = {name: value.split("\n")[1:] for name, value in data["patches"].items() if " " in value}
    return earlier | {name: [*map(os.fspath, paths)] for name, paths in data.get("resolving", {}).items()}
