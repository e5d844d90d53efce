"""What the runs of a program do to files. Those are only read here: to undo a run could lose data."""

from __future__ import annotations

import ctypes
import glob
import hashlib
import os
import re
import signal
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from enum import Flag, auto
from fnmatch import fnmatchcase
from pathlib import Path

from patchkit.difftest.tracing.history import FileHistory, FileState
from patchkit.difftest.tracing.outputs import Output, Written, masked
from patchkit.difftest.tracing.peers import PEER_CALLS, peer_of
from patchkit.difftest.tracing.system_calls import SystemCall


class _FileUse(Flag):
    LOOK = auto()  # what the call does or gives depends on what is there
    READ = auto()  # and on its content
    LIST = auto()
    REPLACE = auto()
    APPEND = auto()
    OVERWRITE = auto()  # any part of it
    CHANGE = auto()  # in any other way
    EDIT = LOOK | CHANGE


# A letter for each argument: a path (p), the folder that it starts from (d), an open file (f), the flags of
# open (o), those of a rename, which may keep its target (k), or a mode or an owner (m).
_CALLS_BY_USE = {
    _FileUse.LOOK: """open:pom openat:dpom stat:p lstat:p newfstatat:dp statx:dp access:p faccessat:dp
        faccessat2:dp chdir:p readlink:p readlinkat:dp listxattr:p llistxattr:p""",
    _FileUse.LOOK | _FileUse.READ: "execve:p execveat:dp getxattr:p lgetxattr:p",
    _FileUse.EDIT | _FileUse.READ: "link:pp linkat:dpdp",
    _FileUse.LIST: "getdents:f getdents64:f",
    _FileUse.REPLACE: "creat:pm rename:pp renameat:dpdp renameat2:dpdpk",
    _FileUse.EDIT: """truncate:p unlink:p unlinkat:dp rmdir:p symlink:-p
        symlinkat:-dp mkdir:p mkdirat:dp mknod:p mknodat:dp chmod:pm fchmod:fm fchmodat:dpm chown:pmm
        lchown:pmm fchown:fmm fchownat:dpmm setxattr:p lsetxattr:p fsetxattr:f utimensat:dp""",
}
_FILE_CALLS = {
    name: (use, it) for use, text in _CALLS_BY_USE.items() for name, it in re.findall(r"(\w+):(\S+)", text)
}
CALLS = *_FILE_CALLS, *PEER_CALLS
REFUSED = "openat2", "io_uring_setup"  # a filter cannot see what they open, and programs do without them
_NO_OUTPUTS = "/proc/*", "/sys/*", "/dev/null", "/dev/zero", "/dev/*random", "/dev/tty"  # it has no terminal
_ACCELERATORS = "dri/* nvidia* kfd accel/* dxg mali* kgsl*"  # in /dev
_CACHES = """__pycache__ mesa_shader_cache mesa_shader_cache_db mesa_shader_cache_sf radv_builtin_shaders
    radv_builtin_shaders32 radv_builtin_shaders64 .nv .cache/nvidia"""
_STANDARD_OUTPUT = re.compile(r"/dev/std(out|err)|/proc/\d+/fd/[12]")
_LINE_BYTES = 1 << 20  # a longer one is masked in pieces
_PATH_MAX, _AT_FDCWD, _RENAME_EXCHANGE = 4096, -100, 2

Patterns = Sequence[re.Pattern[bytes]]
_Inode = tuple[int, int]


@dataclass
class _Touched:
    state: FileState | None  # before this run
    inode: _Inode | None
    size: int
    time: float
    digest: bytes | None  # with nothing masked
    uses: _FileUse
    modes: set[object] = field(default_factory=set)  # that it asked for. A file keeps those of an earlier run
    was_emptied: bool = False  # so nothing in it is from before this run


class _WouldLoseData(Exception):
    pass


