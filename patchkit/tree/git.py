"""Running git, and reading the files of a commit."""

from __future__ import annotations

import os
import re
import subprocess
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import IO

from patchkit.core.errors import CannotRun
from patchkit.core.files import File, Mode, Snapshot
from patchkit.formats.git_encoding import blob_id

OLDEST = (2, 30)  # whose rev-parse learned --end-of-options

# Git sets these for a hook, and they would point every command at the hook's repository.
_REPOSITORY_VARIABLES = {
    *("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_PREFIX", "GIT_NAMESPACE"),
    *("GIT_OBJECT_DIRECTORY", "GIT_ALTERNATE_OBJECT_DIRECTORIES", "GIT_QUARANTINE_PATH", "GIT_CONFIG"),
    *("GIT_GRAFT_FILE", "GIT_SHALLOW_FILE", "GIT_IMPLICIT_WORK_TREE", "GIT_REPLACE_REF_BASE"),
}


class GitFailed(CannotRun):
    pass


class GitMissing(GitFailed):
    pass


class GitTooOld(CannotRun):
    pass


def outside_any_repository() -> dict[str, str]:
    """This process's environment, less what ties git to one repository."""
    return {name: value for name, value in os.environ.items() if name not in _REPOSITORY_VARIABLES}


def require_git() -> None:
    """Call before work that an old git would break off with a puzzling message."""
    text = Git(Path()).text("version")
    found = re.search(r"(\d+)\.(\d+)", text)
    if found and (int(found[1]), int(found[2])) < OLDEST:
        message = f"this needs git {OLDEST[0]}.{OLDEST[1]} or later, and the PATH has {text}"
        raise GitTooOld(message, hint="install a newer git")


class Git:
    def __init__(self, folder: Path, is_bare: bool = False) -> None:
        """With safe.bareRepository=explicit, git opens a bare repository only by --git-dir."""
        self.folder = folder
        self._options = ["-C", str(folder), "--git-dir=."] if is_bare else ["-C", str(folder)]
        self._environment = outside_any_repository() | {"GIT_OPTIONAL_LOCKS": "0"}

    def run(self, *args: str, stdin: bytes = b"", env: Mapping[str, str] | None = None) -> bytes:
        with self._start(args, env, subprocess.PIPE, subprocess.PIPE) as process:
            return self._checked(process, *process.communicate(stdin))

    @contextmanager
    def with_input(
        self, *args: str, answer: IO[bytes], env: Mapping[str, str] | None = None
    ) -> Iterator[IO[bytes]]:
        """Git's input, on which it works as it comes. A full pipe would stop it, so `answer` is a file."""
        from tempfile import TemporaryFile

        with TemporaryFile() as err:
            try:
                with self._start(args, env, answer, err) as process:
                    assert process.stdin
                    _enlarge_pipe(process.stdin)
                    yield process.stdin
            except BrokenPipeError:
                if not process.wait():
                    raise  # it was another process's pipe
            err.seek(0)
            self._checked(process, b"", err.read())

    def _start(
        self, args: Sequence[str], env: Mapping[str, str] | None, out: IO[bytes] | int, err: IO[bytes] | int
    ) -> subprocess.Popen[bytes]:
        environment = self._environment | dict(env or {})
        command = ["git", *self._options, *args]
        try:
            return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=out, stderr=err, env=environment)
        except FileNotFoundError as error:
            raise GitMissing("this needs git, which is not on the PATH", hint="install git") from error

    def _checked(self, process: subprocess.Popen[bytes], out: bytes, err: bytes) -> bytes:
        if process.wait():
            raise GitFailed(f"git failed in {self.folder}", detail=os.fsdecode(err).strip())
        return out

    def text(self, *args: str, stdin: bytes = b"") -> str:
        return os.fsdecode(self.run(*args, stdin=stdin)).rstrip("\n")

    def merge_text(self, base: bytes, theirs: bytes, ours: bytes) -> bytes | None:
        """Both sides' changes, or None if git finds a conflict."""
        from tempfile import TemporaryDirectory

        with TemporaryDirectory(prefix="patchkit-") as scratch:
            files = {
                Path(scratch, "ours"): ours,
                Path(scratch, "base"): base,
                Path(scratch, "theirs"): theirs,
            }
            for path, data in files.items():
                path.write_bytes(data)
            args = ("-c", "merge.conflictStyle=merge", "merge-file", "--stdout", *map(str, files))
            with self._start(args, None, subprocess.PIPE, subprocess.PIPE) as process:
                out, err = process.communicate()
        # The status counts the conflicts, up to 127.
        return None if 0 < process.returncode < 128 else self._checked(process, out, err)

    def commit_id(self, revision: str) -> str | None:
        try:
            return self.text("rev-parse", "--verify", "--quiet", "--end-of-options", f"{revision}^{{commit}}")
        except GitMissing:
            return None
        except GitFailed:
            require_git()  # an old one fails here for any revision
            return None

    def is_shallow(self) -> bool:
        return self.text("rev-parse", "--is-shallow-repository") == "true"

    def object_ids(self, names: Iterable[str]) -> list[str | None]:
        """For names such as COMMIT:PATH, from one process."""
        lines = os.fsencode("".join(f"{name}\n" for name in names))
        rows = self.run("cat-file", "--batch-check=%(objectname)", stdin=lines).split(b"\n")[:-1]
        return [None if b" " in row else row.decode() for row in rows]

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


def _enlarge_pipe(pipe: IO[bytes]) -> None:
    """With room for whole files, neither side waits for the other."""
    if sys.platform == "linux":
        import fcntl

        with suppress(OSError):
            fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, 1 << 20)


class Commit(Snapshot):
    """The files of a commit, without its submodules. `preload` reads many for the price of one."""

    def __init__(self, git: Git, commit_id: str, prefix: str = "") -> None:
        """With a `prefix`, which ends in a slash, only the files in that folder, named from there."""
        self.git, self.id, self.prefix = git, commit_id, prefix
        self._blobs: dict[str, bytes] = {}

    @cached_property
    def _listing(self) -> dict[str, str]:
        rows = os.fsdecode(self.git.run("ls-tree", "-r", "-z", "--full-tree", self.id)).split("\0")[:-1]
        parts, prefix = (row.partition("\t") for row in rows), self.prefix
        return {path.removeprefix(prefix): about for about, _, path in parts if path.startswith(prefix)}

    @cached_property
    def entries(self) -> dict[str, tuple[str, str]]:
        """Each path's mode and object id, from rows such as `100644 blob ID`."""
        return {path: (about[:6], about[12:]) for path, about in self._listing.items() if about[7] == "b"}

    @cached_property
    def submodules(self) -> set[str]:
        return self._listing.keys() - self.entries.keys()

    def pin_of(self, submodule: str) -> str:
        return self._listing[submodule].split()[2]

    def holds(self, path: str, file: File | None) -> bool:
        """Whether the path has this file, judged by its id alone."""
        if file is None or path not in self.entries:
            return file is None and path not in self.entries
        algorithm = "sha1" if len(self.id) == 40 else "sha256"
        return self.entries[path] == (file.mode.value, blob_id(file.data, algorithm))

    def has_read(self, path: str) -> bool:
        return self.entries[path][1] in self._blobs

    def preload(self, paths: Iterable[str]) -> None:
        ids = sorted({self.entries[path][1] for path in paths if path in self and not self.has_read(path)})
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
