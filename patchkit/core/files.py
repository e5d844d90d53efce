"""A source tree as a value."""

from __future__ import annotations

import hashlib
import posixpath
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from enum import Enum
from functools import cached_property, lru_cache
from itertools import dropwhile

STATE_FOLDER = ".patchkit"


class Mode(str, Enum):
    """The three kinds of file that git knows, by git's numbers."""

    REGULAR = "100644"
    EXECUTABLE = "100755"
    SYMLINK = "120000"


@dataclass(frozen=True)
class File:
    """What git keeps of a file."""

    data: bytes  # for a symlink, its target
    mode: Mode = Mode.REGULAR

    @cached_property
    def sha256(self) -> str:
        return hashlib.sha256(self.data).hexdigest()

    @property
    def is_binary(self) -> bool:
        return b"\0" in self.data


# Paths are relative and use "/". A plain dict will do; folders and git commits read lazily.
Snapshot = Mapping[str, File]

# What differs from some snapshot. None is a deleted file.
Changes = Mapping[str, File | None]


class Overlay(Snapshot):
    """A snapshot with changes on top."""

    def __init__(self, base: Snapshot, changes: Changes) -> None:
        self.base = base
        self.changes = changes

    def __getitem__(self, path: str) -> File:
        file = self.changes[path] if path in self.changes else self.base[path]
        if file is None:
            raise KeyError(path)
        return file

    def __contains__(self, path: object) -> bool:
        if isinstance(path, str) and path in self.changes:
            return self.changes[path] is not None
        return path in self.base

    def __iter__(self) -> Iterator[str]:
        yield from (path for path in self.base if path not in self.changes)
        yield from (path for path, file in self.changes.items() if file is not None)

    def __len__(self) -> int:
        return sum(1 for _ in self)


def split_lines(data: bytes) -> list[bytes]:
    """Lines with their endings. Only LF ends a line, as in git: bytes.splitlines also splits at a lone CR."""
    if b"\r" not in data:
        return data.splitlines(keepends=True)
    *whole, rest = data.split(b"\n")
    return [line + b"\n" for line in whole] + ([rest] if rest else [])


def files_near(folders: Iterable[str], tree: Snapshot) -> list[str]:
    """The tree's files in each folder, or where it has none, in the nearest folder above that has any."""
    by_folder = defaultdict(list)
    for path in tree if (wanted := sorted(set(folders))) else ():
        by_folder[posixpath.dirname(path)].append(path)
    nearest = (next(filter(by_folder.get, (it, *parent_folders(it))), "") for it in wanted)
    return [path for folder in dict.fromkeys(nearest) for path in by_folder.get(folder, ())]


def parent_folders(path: str) -> Iterator[str]:
    """For a/b/c: a/b, then a."""
    while path := path.rpartition("/")[0]:
        yield path


def link_error(path: str, target: str) -> str:
    """Why a link at this path may not have this target, or "" if it may."""
    parts = [part for part in target.split("/") if part not in ("", ".")]
    # After a name, ".." could climb out of another link.
    down = [*dropwhile("..".__eq__, parts)]
    if target.startswith("/") or len(parts) - len(down) > path.count("/"):
        return "leads outside the tree"
    return path_error("/".join(down)) if down else "" if target else "is empty"


def all_folders(paths: Iterable[str]) -> set[str]:
    """Every folder that these files lie in, but the top."""
    nearest = {path.rpartition("/")[0] for path in paths} - {""}
    return nearest.union(*map(parent_folders, nearest))


@lru_cache(4096)
def path_error(path: str) -> str:
    """Why patchkit may not write to this path of a tree, or "" if it may."""
    parts = path.split("/")
    if "\\" in path:
        return "has a backslash; separate folders with /"
    if path.startswith("/") or path[1:2] == ":":
        return "is absolute; it must start at the top of the tree"
    if ".." in parts:
        return "has '..' in it, which could lead outside the tree"
    if "" in parts or "." in parts:
        return "is not a plain path to a file, such as src/main.c"
    if min(path.replace("\t", " ")) < " ":
        return "has a control character in it"
    if len(path) > 60 and any(len(part.encode(errors="replace")) > 255 for part in parts):
        return "has a name of over 255 bytes, which no file system takes"
    # Windows and macOS open .git under these spellings too.
    if any(part.lower().split(":")[0].rstrip(". ") in (".git", "git~1", STATE_FOLDER) for part in parts):
        return f"leads into .git or {STATE_FOLDER}"
    return ""
