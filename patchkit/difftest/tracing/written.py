"""What one run of a program wrote to files. They are only read here."""

from __future__ import annotations

import ctypes
import glob
import hashlib
import os
import re
import stat
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from patchkit.difftest.tracing.outputs import Change, Written, masked
from patchkit.difftest.tracing.seccomp import Call

# A letter for each argument: a path whose entry the call replaces (R), moves (M), adds (A) or looks at (L),
# or that it follows to a file (p); the folder that the next path starts from (d); an open file (f); flags of
# open (o); and a number that is 0 if the call drops what was there (z).
CALLS = dict(
    it.split(":")
    for it in """open:po openat:dpo creat:p truncate:pz ftruncate:fz unlink:R unlinkat:dR rename:MR
    renameat:dMdR renameat2:dMdRz link:-A linkat:--dA symlink:-A symlinkat:-dA readlink:L readlinkat:dL
    stat:L lstat:L newfstatat:dL statx:dL access:L faccessat:dL faccessat2:dL""".split()  # noqa: SIM905
)
REFUSED = "openat2", "io_uring_setup"  # a filter cannot see what they open, and programs do without them
_NO_OUTPUTS = "/proc/*", "/sys/*", "*/__pycache__/*"
_DRIVER_CACHES = "*/mesa_shader_cache*/*", "*/radv_builtin_shaders*", "*/.nv/*Cache/*", "*/nvidia/GLCache/*"
_LINE_BYTES = 1 << 20  # a longer one is masked in pieces
_PATH_MAX, _AT_FDCWD = 4096, -100


@dataclass
class _Touched:
    before: os.stat_result | None
    old_digest: bytes | None = None  # if it is appended to
    seen: object = None  # what the run could tell of it, if it looked first
    is_overwritten: bool = False
    is_updated: bool = False


class FileWatcher:
    def __init__(self, ignored: Sequence[str]) -> None:
        """`ignored` has patterns for real, absolute paths."""
        # From here, a link to /dev/stdout leads to ours.
        ours = (glob.escape(os.path.realpath(f"/dev/{it}")) for it in ("stdin", "stdout", "stderr"))
        self._ignored = [*_NO_OUTPUTS, *_DRIVER_CACHES, *ours, *ignored]
        self._touched: dict[Path, _Touched] = {}
        self._read: set[tuple[int, int]] = set()  # devices and inodes
        self._looked_at: set[Path] = set()

    def note(self, call: Call) -> None:
        """Before it is made."""
        paths, arguments = [*_paths(call)], dict(zip(CALLS[call.name], call.arguments, strict=False))
        if "L" in arguments:
            self._looked_at.add(Path(os.path.realpath(paths[0].parent), paths[0].name))
            return
        drops = "A" not in arguments and not arguments.get("z")
        flags = arguments.get("o", os.O_WRONLY | os.O_TRUNC * drops)
        if not flags & (os.O_WRONLY | os.O_TRUNC | os.O_DIRECTORY):
            self._note_read(paths[0])
        if not flags & (os.O_WRONLY | os.O_RDWR | os.O_CREAT):
            return
        if arguments.keys() & "pf":
            paths = [Path(os.path.realpath(it)) for it in paths]
        else:
            paths = [Path(os.path.realpath(it.parent), it.name) for it in paths]
        if "M" in arguments:  # a folder moves all that is in it
            source, target = paths
            inside = [] if source.is_symlink() else [it.relative_to(source) for it in source.rglob("*")]
            paths += [folder / it for it in inside for folder in (source, target)]
            for path in paths[::2]:
                self._note_read(path)
        for path in paths:
            if not any(fnmatchcase(str(path), it) for it in self._ignored):
                self._note_write(path, flags)

    def _note_read(self, path: Path) -> None:
        with suppress(OSError):
            self._read.add(_identity(path.stat()))

    def _note_write(self, path: Path, flags: int) -> None:
        if not (touched := self._touched.get(path)):
            digest = _digest(path) if flags & os.O_APPEND else None
            touched = self._touched[path] = _Touched(_status(path), digest)
            if path in self._looked_at:
                link = os.path.islink(path) and os.readlink(path)
                touched.seen = link, touched.before and touched.before.st_size
        if flags & os.O_TRUNC and not touched.is_overwritten:
            touched.is_overwritten, touched.is_updated = True, self._was_read(touched)
        touched.is_updated |= not (touched.is_overwritten or flags & os.O_APPEND)

    def written(
        self, patterns: Sequence[re.Pattern[bytes]], on_error: Callable[[str], None]
    ) -> dict[tuple[bytes, int], Written]:
        """Once the program has ended."""
        found, counts = {}, Counter[bytes]()
        for path, touched in self._touched.items():
            change, size = self._change(touched), touched.before.st_size if touched.before else 0
            try:
                if change is Change.APPENDED and size and _digest(path, end=size) != touched.old_digest:
                    change = Change.UPDATED
                digest = _digest(path, patterns, size if change is Change.APPENDED else 0)
            except OSError as error:
                on_error(str(error))
                continue
            if change or digest:
                counts[name := masked(bytes(path), patterns)] += 1
                found[name, counts[name]] = Written(str(path), digest, change, touched.seen)
        return found

    def _change(self, touched: _Touched) -> Change | None:
        if not (before := touched.before):
            return None
        if stat.S_ISFIFO(before.st_mode):
            return None if self._was_read(touched) else Change.PIPED
        if stat.S_ISLNK(before.st_mode):
            return Change.UNLINKED if touched.is_overwritten else Change.UPDATED
        if not stat.S_ISREG(before.st_mode):
            return None
        if before.st_size and (
            touched.is_updated or (not touched.is_overwritten and self._was_read(touched))
        ):
            return Change.UPDATED
        return Change.OVERWRITTEN if touched.is_overwritten else Change.APPENDED

    def _was_read(self, touched: _Touched) -> bool:
        return bool(touched.before and _identity(touched.before) in self._read)


def _paths(call: Call) -> Iterator[Path]:
    """As this process can reach them."""
    process, folder = f"/proc/{call.thread}", "cwd"
    for letter, value in zip(CALLS[call.name], call.arguments, strict=False):
        if letter in "df":
            folder = "cwd" if (number := ctypes.c_int(value).value) == _AT_FDCWD else f"fd/{number}"
        if letter == "f":
            yield Path(process, folder)
        if letter in "RMALp":
            with open(f"{process}/mem", "rb", buffering=0) as memory:
                text = os.pread(memory.fileno(), _PATH_MAX, value).partition(b"\0")[0] if value else b""
            yield Path(process, folder, re.sub(r"^(/proc/self|/dev(?=/fd/))", process, os.fsdecode(text)))


def _identity(status: os.stat_result) -> tuple[int, int]:
    return status.st_dev, status.st_ino


def _status(path: Path) -> os.stat_result | None:
    return path.lstat() if os.path.lexists(path) else None


def _digest(
    path: Path, patterns: Sequence[re.Pattern[bytes]] = (), start: int = 0, end: int = sys.maxsize
) -> bytes | None:
    if os.path.islink(path):
        return masked(os.fsencode(os.readlink(path)), patterns)
    if not os.path.isfile(path):
        return None
    digest = hashlib.sha256()
    with path.open("rb") as file:
        file.seek(start)
        while line := file.readline(min(_LINE_BYTES, end - file.tell())):
            digest.update(masked(line, patterns))
    return digest.digest()
