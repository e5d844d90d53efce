"""What the runs of a program do to files. Those are only read here: to undo a run could lose data."""

from __future__ import annotations

import ctypes
import glob
import hashlib
import os
import re
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from enum import Flag, auto
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from patchkit.difftest.tracing.outputs import Written, masked
from patchkit.difftest.tracing.system_calls import SystemCall


class _FileUse(Flag):
    LOOK = auto()  # what the call does or gives depends on what is there
    LIST = auto()
    REPLACE = auto()
    APPEND = auto()
    CHANGE = auto()  # in any other way
    EDIT = LOOK | CHANGE


# A letter for each argument: a path (p), the folder that it starts from (d), an open file (f), the flags of
# open (o), those of a rename, which may keep its target (k), or a mode or an owner (m).
_CALLS_BY_USE = {
    _FileUse.LOOK: """open:pom openat:dpom stat:p lstat:p newfstatat:dp statx:dp access:p faccessat:dp
        faccessat2:dp readlink:p readlinkat:dp execve:p execveat:dp chdir:p getxattr:p lgetxattr:p
        listxattr:p llistxattr:p""",
    _FileUse.LIST: "getdents:f getdents64:f",
    _FileUse.REPLACE: "creat:pm rename:pp renameat:dpdp renameat2:dpdpk",
    _FileUse.EDIT: """truncate:p unlink:p unlinkat:dp rmdir:p link:pp linkat:dpdp symlink:-p
        symlinkat:-dp mkdir:p mkdirat:dp mknod:p mknodat:dp chmod:pm fchmod:fm fchmodat:dpm chown:pmm
        lchown:pmm fchown:fmm fchownat:dpmm setxattr:p lsetxattr:p fsetxattr:f utimensat:dp""",
}
CALLS = {
    name: (use, it) for use, text in _CALLS_BY_USE.items() for name, it in re.findall(r"(\w+):(\S+)", text)
}
REFUSED = "openat2", "io_uring_setup"  # a filter cannot see what they open, and programs do without them
_NO_OUTPUTS = "/proc/*", "/sys/*", "*/__pycache__*"
_DRIVER_CACHES = "*/mesa_shader_cache*", "*/radv_builtin_shaders*", "*/.nv", "*/.nv/*", "*/.cache/nvidia*"
_LINE_BYTES = 1 << 20  # a longer one is masked in pieces
_PATH_MAX, _AT_FDCWD = 4096, -100

Patterns = Sequence[re.Pattern[bytes]]


class FileState(NamedTuple):
    attributes: object  # all but its times
    digest: bytes | None


@dataclass
class _Touched:
    state: FileState | None  # before this run
    size: int
    time: float
    digest: bytes | None  # with nothing masked
    uses: _FileUse
    modes: set[object] = field(default_factory=set)  # that it asked for. A file keeps those of an earlier run


@dataclass
class FileWatcher:
    """For one run."""

    ignored: Sequence[str]  # patterns for real, absolute paths
    patterns: Patterns
    originals: dict[Path, FileState | None]  # of all that any run has touched. This adds to them
    seen: str = ""  # the first thing that it looked at, of those that an earlier run has changed
    _touched: dict[Path, _Touched] = field(default_factory=dict)

    def __post_init__(self) -> None:
        # From here, a link to /dev/stdout leads to ours.
        ours = (glob.escape(os.path.realpath(f"/dev/{it}")) for it in ("stdin", "stdout", "stderr"))
        self.ignored = [*_NO_OUTPUTS, *_DRIVER_CACHES, *ours, *self.ignored]
        states = {path: _state(path, self.patterns) for path in self.originals}
        self._changed = {path for path, state in states.items() if state != self.originals[path]}
        self._inodes = {_inode(path): path for path in self._changed if states[path]}
        self._folders = {it.parent for it in self._changed if not (states[it] and self.originals[it])}

    def note(self, call: SystemCall) -> None:
        """Before it is made."""
        use, letters = CALLS[call.name]
        use = _use_of(call.arguments[letters.index("o")]) if "o" in letters else use
        if use in (_FileUse.LOOK, _FileUse.LIST) and not (self._changed or self._folders):
            return
        paths = [*_paths(call)]
        if use is _FileUse.REPLACE and len(paths) == 2:
            may_keep_target = "k" in letters and call.arguments[letters.index("k")]
            self._move(_entry(paths[0]), _entry(paths[1]), _FileUse.EDIT if may_keep_target else use)
            return
        for path in paths:
            for link in filter(os.path.islink, (path, *path.parents)):
                self._use(_entry(link), _FileUse.LOOK | use & _FileUse.CHANGE)
            self._use(real := Path(os.path.realpath(path)), use)
            if "m" in letters and real in self._touched:
                self._touched[real].modes.update(_modes(call))

    def _move(self, source: Path, target: Path, use_of_target: _FileUse) -> None:
        """A folder moves all that is in it."""
        for path in (source, *(() if source.is_symlink() else source.rglob("*"))):
            self._use(path, _FileUse.EDIT)
            self._use(target / path.relative_to(source), use_of_target)

    def _use(self, path: Path, use: _FileUse) -> None:
        if any(fnmatchcase(str(path), it) for it in self.ignored):
            return
        if use & (_FileUse.REPLACE | _FileUse.APPEND | _FileUse.CHANGE):
            if path not in self._touched:
                state, digest = _state(path, self.patterns), _digest(path) if _FileUse.APPEND in use else None
                size, time = (path.stat().st_size, path.stat().st_mtime) if os.path.isfile(path) else (0, 0)
                self._touched[path] = _Touched(state, size, time, digest, use)
                self.originals.setdefault(path, state)
            self._touched[path].uses |= use
        if use is _FileUse.REPLACE:
            self._changed.discard(path)
        is_changed = not self._changed.isdisjoint((path, self._inodes.get(_inode(path))))
        if (_FileUse.LOOK in use and is_changed) or (use is _FileUse.LIST and path in self._folders):
            self.seen = self.seen or str(path)

    def written(self) -> dict[tuple[bytes, int], Written]:
        """Once the program has ended."""
        found, counts = {}, Counter[bytes]()
        for path, it in self._touched.items():
            state, is_replaced = _state(path, self.patterns), _FileUse.REPLACE in it.uses
            if not (state or it.state or _is_temporary(path)):  # it moves its folder's time
                folder = Written(str(path.parent), None, is_pipe=False, is_folder=True)
                found[masked(bytes(path.parent), self.patterns), 0] = folder
            is_piped = path.is_fifo() and _FileUse.CHANGE not in it.uses  # it did not make that one itself
            is_written = path.is_file() and (is_replaced or path.stat().st_mtime != it.time)
            if is_piped or is_written or state != it.state:
                content = (
                    ("appended", _digest(path, self.patterns, it.size)) if _has_grown(path, it) else state
                )
                counts[name := masked(bytes(path), self.patterns)] += 1
                found[name, counts[name]] = Written(str(path), (content, it.modes), is_piped, path.is_dir())
        return found


