"""What one run of a program wrote to files. They are only read here."""

from __future__ import annotations

import ctypes
import glob
import hashlib
import os
import re
import stat
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path

from patchkit.difftest.tracing.outputs import Change, Lines, Written, lines_of
from patchkit.difftest.tracing.seccomp import Call

# A letter for each argument: a path whose entry the call replaces (R), moves (M) or adds (A), or that it
# follows to a file (p); the folder that the next path starts from (d); an open file (f); flags of open (o);
# and a number that is 0 if the call drops what was there (z).
CALLS = dict(
    it.split(":")
    for it in """open:po openat:dpo creat:p truncate:pz ftruncate:fz unlink:R unlinkat:dR rename:MR
    renameat:dMdR renameat2:dMdRz link:-A linkat:--dA symlink:-A symlinkat:-dA""".split()  # noqa: SIM905
)
REFUSED = "openat2", "io_uring_setup"  # a filter cannot see what they open, and programs do without them
_NO_OUTPUTS = "/proc/*", "/sys/*", "*/__pycache__/*"
_DRIVER_CACHES = "*/mesa_shader_cache*/*", "*/radv_builtin_shaders*", "*/.nv/*Cache/*", "*/nvidia/GLCache/*"
_TEXT_BYTES = 4 << 20  # more is not kept in memory
_PATH_MAX, _AT_FDCWD = 4096, -100


@dataclass
class _Touched:
    before: os.stat_result | None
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

    def note(self, call: Call) -> None:
        """Before it is made."""
        paths, arguments = [*_paths(call)], dict(zip(CALLS[call.name], call.arguments, strict=False))
        flags = arguments.get(
            "o", os.O_WRONLY | os.O_TRUNC * ("A" not in arguments and not arguments.get("z"))
        )
        if flags & (os.O_WRONLY | os.O_TRUNC | os.O_DIRECTORY) == 0 or "M" in arguments:
            with suppress(OSError):
                self._read.add(_identity(paths[0].stat()))
        if flags & (os.O_WRONLY | os.O_RDWR | os.O_CREAT) == 0:
            return
        if arguments.keys() & "pf":
            paths = [Path(os.path.realpath(it)) for it in paths]
        else:
            paths = [Path(os.path.realpath(it.parent), it.name) for it in paths]
        if "M" in arguments:  # what it wrote in a folder moves with that
            paths += [paths[1] / it.relative_to(paths[0]) for it in self._touched if paths[0] in it.parents]
        for path in paths:
            if not any(fnmatchcase(str(path), it) for it in self._ignored):
                touched = self._touched.setdefault(path, _Touched(_status(path)))
                if flags & os.O_TRUNC and not touched.is_overwritten:
                    touched.is_overwritten, touched.is_updated = True, self._was_read(touched)
                touched.is_updated |= not (touched.is_overwritten or flags & os.O_APPEND)

    def written(self, on_error: Callable[[str], None]) -> dict[str, Written]:
        """Once the program has ended."""
        found = {}
        for path, touched in self._touched.items():
            change, start = self._change(touched), touched.before.st_size if touched.before else 0
            try:
                content = _content(path, start if change is Change.APPENDED else 0)
            except OSError as error:
                on_error(str(error))
                continue
            if change or content is not None:
                found[str(path)] = Written(content, change)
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
        if letter in "RMAp":
            with open(f"{process}/mem", "rb", buffering=0) as memory:
                text = os.pread(memory.fileno(), _PATH_MAX, value).partition(b"\0")[0] if value else b""
            yield Path(process, folder, re.sub(r"^(/proc/self|/dev(?=/fd/))", process, os.fsdecode(text)))


def _identity(status: os.stat_result) -> tuple[int, int]:
    return status.st_dev, status.st_ino


def _status(path: Path) -> os.stat_result | None:
    return path.lstat() if os.path.lexists(path) else None


def _content(path: Path, start: int) -> Lines | bytes | None:
    if os.path.islink(path):
        return [os.readlink(path)]
    if not os.path.isfile(path):
        return None
    with path.open("rb") as file:
        file.seek(start)
        if len(data := file.read(_TEXT_BYTES + 1)) <= _TEXT_BYTES and b"\0" not in data:
            return lines_of(data)
        digest = hashlib.sha256(data)
        for data in iter(partial(file.read, _TEXT_BYTES), b""):
            digest.update(data)
        return digest.digest()
