"""The one module that runs git."""

from __future__ import annotations

import os
import subprocess
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from pathlib import Path

from patchkit.core.errors import CannotRun
from patchkit.core.files import File, Mode, Snapshot

# Git sets these for a hook, and they would point every command at the hook's repository.
_REPOSITORY_VARIABLES = {
    *("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_PREFIX", "GIT_NAMESPACE"),
    *("GIT_OBJECT_DIRECTORY", "GIT_ALTERNATE_OBJECT_DIRECTORIES", "GIT_QUARANTINE_PATH", "GIT_CONFIG"),
    *("GIT_GRAFT_FILE", "GIT_SHALLOW_FILE", "GIT_IMPLICIT_WORK_TREE", "GIT_REPLACE_REF_BASE"),
}


class GitFailed(CannotRun):
    pass


def outside_any_repository() -> dict[str, str]:
    """This process's environment, less what ties git to one repository."""
    return {name: value for name, value in os.environ.items() if name not in _REPOSITORY_VARIABLES}


class Git:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def run(self, *args: str, stdin: bytes = b"", env: Mapping[str, str] | None = None) -> bytes:
        environment = outside_any_repository() | {"GIT_OPTIONAL_LOCKS": "0", **(env or {})}
        command = ["git", "-C", str(self.folder), *args]
        try:
            done = subprocess.run(command, input=stdin, capture_output=True, env=environment, check=False)
        except FileNotFoundError as error:
            raise GitFailed("this needs git, which is not on the PATH", hint="install git") from error
        if done.returncode:
            raise GitFailed(f"git failed in {self.folder}", detail=os.fsdecode(done.stderr).strip())
        return done.stdout

    def text(self, *args: str, stdin: bytes = b"") -> str:
        return os.fsdecode(self.run(*args, stdin=stdin)).rstrip("\n")

    def commit_id(self, revision: str) -> str | None:
        try:
            return self.text("rev-parse", "--verify", "--quiet", "--end-of-options", f"{revision}^{{commit}}")
        except GitFailed:
            return None

    def objects(self, ids: Iterable[str]) -> Iterator[bytes]:
        """The content of each object, from one process."""
        ids = list(ids)
        batch = (
            self.run("cat-file", "--batch", stdin="".join(f"{id}\n" for id in ids).encode()) if ids else b""
        )
        at = 0
        for id in ids:
            start = batch.index(b"\n", at) + 1
            if batch[at:start].endswith(b" missing\n"):
                raise CannotRun(f"{self.folder} lacks the object {id}", hint="run `git fetch` there")
            at = start + int(batch[at:start].split()[2]) + 1
            yield batch[start : at - 1]


class Commit(Snapshot):
    """The files of a commit, without its submodules. `preload` reads many for the price of one."""

    def __init__(self, git: Git, commit_id: str) -> None:
        self.git, self.id = git, commit_id
        self._blobs: dict[str, bytes] = {}

    @cached_property
    def entries(self) -> dict[str, tuple[str, str]]:
        """Each path's mode and object id."""
        rows = os.fsdecode(self.git.run("ls-tree", "-r", "-z", "--full-tree", self.id)).split("\0")[:-1]
        parsed = ((*about.split(), path) for about, _, path in (row.partition("\t") for row in rows))
        return {path: (mode, id) for mode, kind, id, path in parsed if kind == "blob"}

    def preload(self, paths: Iterable[str]) -> None:
        ids = sorted({self.entries[path][1] for path in paths if path in self}.difference(self._blobs))
        self._blobs.update(zip(ids, self.git.objects(ids), strict=True))

    def __getitem__(self, path: str) -> File:
        mode, id = self.entries[path]
        self.preload([path])
        return File(self._blobs[id], Mode(mode))

    def __contains__(self, path: object) -> bool:
        return path in self.entries

    def __iter__(self) -> Iterator[str]:
        return iter(self.entries)

    def __len__(self) -> int:
        return len(self.entries)
