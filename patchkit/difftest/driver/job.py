"""What a case's process is told, and what it tells back, through files in a folder of its own."""

from __future__ import annotations

import mmap
import os
import pickle
from contextlib import suppress
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path

from patchkit.core.errors import Problem
from patchkit.difftest.cases import Case
from patchkit.difftest.runs import CaseRun
from patchkit.difftest.trees import Build


@dataclass(frozen=True)
class Job:
    case: Case
    kernels: Path
    backend: str
    session: str  # the class of the case's `g`, as module:name. Only its own process pays for the import
    ggml_device: str
    build: Build
    seed: int = 0
    sanitized: bool = False
    bench: bool = False
    trace: bool = False  # only record the graphs' ops, which takes no backend
    counts: bool = False  # of what the last graph costs, on an emulated device
    counters: Path | None = None  # where gcov's go, in a run that only counts lines


@dataclass(frozen=True)
class Reply:
    run: CaseRun
    finished: bool = False  # else it is what was known before the process ended
    problem: Problem | None = None  # a fault of the case or the harness


class Phase(IntEnum):
    """Where the process is, which tells a crash of the code under test from one of the harness."""

    STARTING = 0  # the code under test has not been entered yet
    INSIDE = 1
    OUTSIDE = 2


class Channel:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def send(self, job: Job) -> None:
        (self.folder / "job").write_bytes(pickle.dumps(job))
        (self.folder / "phase").write_bytes(bytes([Phase.STARTING]))
        (self.folder / "reads").touch()

    def job(self) -> Job:
        job: Job = pickle.loads((self.folder / "job").read_bytes())
        return job

    def shared_phase(self) -> mmap.mmap:
        with (self.folder / "phase").open("r+b") as file:
            return mmap.mmap(file.fileno(), 1)

    def phase(self) -> Phase:
        return Phase((self.folder / "phase").read_bytes()[0])

    def note_read(self, path: str) -> None:
        with (self.folder / "reads").open("ab") as file:
            file.write(os.fsencode(path) + b"\0")

    def reads(self) -> frozenset[str]:
        return frozenset(os.fsdecode((self.folder / "reads").read_bytes()).split("\0")[:-1])

    def answer(self, reply: Reply) -> None:
        with (self.folder / "reply").open("ab") as file:  # a rename would wait for the disk
            file.write(pickle.dumps(reply))

    def reply(self) -> Reply | None:
        """The last one that was written whole."""
        last = None
        with (
            suppress(FileNotFoundError, EOFError, pickle.UnpicklingError),
            (self.folder / "reply").open("rb") as file,
        ):
            while True:
                last = pickle.load(file)
        return last
