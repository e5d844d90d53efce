"""What one run of a program did to files, and how to undo that, so that the next run starts alike."""

from __future__ import annotations

import ctypes
import glob
import hashlib
import os
import re
import stat
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from enum import Flag, auto
from fnmatch import fnmatchcase
from pathlib import Path
from shutil import copyfile

from patchkit.difftest.tracing.outputs import Change, Written, masked
from patchkit.difftest.tracing.seccomp import Call


class _Use(Flag):
    READ = auto()
    DROP = auto()  # the content, or the whole entry
    APPEND = auto()
    EDIT = auto()
    OTHER = auto()  # it makes a new entry, or sets a mode or a time


# A letter for each argument: a path to a file (p) or to an entry, which may be a link (e); the folder that
# the next path starts from (d); an open file (f); flags of open (o); and the size to cut the file to (z).
_CALLS_BY_USE = {
    _Use.READ: "stat:p lstat:e newfstatat:dp statx:dp open:po openat:dpo",
    _Use.DROP: "creat:p truncate:pz ftruncate:fz unlink:e unlinkat:de rmdir:e rename:ee renameat:dede "
    "renameat2:dede",
    _Use.OTHER: "link:-e linkat:--de symlink:-e symlinkat:-de mkdir:e mkdirat:de mknod:e mknodat:de chmod:p "
    "fchmod:f fchmodat:dp utimensat:dp",
}
CALLS = {
    name: (use, letters)
    for use, text in _CALLS_BY_USE.items()
    for name, letters in re.findall(r"(\w+):(\S+)", text)
}
REFUSED = "openat2", "io_uring_setup"  # a filter cannot see what they open, and programs do without them
_NO_OUTPUTS = "/proc/*", "/sys/*", "*/__pycache__", "*/__pycache__/*"
_DRIVER_CACHES = "*/mesa_shader_cache*", "*/radv_builtin_shaders*", "*/.nv", "*/.nv/*", "*/nvidia/GLCache*"
_UNDONE = Change.REPLACED, Change.TOUCHED
_LINE_BYTES = 1 << 20  # a longer one is masked in pieces
_PATH_MAX, _AT_FDCWD = 4096, -100


@dataclass
class _Touched:
    before: os.stat_result | None
    is_ignored: bool
    uses: _Use = _Use.OTHER
    digest: bytes | None = None  # of the old content, unless that was dropped at once
    copy: Path | None = None  # of the old content, if it was dropped
    has_old_file: bool = False  # one was moved here, and may be nowhere else
    after: os.stat_result | None = None
    change: Change | None = None


