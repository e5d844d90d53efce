"""The process of runner.cpp, behind whatever starts it."""

from __future__ import annotations

import os
import signal
import struct
import subprocess
from collections.abc import Sequence
from contextlib import suppress

from patchkit.difftest.building.gcov import PENDING_VARIABLE
from patchkit.difftest.targets.remote.protocol import Answer


class Ended(Exception):
    """The runner is gone. With no reply, it did not say why, so the code under test is not to blame."""

    def __init__(self, reply: Answer | None = None, value: int = 0) -> None:
        self.reply, self.value = reply, value

    @property
    def is_illegal_instruction(self) -> bool:
        return (self.reply, self.value) == (Answer.ENDED, signal.SIGILL)


class Connection:
    def __init__(self, command: Sequence[str]) -> None:
        # It writes its counters before each reply, so none are ever pending.
        env = {name: value for name, value in os.environ.items() if name != PENDING_VARIABLE}
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=env)
        self.buffer_types = self.ask(b"")
        self.is_big_endian, length = struct.unpack("<2q", self.read(16))
        self.description = self.read(length).decode("utf-8", "replace").strip()

    def ask(self, request: bytes) -> int:
        assert self._process.stdin
        with suppress(BrokenPipeError):  # its last reply says why
            self._process.stdin.write(request)
            self._process.stdin.flush()
        kind, value = struct.unpack("<2q", self.read(16))
        if kind != Answer.DONE:
            self.close()
            raise Ended(Answer(kind), value) if kind in [*Answer] else Ended()
        return int(value)

    def read(self, size: int) -> bytes:
        assert self._process.stdout
        if len(data := self._process.stdout.read(size)) < size:
            self.close()
            raise Ended
        return data

    def close(self) -> None:
        with suppress(BrokenPipeError), self._process:
            self._process.kill()
