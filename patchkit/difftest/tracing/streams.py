"""The open files that a traced program inherits. Each run gets the same input, and its output is kept."""

from __future__ import annotations

import fcntl
import os
import stat
import subprocess
import termios
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO

from patchkit.difftest.tracing.outputs import STDERR, STDIN, STDOUT

_LINGER_SECONDS = 10


class Streams:
    """All by descriptor."""

    def __init__(self) -> None:
        modes = dict(_inherited())
        self.extra_outputs = [it for it in modes if it > STDERR and modes[it] != os.O_RDONLY]
        readable = [it for it in modes if it not in (STDOUT, STDERR) and modes[it] != os.O_WRONLY]
        self._offsets = {
            it: os.lseek(it, 0, os.SEEK_CUR)
            for it in readable
            if it not in self.extra_outputs and stat.S_ISREG(os.fstat(it).st_mode)
        }
        self._withheld = [it for it in readable if it not in self._offsets]  # they can be read only once

    @property
    def input_files(self) -> list[Path]:
        return [Path(os.path.realpath(f"/dev/fd/{it}")) for it in self._offsets]

    def unread(self) -> list[int]:
        """Those that had input for the program, which did not get it."""
        return [it for it in self._withheld if not os.isatty(it) and _has_input(it)]

    @contextmanager
    def for_run(self, logs: Mapping[int, Path]) -> Iterator[dict[int, int]]:
        """Gives the descriptor of ours that the program gets in the place of each."""
        with ExitStack() as stack:
            nothing = stack.enter_context(open(os.devnull, "rb")).fileno()
            for number, offset in self._offsets.items():
                os.lseek(number, offset, os.SEEK_SET)
            given = dict.fromkeys((STDIN, *self._withheld), nothing) | {it: it for it in self._offsets}
            yield given | {it: stack.enter_context(_pipe_to(log)).fileno() for it, log in logs.items()}


def pass_on(sent: Mapping[int, bytes]) -> None:
    for number, data in sent.items():
        with open(number, "wb", closefd=False) as file:
            file.write(data)


def _inherited() -> Iterator[tuple[int, int]]:
    """With whether each reads, writes or does both."""
    for number in map(int, os.listdir("/dev/fd")):
        with suppress(OSError):  # that of the listing is closed by now
            if os.get_inheritable(number):
                yield number, fcntl.fcntl(number, fcntl.F_GETFL) & os.O_ACCMODE


def _has_input(number: int) -> bool:
    with suppress(OSError):  # as for /dev/null
        return any(fcntl.ioctl(number, termios.FIONREAD, bytes(4)))
    return False


@contextmanager
def _pipe_to(path: Path) -> Iterator[IO[bytes]]:
    """To open /dev/stdout would empty a file."""
    with path.open("ab") as file, subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=file) as copier:
        assert copier.stdin
        yield copier.stdin
        copier.stdin.close()
        with suppress(subprocess.TimeoutExpired):  # a daemon may keep it open
            copier.wait(_LINGER_SECONDS)
        copier.kill()
