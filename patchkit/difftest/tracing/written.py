"""What one run of a program wrote to files. They are only read here."""

from __future__ import annotations

import ctypes
import glob
import hashlib
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from fnmatch import fnmatchcase
from pathlib import Path
from typing import BinaryIO, TypeVar

from patchkit.difftest.tracing import seccomp
from patchkit.difftest.tracing.outputs import Content, lines_of

_Program = TypeVar("_Program")
_TEXT_BYTES = 4 << 20  # more is not kept in memory
_PATH_MAX, _AT_FDCWD = 4096, -100
# A letter for each argument: a path whose entry the call replaces (R) or adds (A), or that it follows to a
# file (p); the folder that the next path starts from (d); an open file (f); flags of open (o); and a number
# that is 0 if the call drops what was there (z).
_CALLS = {
    "open": "po",
    "openat": "dpo",
    "creat": "p",
    "truncate": "pz",
    "ftruncate": "fz",
    "unlink": "R",
    "unlinkat": "dR",
    "rename": "RR",
    "renameat": "dRdR",
    "renameat2": "dRdRz",
    "link": "-A",
    "linkat": "--dA",
    "symlink": "-A",
    "symlinkat": "-dA",
}
_RULES = [
    seccomp.Rule(call, max(letters.find("o"), 0), bit)
    for call, letters in _CALLS.items()
    for bit in ((os.O_WRONLY, os.O_RDWR, os.O_CREAT) if "o" in letters else (0,))
]
_REFUSED = "openat2", "io_uring_setup"  # a filter cannot see what they open, and programs do without them
_NO_OUTPUTS = (
    *("/proc/*", "/sys/*", "*/__pycache__/*"),
    *(
        "*/mesa_shader_cache*/*",
        "*/radv_builtin_shaders*",
        "*/.nv/*Cache/*",
        "*/nvidia/GLCache/*",
    ),  # drivers'
)


class FileWatcher:
    def __init__(self, ignored: Sequence[str]) -> None:
        """`ignored` has patterns for real, absolute paths."""
        self.error = ""  # why some writes may have been missed
        # The program's /dev/stdout looks like ours from here.
        ours = (glob.escape(os.path.realpath(f"/dev/{it}")) for it in ("stdin", "stdout", "stderr"))
        self._ignored = [*_NO_OUTPUTS, *ours, *ignored]
        self._before: dict[Path, tuple[int, str] | None] = {}  # each size and digest, when first touched
        self._replaced: set[Path] = set()

    @contextmanager
    def watching(self, start: Callable[[], _Program]) -> Iterator[_Program]:
        has_ended, listening = threading.Event(), []
        with ThreadPoolExecutor(1) as unfiltered:
            try:
                with ThreadPoolExecutor(1) as filtered:  # a thread cannot drop its filter
                    try:
                        listener = filtered.submit(seccomp.install, _RULES, _REFUSED).result()
                        listening.append(unfiltered.submit(self._listen, listener, has_ended))
                    except OSError as error:
                        self.error = str(error)
                    program = filtered.submit(start).result()
                yield program
            finally:
                has_ended.set()
        for it in listening:
            it.result()

    def contents(self) -> dict[str, Content]:
        """Once the program has ended, in the order in which it first touched each."""
        found = {}
        for path, before in self._before.items():
            try:
                if (content := _content(path, None if path in self._replaced else before)) is not None:
                    found[str(path)] = content
                elif before:
                    found[str(path)] = "removed"
            except OSError as error:
                self.error = str(error)
        return found

    def _listen(self, listener: int, has_ended: threading.Event) -> None:
        for call in seccomp.calls(listener, _CALLS, has_ended.is_set):
            try:
                self._note(call)
            except OSError as error:
                self.error = str(error)

    def _note(self, call: seccomp.Call) -> None:
        if not call.name:
            raise OSError("it started a program for another architecture")
        paths, letters, folder = [], _CALLS[call.name], "cwd"
        replaces = "A" not in letters
        for letter, value in zip(letters, call.arguments, strict=False):
            if letter in "df":
                folder = "cwd" if (number := ctypes.c_int(value).value) == _AT_FDCWD else f"fd/{number}"
            if letter in "RApf":
                path = Path(
                    f"/proc/{call.thread}", folder, "" if letter == "f" else _text(call.thread, value)
                )
                followed, name = (path, "") if letter in "pf" else (path.parent, path.name)
                paths.append(Path(os.path.realpath(followed), name))
            if letter in "oz":
                replaces = bool(value & os.O_TRUNC) if letter == "o" else not value
        if len(paths) == 2 and os.path.isdir(paths[0]):  # what it wrote in a folder moves with that
            paths += [paths[1] / it.relative_to(paths[0]) for it in self._before if paths[0] in it.parents]
        for path in paths:
            if not any(fnmatchcase(str(path), it) for it in self._ignored):
                if path not in self._before:
                    self._before[path] = _state(path, needs_digest=not replaces)
                self._replaced |= {path} if replaces else set()


def _text(thread: int, address: int) -> str:
    with open(f"/proc/{thread}/mem", "rb", buffering=0) as memory:
        text = os.pread(memory.fileno(), _PATH_MAX, address).partition(b"\0")[0] if address else b""
    return os.fsdecode(text).replace("/proc/self/", f"/proc/{thread}/")


def _state(path: Path, needs_digest: bool) -> tuple[int, str] | None:
    if not os.path.isfile(path) or not needs_digest:
        return (0, "") if os.path.isfile(path) or os.path.islink(path) else None
    with path.open("rb") as file:
        return (size := path.stat().st_size), _digest(file, size)


def _content(path: Path, before: tuple[int, str] | None) -> Content | None:
    """Only what was added, if the file starts as it did. Earlier runs have written there too."""
    if os.path.islink(path):
        return [os.readlink(path)]
    if not os.path.isfile(path):
        return None
    with path.open("rb") as file:
        start = before[0] if before and _digest(file, before[0]) == before[1] else 0
        size = path.stat().st_size - file.seek(start)
        if size <= _TEXT_BYTES and b"\0" not in (data := file.read(size)):
            return lines_of(data)
        file.seek(start)
        return _digest(file, size)


def _digest(file: BinaryIO, size: int) -> str:
    digest = hashlib.sha256()
    while size and (data := file.read(min(size, 1 << 20))):
        digest.update(data)
        size -= len(data)
    return digest.hexdigest()
