"""Where upstream comes from."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from patchkit.core.errors import BadInput
from patchkit.core.files import path_error

Kind = Literal["pypi", "git", "url", "path"]

_RELEASE = re.compile(r"[A-Za-z0-9][\w.-]*==\w[\w.!+-]*")
_REMOTE = re.compile(r"[A-Za-z][\w+.-]*://|[\w.@-]{2,}:(?![\\/]{2})")  # a URL, or scp's host:path
_FETCHABLE = re.compile(r"(https?|file)://([^][/]*@)?(\[[\da-fA-F:]+\])?[^][/]*(/|$)")
_SPEC_FORMS = "SPEC is a folder, an archive or its URL, git+URL@REV or pypi:NAME==VERSION"


@dataclass(frozen=True)
class Source:
    """The table [source], or a SPEC."""

    kind: Kind
    location: str  # NAME==VERSION, a URL, or an absolute path
    rev: str = ""
    sha256: str = ""
    subdir: str = ""

    @property
    def is_local(self) -> bool:
        return self.kind == "path" or (self.kind != "pypi" and not _REMOTE.match(self.location))

    def rooted_at(self, folder: Path) -> Source:
        """With a relative location made absolute."""
        return replace(self, location=os.path.abspath(folder / self.location)) if self.is_local else self

    def location_from(self, folder: Path) -> str:
        return relative_path(Path(self.location), folder) if self.is_local else self.location

    def spec(self, folder: Path | None = None) -> str:
        """The SPEC that `parse_spec` reads back, with paths starting at `folder` if one is given."""
        location = self.location_from(folder) if folder else self.location
        return {"pypi": f"pypi:{location}", "git": f"git+{location}@{self.rev}"}.get(self.kind, location)

    def fault(self) -> str:
        """What is wrong with this source, or ""."""
        if self.kind == "pypi" and not _RELEASE.fullmatch(self.location):
            return f"{self.location!r} is not of the form NAME==VERSION"
        if self.kind == "git" and (self.location.startswith("-") or "::" in self.location.split("/")[0]):
            return f"{self.location!r} is not the URL or folder of a git repository"
        if self.kind == "git" and not re.fullmatch(r"[^\s:+*^~-][^\s:*^~]*", self.rev):
            return f"{self.rev!r} is not a commit, a tag or a branch"
        if self.kind == "url" and not self.is_local and not _FETCHABLE.match(self.location):
            return f"{self.location!r} is not an http, https or file URL"
        if self.subdir and (fault := path_error(self.subdir)):
            return f"the subdir {self.subdir!r} {fault}"
        return ""


def parse_spec(spec: str, subdir: str = "", folder: Path = Path()) -> Source:
    """Relative paths start at `folder`."""
    if spec.startswith("pypi:"):
        source = Source("pypi", spec.removeprefix("pypi:"))
    elif spec.startswith("git+"):
        location, at, rev = spec.removeprefix("git+").rpartition("@")
        if not at or re.fullmatch(r"\w+://[^/]*", location):
            raise BadInput(f"{spec!r} names no revision", hint="write it as git+URL@REV")
        source = Source("git", location, rev)
    elif spec and (folder / spec).is_dir():
        source = Source("path", spec)
    elif (folder / spec).is_file() or "://" in spec:
        source = Source("url", spec)
    else:
        raise BadInput(f"there is no folder or archive {spec!r}", hint=_SPEC_FORMS)
    source = replace(source, subdir=plain_subdir(subdir))
    if fault := source.fault():
        raise BadInput(fault, hint=_SPEC_FORMS)
    return source.rooted_at(folder)


def plain_subdir(subdir: str) -> str:
    return "" if subdir == "." else subdir.removeprefix("./").rstrip("/")


def subdir_prefixes(subdir: str) -> list[str]:
    """Where a clone may hold what a source has in `subdir`. For a/b: at a/b/, at b/, or at its top."""
    parts = subdir.split("/") if subdir else []
    return ["".join(f"{part}/" for part in parts[start:]) for start in range(len(parts) + 1)]


def relative_path(path: Path, folder: Path) -> str:
    """A path as a registry stores it. One that shares only the root with the folder stays absolute."""
    path, folder = path.resolve(), folder.resolve()
    near = path.parts[:2] == folder.parts[:2]
    return Path(os.path.relpath(path, folder) if near else path).as_posix()
