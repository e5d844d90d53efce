"""Shares a budget of time among the searches of one backend, on every core."""

from __future__ import annotations

import tempfile
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean

from patchkit.core.errors import BadInput, CannotRun
from patchkit.verify.backends.base import Backend, RebuildNeeded
from patchkit.verify.cases.declaration import Case
from patchkit.verify.driver.job import Job
from patchkit.verify.results import CaseRun, RunOutcome
from patchkit.verify.sweep.budget import Budget
from patchkit.verify.sweep.builder import Graph
from patchkit.verify.sweep.search import Search
from patchkit.verify.sweep.worker import NoDevice, Worker

_TURN_SECONDS = 0.2
_GRAPH_SECONDS = 10  # at most, for one graph, before the backend's slowdown


@dataclass
class Schedule:
    budget: Budget
    started: set[str] = field(default_factory=set)  # the ops of which a graph has run
    # By op and reason, the details.
    not_run: dict[tuple[str, str], list[str]] = field(default_factory=lambda: defaultdict(list))


class _Sides:
    """One thread's processes. Where the builds are equal, one run stands for both."""

    def __init__(self, workers: Sequence[Worker], schedule: Schedule, limit: float) -> None:
        self._workers, self._schedule, self._limit = workers, schedule, limit
        self._last: tuple[Graph, CaseRun | None] | None = None
        self.case: Case
        self.search: Search

    def patched(self, graph: Graph) -> CaseRun | None:
        self._last = graph, self._run(self._workers[-1], graph)
        return self._last[1]

    def stock(self, graph: Graph) -> CaseRun | None:
        if len(self._workers) == 1 and self._last and self._last[0] is graph:
            return self._last[1]
        return self._run(self._workers[0], graph)

    def restart(self) -> None:
        for worker in self._workers:
            worker.restart()

    def _run(self, worker: Worker, graph: Graph) -> CaseRun | None:
        budget, is_large, start = self._schedule.budget, self.search.queue.is_large(graph), time.monotonic()
        if (left := budget.left_for(is_large)) <= 0:
            return None
        try:
            run = worker.run(self.case, graph.source, min(left, self._limit))
        except (RebuildNeeded, NoDevice):
            raise
        except BadInput as error:
            if self.case.op not in self._schedule.started:  # else a rare mistake would cost all the findings
                raise
            run = CaseRun(RunOutcome.NOT_RUN, f"{error.problems[0].message}\n{graph.source}")
        except CannotRun as error:
            run = CaseRun(RunOutcome.NOT_RUN, error.problems[0].message)
        except TimeoutError:
            if left < self._limit:
                return None
            run = CaseRun(RunOutcome.NOT_RUN, f"no answer in {self._limit:g} s\n{graph.source}")
        if run.outcome is RunOutcome.NOT_RUN:
            self._schedule.not_run[self.case.op, run.reason].append(run.detail)
            return None
        self._schedule.started.add(self.case.op)
        if not is_large:
            budget.ran_small_graph(time.monotonic() - start)
        return run


@contextmanager
def workers_for(backend: Backend, jobs: Sequence[Job]) -> Iterator[list[Worker]]:
    with tempfile.TemporaryDirectory(prefix="patchkit-") as scratch:
        workers = [Worker(backend, job, Path(scratch, str(number))) for number, job in enumerate(jobs)]
        try:
            yield workers
        finally:
            for worker in workers:
                worker.stop()


def spend(
    schedule: Schedule,
    searches: Sequence[Search],
    cases: Mapping[str, Case],
    backend: Backend,
    jobs: Sequence[Job],
    advance: Callable[[int], None],
) -> None:
    """The search that has had the least time goes next. `jobs` are stock's and patched's, or one for both.

    Progress is in percent.
    """
    lock, stopped, shown = threading.Lock(), threading.Event(), 0

    def next_search() -> Search | None:
        nonlocal shown
        with lock:
            spent = schedule.budget.progress
            percent = int(100 * min(1, max(spent, fmean(search.queue.progress for search in searches))))
            advance(max(0, percent - shown))
            shown = max(shown, percent)
            search = min(
                (it for it in searches if not it.queue.is_empty), key=lambda it: it.seconds, default=None
            )
            if not search or stopped.is_set() or spent >= 1:
                return None
            search.seconds += _TURN_SECONDS  # at once, so that the next thread takes another
            return search

    def work() -> None:
        with workers_for(backend, jobs) as workers:
            sides = _Sides(workers, schedule, _GRAPH_SECONDS * backend.slowdown)
            try:
                while search := next_search():
                    sides.search, sides.case = search, cases[search.generator.op]
                    end = time.monotonic() + _TURN_SECONDS
                    while time.monotonic() < end and not search.queue.is_empty:
                        search.step(sides)
                    search.seconds += time.monotonic() - end
            except BaseException:
                stopped.set()
                raise

    with schedule.budget.running(), ThreadPoolExecutor(backend.jobs) as pool:
        try:
            for future in [pool.submit(work) for _ in range(backend.jobs)]:
                future.result()
        finally:
            stopped.set()