def _has_grown(path: Path, touched: _Touched) -> bool:
    """Whether the run only appended to it."""
    if _FileUse.APPEND not in touched.uses or _FileUse.REPLACE in touched.uses:
        return False
    return not touched.digest or touched.digest == _digest(path, end=touched.size)


def _use_of(flags: int) -> _FileUse:
    """Of a call of open."""
    if not flags & (os.O_WRONLY | os.O_RDWR | os.O_CREAT):
        return _FileUse.LOOK
    if flags & os.O_EXCL or not flags & (os.O_TRUNC | os.O_APPEND):
        return _FileUse.EDIT
    if flags & os.O_TRUNC:
        return _FileUse.REPLACE
    return _FileUse.APPEND if flags & os.O_WRONLY else _FileUse.APPEND | _FileUse.LOOK


def _modes(call: SystemCall) -> Iterator[object]:
    letters = CALLS[call.name][1]
    numbers = [
        ctypes.c_int(it).value for letter, it in zip(letters, call.arguments, strict=False) if letter == "m"
    ]
    if "ch" in call.name:
        yield "chmod" in call.name, *numbers
    elif "o" not in letters or call.arguments[letters.index("o")] & os.O_CREAT:
        (umask,) = re.findall(rb"Umask:\s*(\d+)", Path(f"/proc/{call.thread}/status").read_bytes())
        yield numbers[0] & ~int(umask, 8)


def _paths(call: SystemCall) -> Iterator[Path]:
    process, folder = f"/proc/{call.thread}", "cwd"
    for letter, value in zip(CALLS[call.name][1], call.arguments, strict=False):
        if letter in "df":
            folder = "cwd" if (number := ctypes.c_int(value).value) == _AT_FDCWD else f"fd/{number}"
        text = b""
        if letter == "p" and value:
            with open(f"{process}/mem", "rb", buffering=0) as memory:
                text = os.pread(memory.fileno(), _PATH_MAX, value).partition(b"\0")[0]
        if letter == "f" or text:  # fstat gives none, and is of a file that it has opened
            name = re.sub(r"^(/proc/self|/dev(?=/fd/))", process, os.fsdecode(text))
            yield Path(os.path.realpath(f"{process}/{folder}"), name)


def _is_temporary(path: Path) -> bool:
    """As the files of a compiler are, which may run only the first time. Or its folder has gone too."""
    return not path.parent.exists() or path.parent.samefile(tempfile.gettempdir())


def _entry(path: Path) -> Path:
    """It may be a link."""
    return Path(os.path.realpath(path.parent), path.name)


def _inode(path: Path) -> tuple[int, int] | None:
    with suppress(OSError):
        return (status := path.lstat()).st_dev, status.st_ino
    return None


def _state(path: Path, patterns: Patterns) -> FileState | None:
    if not os.path.lexists(path):
        return None
    status, extended = path.lstat(), {}
    with suppress(OSError):
        extended = {it: os.getxattr(path, it) for it in os.listxattr(path, follow_symlinks=False)}
    links = path.is_file() and status.st_nlink
    return FileState((status.st_mode, status.st_uid, status.st_gid, links, extended), _digest(path, patterns))


def _digest(path: Path, patterns: Patterns = (), start: int = 0, end: int = sys.maxsize) -> bytes | None:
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
