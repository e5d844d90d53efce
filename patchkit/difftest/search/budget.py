"""The time that one backend's graphs may run for."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import contextmanager

_GRACE_SECONDS = 10  # past the budget, to finish shrinking
_LONGEST_SMALL_RUN = 1  # second


class Budget:
    def __init__(self, seconds: float, workers: int) -> None:
        self._seconds, self._workers = seconds, workers
        self._elapsed = 0.0
        self._compiling = 0.0  # of that
        self._start: float | None = None
        self._paused_at: float | None = None

    @contextmanager
    def running(self) -> Iterator[None]:
        self._start = time.monotonic()
        try:
            yield
        finally:
            self._elapsed, self._start = self._elapsed + time.monotonic() - self._start, None

    @contextmanager
    def paused(self) -> Iterator[None]:
        spent, self._paused_at = self.spent, self.spent
        try:
            yield
        finally:
            self._paused_at = None
            self._elapsed -= self.spent - spent

    def ran_small_graph(self, seconds: float) -> None:
        """If it was slow, its kernel was being compiled. That may at most double the time."""
        excess = max(0, seconds - _LONGEST_SMALL_RUN) / self._workers
        self._compiling = min(self._seconds, self._compiling + excess)

    @property
    def spent(self) -> float:
        if self._paused_at is not None:
            return self._paused_at
        return self._elapsed - self._compiling + (time.monotonic() - self._start if self._start else 0)

    @property
    def progress(self) -> float:
        return self.spent / self._seconds

    def left_for(self, is_large: bool) -> float:
        """For a graph that starts now. A small one may have its kernel compiled first."""
        left = self._seconds + _GRACE_SECONDS - self.spent
        return left if is_large or left <= 0 else left + self._seconds - self._compiling