class FileWatcher:
    """For one run. `ignored` has patterns for real, absolute paths."""

    def __init__(self, ignored: Sequence[str], patterns: Patterns, history: FileHistory) -> None:
        # From here, a link to /dev/stdout leads to ours.
        ours = (glob.escape(os.path.realpath(f"/dev/{it}")) for it in ("stdout", "stderr"))
        caches = (f"*/{it}{within}" for it in _CACHES.split() for within in ("", "/*"))
        devices = (f"/dev/{it}" for it in _ACCELERATORS.split())
        self._ignored = [*_NO_OUTPUTS, *devices, *caches, *ours, *ignored]
        self._patterns, self._history = patterns, history
        self._touched: dict[Path, _Touched] = {}
        self._named: set[Path] = set()  # in any call
        self._read: set[_Inode | None] = set()  # while they still had what was there before
        self._changed = {*history.changed}
        self._earlier = [it for it in history.changed if os.path.lexists(it) and not it.is_dir()]
        self._inodes = {_inode(it): it for it in (*self._changed, *history.patched) if os.path.lexists(it)}
        self._folders = {it.parent for it in self._changed if not (_inode(it) and history.originals.get(it))}
        self._seen = self._reused = ""  # as in Output
        self._times_reopened = 0  # which would empty a file that it is redirected to
        self.spared = ""  # a file of the user's that it was killed to save

    def note(self, call: SystemCall) -> None:
        """Before it is made."""
        try:
            self._note(call)
        except _WouldLoseData as error:
            self.spared = self.spared or str(error)
            os.kill(call.thread, signal.SIGKILL)

    def note_input(self, path: Path) -> None:
        """One that it inherits open."""
        self._use(path, _FileUse.LOOK | _FileUse.READ)

    def _note(self, call: SystemCall) -> None:
        if call.name in PEER_CALLS:
            if peer := peer_of(call, self._ignored):
                self._history.errors.add(f"it used {peer}")
            return
        use, letters = _FILE_CALLS[call.name]
        use = _use_of(call.arguments[letters.index("o")]) if "o" in letters else use
        paths = [*_paths(call)]
        if use is _FileUse.REPLACE and len(paths) == 2:
            if flags := "k" in letters and call.arguments[letters.index("k")]:  # it may keep its target
                use = _FileUse.EDIT | _FileUse.READ if flags & _RENAME_EXCHANGE else _FileUse.EDIT
            self._move(_entry(paths[0]), _entry(paths[1]), use)
            return
        if use is _FileUse.REPLACE and any(_STANDARD_OUTPUT.fullmatch(str(it)) for it in paths):
            self._times_reopened += 1
        of_links = use | _FileUse.READ if call.name.startswith("readlink") else use
        for path in paths:
            for link in filter(os.path.islink, (path, *path.parents)):
                self._use(_entry(link), _FileUse.LOOK | of_links & (_FileUse.CHANGE | _FileUse.READ))
            self._use(real := Path(os.path.realpath(path)), use)
            if "m" in letters and real in self._touched:
                self._touched[real].modes.update(_modes(call))

    def _is_watched(self, path: Path) -> bool:
        return not any(fnmatchcase(str(path), it) for it in self._ignored)

    def _move(self, source: Path, target: Path, use_of_target: _FileUse) -> None:
        """A folder moves all that is in it."""
        if not os.path.lexists(source):
            self._use(source, _FileUse.LOOK)
            return
        for path in (source, *(() if source.is_symlink() else source.rglob("*"))):
            self._use(path, _FileUse.EDIT | _FileUse.READ)
            self._use(target / path.relative_to(source), use_of_target)

    def _use(self, path: Path, use: _FileUse) -> None:
        if not self._is_watched(path):
            return
        self._named.add(path)
        alias = self._inodes.get(inode := _inode(path), path)  # a hard link has another name
        self._history.note_look(alias, use is _FileUse.LIST)
        for folder in reversed(path.parents):
            self._look(folder)
        if use is _FileUse.REPLACE:
            self._changed.discard(path)
        if _FileUse.LOOK in use:
            for it in path, alias:
                self._look(it, _FileUse.READ in use and os.path.lexists(it) and not it.is_dir())
        if _FileUse.READ in use and path.is_file() and not self._has_emptied(path):
            self._read.add(inode)
            self._history.note_input(path)
        if use is _FileUse.LIST and path in self._folders:
            self._seen = self._seen or str(path)
        if use & (_FileUse.REPLACE | _FileUse.APPEND | _FileUse.CHANGE):
            self._change(path, use)

    def _has_emptied(self, path: Path) -> bool:
        return path in self._touched and self._touched[path].was_emptied

    def _look(self, path: Path, reads: bool = False) -> None:
        is_leftover = self._history.is_leftover(path)
        if is_leftover or path in self._changed:
            self._seen = self._seen or str(path)
            self._reused = self._reused or str(path) * (reads or is_leftover)

    def _change(self, path: Path, use: _FileUse) -> None:
        size, time = (path.stat().st_size, path.stat().st_mtime) if os.path.isfile(path) else (0, 0)
        if self._history.is_users(path):
            raise _WouldLoseData(path)
        if path not in self._touched:
            state, digest = _state(path, self._patterns), _digest(path) if _FileUse.APPEND in use else None
            self._touched[path] = _Touched(state, _inode(path), size, time, digest, use)
            self._history.originals.setdefault(path, state)
        touched = self._touched[path]
        touched.uses |= use
        touched.was_emptied |= use is _FileUse.REPLACE or not os.path.lexists(path)
        if touched.state is None or path.is_file():  # in case the run is interrupted
            self._history.changed.add(path)
            self._history.leftovers.expect(path)
        if _FileUse.OVERWRITE in use and size and not touched.was_emptied:
            self._history.errors.add(f"it opened {path} to write in place, so old content could pass for new")

    def finish(self, printed: Sequence[bytes]) -> Output:
        """Once the program has ended."""
        history, files = self._history, dict[tuple[bytes, object], Written]()
        skipped = [it for it in self._earlier if not self._has_emptied(it)]
        files[b"", "reopened"] = Written("/dev/stdout", self._times_reopened, is_folder=False)
        try:
            files.update(self._written())
        except OSError as error:
            history.errors.add(str(error))
        reused = self._reused or (str(min(skipped)) if self._seen and skipped else "")
        return Output(printed, files, self._seen, reused)

    def _written(self) -> Iterator[tuple[tuple[bytes, object], Written]]:
        history, counts, always_there = self._history, Counter[bytes](), {Path.cwd(), *Path.cwd().parents}

        def folder(path: Path, deed: str) -> tuple[tuple[bytes, object], Written]:
            return (masked(bytes(path), self._patterns), deed), Written(str(path), None, is_folder=True)

        for path, it in self._touched.items():
            state = _state(path, self._patterns)
            (history.changed.discard if state == history.originals[path] else history.changed.add)(path)
            is_spent = it.inode in self._read or not state
            if is_spent and state != it.state == history.originals[path]:
                history.consumed = history.consumed or str(path)
            if not (state or it.state or _is_temporary(path)):
                yield folder(path.parent, "moved its time")
            if path.is_fifo() and _FileUse.CHANGE not in it.uses:  # it did not make that one itself
                history.errors.add(f"it wrote to the pipe {path}")
            if path.is_char_device() or path.is_block_device():
                history.errors.add(f"it opened the device {path} to write")
            if state == it.state and not _is_rewritten(path, it):
                continue
            content = ("appended", _digest(path, self._patterns, it.size)) if _has_grown(path, it) else state
            counts[name := masked(bytes(path), self._patterns)] += 1
            yield (name, counts[name]), Written(str(path), (content, it.modes), path.is_dir())
            # A run that forgets to make its folder does well wherever that is there.
            for parent in self._named.intersection(path.parents) - always_there:
                yield folder(parent, "named")


