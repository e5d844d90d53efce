"""The open files that a traced program inherits. Each run must find the same there, and harm none."""

from __future__ import annotations

import fcntl
import os
import stat
import subprocess
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from patchkit.core.errors import CannotRun
from patchkit.difftest.tracing.system_calls import SystemCall

STDOUT, STDERR = 1, 2
SEEKS = "lseek", "pwrite64", "pwritev", "ftruncate"
_LINGER_SECONDS = 10


def inherited_inputs() -> dict[int, int]:
    """The place in each ordinary file that is open only to be read, by descriptor."""
    return {
        it: os.lseek(it, 0, os.SEEK_CUR)
        for it in _inherited()
        if stat.S_ISREG(os.fstat(it).st_mode) and fcntl.fcntl(it, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY
    }


class Streams:
    """For one run. It gets those inputs, a pipe to each log, and an empty stand-in for any other file."""

    def __init__(self, inputs: Mapping[int, int], logs: Mapping[int, Path], stack: ExitStack) -> None:
        for number, place in inputs.items():
            os.lseek(number, place, os.SEEK_SET)
        self.input_files = [Path(os.path.realpath(f"/dev/fd/{it}")) for it in inputs]
        inherited, nothing = {it: it for it in _inherited()}, os.stat(os.devnull)
        withheld = [it for it in inherited.keys() - inputs if not os.path.samestat(os.fstat(it), nothing)]
        self._stand_ins = {it: stack.enter_context(_stand_in()) for it in withheld}
        self._pipes = {it: stack.enter_context(_pipe_to(log)) for it, log in logs.items()}
        self.given = inherited | self._stand_ins | self._pipes  # ours, by its descriptors
        self._has_sought = False

    def note_seek(self, call: SystemCall) -> None:
        if call.name == "lseek" and tuple(call.arguments[1:3]) == (0, os.SEEK_CUR):
            return  # it only asks
        with suppress(FileNotFoundError):
            file = os.stat(f"/proc/{call.thread}/fd/{call.arguments[0] & 0xFFFFFFFF}")
            self._has_sought |= any(os.path.samestat(file, os.fstat(it)) for it in self._pipes.values())

    def check(self, program: str) -> None:
        """Once it has ended. Raises if it could not do what it does in a plain run."""
        by_name = "have it open an ordinary file by name"
        if self._has_sought:
            raise CannotRun(f"{program} seeks in its output, which is a pipe in a trace", hint=by_name)
        for number, stand_in in self._stand_ins.items():
            if (status := os.fstat(stand_in)).st_atime or status.st_mtime:
                message = f"{program} uses descriptor {number}, which a trace cannot give to each of its runs"
                hint = f"{by_name}; for input, {number or ''}<FILE or /dev/null will do"
                raise CannotRun(message, hint=hint)


def _inherited() -> Iterator[int]:
    """Apart from the two that are always replaced."""
    for number in {*map(int, os.listdir("/dev/fd"))} - {STDOUT, STDERR}:
        with suppress(OSError):  # that of the listing is closed by now
            if os.get_inheritable(number):
                yield number


@contextmanager
def _stand_in() -> Iterator[int]:
    """Its times show any use, whatever the options of the mounts."""
    if sys.platform != "linux":
        raise CannotRun("a traced program can inherit only ordinary files here", hint="pass </dev/null")
    with open(os.memfd_create("withheld"), "rb") as file:
        os.utime(file.fileno(), (0, 0))
        yield file.fileno()


@contextmanager
def _pipe_to(path: Path) -> Iterator[int]:
    """To open /dev/stdout would empty a file."""
    with path.open("ab") as file, subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=file) as copier:
        assert copier.stdin
        yield copier.stdin.fileno()
        copier.stdin.close()
        with suppress(subprocess.TimeoutExpired):  # a daemon may keep it open
            copier.wait(_LINGER_SECONDS)
        copier.kill()
