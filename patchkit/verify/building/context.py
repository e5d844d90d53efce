"""The cache, threads and counters that all the builds of one verification share."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from patchkit.core.errors import Problem
from patchkit.verify.building.store import Store
from patchkit.verify.building.tools import cores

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

    @cached_property
    def pool(self) -> ThreadPoolExecutor:
        return ThreadPoolExecutor(self.jobs)

    def warn(self, problem: Problem) -> None:
        if problem not in self.warnings:
            self.warnings.append(problem)