def _is_rewritten(path: Path, touched: _Touched) -> bool:
    if path.is_symlink():
        return touched.was_emptied
    return path.is_file() and (touched.was_emptied or path.stat().st_mtime != touched.time)


def _has_grown(path: Path, touched: _Touched) -> bool:
    """Whether the run only appended to it."""
    if _FileUse.APPEND not in touched.uses or _FileUse.REPLACE in touched.uses:
        return False
    return not touched.digest or touched.digest == _digest(path, end=touched.size)


def _use_of(flags: int) -> _FileUse:
    """Of a call of open."""
    if not flags & (os.O_WRONLY | os.O_RDWR | os.O_CREAT):
        return _FileUse.LOOK if flags & (os.O_PATH | os.O_DIRECTORY) else _FileUse.LOOK | _FileUse.READ
    if flags & os.O_EXCL:
        return _FileUse.EDIT
    if not flags & (os.O_TRUNC | os.O_APPEND):
        writes = flags & (os.O_WRONLY | os.O_RDWR)
        return _FileUse.EDIT | (_FileUse.READ | _FileUse.OVERWRITE if writes else _FileUse.READ)
    if flags & os.O_TRUNC:
        return _FileUse.REPLACE
    return _FileUse.APPEND if flags & os.O_WRONLY else _FileUse.APPEND | _FileUse.LOOK | _FileUse.READ


def _modes(call: SystemCall) -> Iterator[object]:
    letters = _FILE_CALLS[call.name][1]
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
    for letter, value in zip(_FILE_CALLS[call.name][1], call.arguments, strict=False):
        if letter in "df":
            folder = "cwd" if (number := ctypes.c_int(value).value) == _AT_FDCWD else f"fd/{number}"
        text = call.read(value, _PATH_MAX).partition(b"\0")[0] if letter == "p" and value else b""
        if letter == "f" or text:  # fstat gives none, and is of a file that it has opened
            name = re.sub(r"^(/proc/self|/dev(?=/fd/))", process, os.fsdecode(text))
            yield Path(os.path.realpath(f"{process}/{folder}"), name)


def _is_temporary(path: Path) -> bool:
    """As the files of a compiler are, which may run only the first time. Or its folder has gone too."""
    return not path.parent.exists() or path.parent.samefile(tempfile.gettempdir())


def _entry(path: Path) -> Path:
    """It may be a link."""
    return Path(os.path.realpath(path.parent), path.name)


def _inode(path: Path) -> _Inode | None:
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