class FileWatcher:
    """It never undoes what could lose data: an append, an edit in place, or the move of an old file."""

    def __init__(self, ignored: Sequence[str], copies: Path) -> None:
        """`ignored` has patterns for real, absolute paths."""
        # From here, a link to /dev/stdout leads to ours.
        ours = (glob.escape(os.path.realpath(f"/dev/{it}")) for it in ("stdin", "stdout", "stderr"))
        self._ignored, self._copies = [*_NO_OUTPUTS, *_DRIVER_CACHES, *ours, *ignored], copies
        self._touched: dict[Path, _Touched] = {}
        self._read: set[tuple[int, int]] = set()  # devices and inodes

    def note(self, call: Call) -> None:
        """Before it is made."""
        use, letters = CALLS[call.name]
        paths, arguments = [*_paths(call)], dict(zip(letters, call.arguments, strict=False))
        use = _use_of(arguments["o"]) if "o" in arguments else _Use.EDIT if arguments.get("z") else use
        if _Use.READ in use and not paths[0].match("/proc/*/fd/*"):
            with suppress(OSError):
                self._read.add(_identity(paths[0].stat()))
        if use is _Use.READ:
            return
        paths = [Path(os.path.realpath(it.parent), it.name) for it in paths]
        if len(paths) == 1:
            self._touch(paths[0] if "e" in letters else Path(os.path.realpath(paths[0])), use)
        elif os.path.lexists(source := paths[0]):  # a folder moves all that is in it
            for path in (source, *(() if source.is_symlink() else source.rglob("*"))):
                old = self._touched.get(path)
                is_old = not old or old.has_old_file or bool(old.before and not old.copy)
                self._touch(path, _Use.OTHER if is_old else use)
                self._touch(paths[1] / path.relative_to(source), use).has_old_file |= is_old

    def _touch(self, path: Path, use: _Use) -> _Touched:
        if not (it := self._touched.get(path)):
            is_ignored = any(fnmatchcase(str(path), pattern) for pattern in self._ignored)
            it = self._touched[path] = _Touched(_status(path), is_ignored)
        if it.before and not (it.is_ignored or _Use.DROP in it.uses or stat.S_ISDIR(it.before.st_mode)):
            if _Use.DROP in use and (os.path.isfile(path) or os.path.islink(path)):
                if not it.digest or it.digest == _digest(path):  # it is still the old content
                    it.copy = copyfile(path, self._copies / os.urandom(8).hex(), follow_symlinks=False)
            elif use & (_Use.APPEND | _Use.EDIT):
                it.digest = it.digest or _digest(path)
        it.uses |= use
        return it

    def written(self, patterns: Sequence[re.Pattern[bytes]]) -> dict[tuple[bytes, int], Written]:
        """Once the program has ended."""
        found, counts = {}, Counter[bytes]()
        for path, it in self._touched.items():
            it.after = _status(path)
            it.change = None if it.is_ignored else self._change(path, it)
            if it.change:
                start = it.before.st_size if it.before and it.change is Change.APPENDED else 0
                counts[name := masked(bytes(path), patterns)] += 1
                state = it.after and it.after.st_mode, _digest(path, patterns, start)
                found[name, counts[name]] = Written(str(path), state, it.change)
        return found

    def _change(self, path: Path, it: _Touched) -> Change | None:
        if it.has_old_file:
            return Change.UPDATED
        if not (before := it.before):
            return it.after and Change.REPLACED
        is_written, was_read = (
            it.uses & (_Use.APPEND | _Use.EDIT | _Use.DROP),
            _identity(before) in self._read,
        )
        if it.copy or (stat.S_ISDIR(before.st_mode) and not it.after):
            return Change.REPLACED
        if stat.S_ISFIFO(before.st_mode) and is_written:
            return None if was_read else Change.PIPED
        if not it.after or (it.digest and _digest(path, end=before.st_size) != it.digest):
            return Change.UPDATED
        if it.digest and it.after.st_size > before.st_size:
            return Change.UPDATED if was_read or _Use.EDIT in it.uses else Change.APPENDED
        is_retimed = stat.S_ISREG(before.st_mode) and it.after.st_mtime_ns != before.st_mtime_ns
        return Change.TOUCHED if it.after.st_mode != before.st_mode or is_retimed else None

    def undo(self) -> None:
        """Raises OSError, before it changes anything, if something else has changed one of the files."""
        changed = {path: it for path, it in self._touched.items() if it.change in _UNDONE}
        if any(it.change is Change.UPDATED for it in self._touched.values()):
            return  # the runs cannot be compared in any case
        for path, it in changed.items():
            if _signature(_status(path)) != _signature(it.after):
                raise OSError(f"something else changed {path} between two runs")
        for path, it in sorted(changed.items(), reverse=True):
            if it.after and not (it.before and _signature(it.before)[:2] == _signature(it.after)[:2]):
                if not stat.S_ISDIR(it.after.st_mode):
                    path.unlink()
                elif not any(path.iterdir()):  # it may hold what is ignored
                    path.rmdir()
        for path, it in sorted(changed.items()):
            if it.before:
                _restore(path, it.before, it.copy)


def _restore(path: Path, before: os.stat_result, copy: Path | None) -> None:
    if stat.S_ISDIR(before.st_mode):
        path.mkdir(exist_ok=True)
    elif copy:
        if copy.is_symlink():
            path.unlink(missing_ok=True)
        copyfile(copy, path, follow_symlinks=False)
    if not stat.S_ISLNK(before.st_mode):
        with suppress(PermissionError):  # it is another user's, so the program did not set these either
            path.chmod(stat.S_IMODE(before.st_mode))
            os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def _use_of(flags: int) -> _Use:
    """Of a call of open."""
    if flags & os.O_TRUNC:
        return _Use.DROP
    if not flags & (os.O_WRONLY | os.O_RDWR | os.O_CREAT):
        return _Use.READ
    use = _Use.APPEND if flags & os.O_APPEND else _Use.EDIT
    return use if flags & os.O_WRONLY else use | _Use.READ


def _paths(call: Call) -> Iterator[Path]:
    """As this process can reach them."""
    process, folder = f"/proc/{call.thread}", "cwd"
    for letter, value in zip(CALLS[call.name][1], call.arguments, strict=False):
        if letter in "df":
            folder = "cwd" if (number := ctypes.c_int(value).value) == _AT_FDCWD else f"fd/{number}"
        if letter == "f":
            yield Path(process, folder)
        if letter in "pe":
            with open(f"{process}/mem", "rb", buffering=0) as memory:
                text = os.pread(memory.fileno(), _PATH_MAX, value).partition(b"\0")[0] if value else b""
            yield Path(process, folder, re.sub(r"^(/proc/self|/dev(?=/fd/))", process, os.fsdecode(text)))


def _identity(status: os.stat_result) -> tuple[int, int]:
    return status.st_dev, status.st_ino


def _signature(status: os.stat_result | None) -> tuple[int, ...]:
    """A folder's time moves with any file in it."""
    if not status:
        return ()
    content = () if stat.S_ISDIR(status.st_mode) else (status.st_size, status.st_mtime_ns)
    return stat.S_IFMT(status.st_mode), status.st_ino, *content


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
