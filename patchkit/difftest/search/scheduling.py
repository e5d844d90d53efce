"""Shares a budget of time among the searches of one backend, on every core."""

from __future__ import annotations

import tempfile
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean

from patchkit.core.errors import BadInput, CannotRun
from patchkit.difftest.running.side import Side
from patchkit.difftest.runs import CaseRun, RunOutcome
from patchkit.difftest.search.budget import Budget
from patchkit.difftest.search.search import Search
from patchkit.difftest.search.worker import NoDevice, Worker
from patchkit.graphs.graph import Graph

_TURN_SECONDS = 0.2
_GRAPH_SECONDS = 10  # at most, for one graph, before the backend's slowdown


@dataclass
class Schedule:
    budget: Budget
    building: threading.Lock = field(default_factory=threading.Lock)
    started: set[str] = field(default_factory=set)  # the ops of which a graph has run
    # By op and reason, the details.
    not_run: dict[tuple[str, str], list[str]] = field(default_factory=lambda: defaultdict(list))


class _Sides:
    """One thread's processes. Where the builds are equal, one run stands for both."""

    def __init__(self, sides: Sequence[Side], schedule: Schedule, folder: Path) -> None:
        self._sides, self._schedule, self._folder = sides, schedule, folder
        self._limit = _GRAPH_SECONDS * sides[0].target.slowdown
        self._workers: dict[Side, Worker] = {}
        self._last: tuple[Graph, CaseRun | None] | None = None
        self.case = sides[0].request.cases[0]
        self.search: Search

    def worker(self, side: Side) -> Worker:
        """On the side's present build."""
        job, worker = side.runner.job(side.target, *side.task(self.case)), self._workers.get(side)
        if worker and worker.job.build == job.build:
            return worker
        if worker:
            worker.stop()
        self._workers[side] = Worker(side.target, job, Path(tempfile.mkdtemp(dir=self._folder), "run"))
        return self._workers[side]

    def stop(self) -> None:
        for worker in self._workers.values():
            worker.stop()

    def patched(self, graph: Graph) -> CaseRun | None:
        self._last = graph, self._run(self._sides[-1], graph)
        return self._last[1]

    def stock(self, graph: Graph) -> CaseRun | None:
        if len(self._sides) == 1 and self._last and self._last[0] is graph:
            return self._last[1]
        return self._run(self._sides[0], graph)

    def restart(self) -> None:
        for worker in self._workers.values():
            worker.restart()

    def _run(self, side: Side, graph: Graph) -> CaseRun | None:
        budget, is_large, start = self._schedule.budget, self.search.queue.is_large(graph), time.monotonic()
        if (left := budget.left_for(is_large)) <= 0:
            return None
        worker = self.worker(side)
        try:
            run = worker.run(self.case, graph, min(left, self._limit))
        except NoDevice:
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
        if run.needs:
            with self._schedule.building, budget.paused():
                if side.task(self.case)[1] == worker.job.build:  # or another thread has built it anew
                    side.grow([(self.case, run)])
            return self._run(side, graph)
        if run.outcome is RunOutcome.NOT_RUN:
            self._schedule.not_run[self.case.op, run.reason].append(run.detail)
            return None
        self._schedule.started.add(self.case.op)
        if not is_large:
            budget.ran_small_graph(time.monotonic() - start)
        return run


@contextmanager
def processes_for(sides: Sequence[Side], schedule: Schedule) -> Iterator[_Sides]:
    with tempfile.TemporaryDirectory(prefix="patchkit-") as scratch:
        processes = _Sides(sides, schedule, Path(scratch))
        try:
            yield processes
        finally:
            processes.stop()


def spend(
    schedule: Schedule,
    searches: Sequence[Search],
    sides: Sequence[Side],
    advance: Callable[[int], None],
) -> None:
    """The search that has had the least time goes next. `sides` are stock's and patched's, or one for both.

    Progress is in percent.
    """
    cases, jobs = {case.op: case for case in sides[0].request.cases}, sides[0].target.device.jobs()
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
        with processes_for(sides, schedule) as own:
            try:
                while search := next_search():
                    own.search, own.case = search, cases[search.generator.op]
                    end = time.monotonic() + _TURN_SECONDS
                    while time.monotonic() < end and not search.queue.is_empty:
                        search.step(own)
                    search.seconds += time.monotonic() - end
            except BaseException:
                stopped.set()
                raise

    with schedule.budget.running(), ThreadPoolExecutor(jobs) as pool:
        try:
            for future in [pool.submit(work) for _ in range(jobs)]:
                future.result()
        finally:
            stopped.set()
