"""The cache, threads and counters that all the builds of one verification share."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from threading import Event

import locket

from patchkit.core.errors import Problem
from patchkit.difftest.building.store import Store
from patchkit.difftest.tools import cores, digest

Progress = Callable[[str, int], AbstractContextManager[Callable[[int], None]]]


@contextmanager
def silent(label: str, total: int) -> Iterator[Callable[[int], None]]:
    yield lambda steps: None


@dataclass
class BuildContext:
    store: Store = field(default_factory=Store)
    jobs: int = field(default_factory=cores)
    progress: Progress = silent
    compiled: list[str] = field(default_factory=list)  # sources
    objects: set[Path] = field(default_factory=set)  # every one that was used
    warnings: list[Problem] = field(default_factory=list)
    has_begun: Event = field(default_factory=Event)  # to compile, so that later jobs queue behind that

    @cached_property
    def pool(self) -> ThreadPoolExecutor:
        return ThreadPoolExecutor(self.jobs)

    def in_background(self) -> BuildContext:
        """For another thread. It shares the cores, and shows no progress."""
        other = replace(self, progress=silent)
        other.pool = self.pool
        return other

    @contextmanager
    def step(self, label: str) -> Iterator[None]:
        with self.progress(label, 1) as advance:
            yield
            advance(1)

    @contextmanager
    def locked(self, name: str, what: str) -> Iterator[None]:
        """Wait for any other run that holds this lock, and say what for."""
        path = self.store.root / "locks" / f"{name}.lock"
        try:
            (lock := locket.lock_file(path, timeout=0)).acquire()
        except locket.LockError:
            with self.step(f"waiting for another run of patchkit, which {what}"):
                (lock := locket.lock_file(path)).acquire()
        try:
            yield
        finally:
            lock.release()

    @contextmanager
    def work_folder(self, *key: object) -> Iterator[Path]:
        """One that no other run is using. Runs at the same time have one each."""
        for number in itertools.count():
            # Short names, as whole trees go below them and Windows ends a path at 260 characters.
            name = digest(*key, *filter(None, [number]))[:16]
            with suppress(locket.LockError):
                (lock := locket.lock_file(self.store.root / "locks" / f"{name}.lock", timeout=0)).acquire()
                break
        try:
            yield self.store.root / "work" / name
        finally:
            lock.release()

    def warn(self, problem: Problem) -> None:
        if problem not in self.warnings:
            self.warnings.append(problem)
