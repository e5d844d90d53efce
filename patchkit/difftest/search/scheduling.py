"""Runs the searches of one backend on every core, each in processes of its own."""

from __future__ import annotations

import math
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from queue import LifoQueue

from patchkit.core.errors import BadInput, CannotRun
from patchkit.difftest.building.symbols import function_name
from patchkit.difftest.cases import Case
from patchkit.difftest.running.side import Side
from patchkit.difftest.runs import CaseRun, Cause, Hit, RunOutcome
from patchkit.difftest.search.changed_code import ChangedCode
from patchkit.difftest.search.counting import Counters
from patchkit.difftest.search.goals import Goals
from patchkit.difftest.search.search import Search
from patchkit.difftest.search.worker import NoDevice, Worker
from patchkit.difftest.trees import Build
from patchkit.graphs.builder import QUANTIZED, Headers
from patchkit.graphs.graph import Graph

_GRAPH_SECONDS = 10  # at most, for one graph, before the backend's slowdown


class _Stopped(Exception):
    """Another search has settled the matter, or failed."""


class Schedule:
    def __init__(
        self, stock: Side, patched: Side, cases: Sequence[Case], goals: Goals | None, folder: Path
    ) -> None:
        """There is a case for each op. Where the builds are equal, one run stands for both."""
        self.cases = {it.op: it for it in cases}
        self.admitted = {it.op for it in patched.request.cases}  # the ops for which a slice may grow
        self.stock, self.patched = patched if stock.builds == patched.builds else stock, patched
        self.goals = goals
        self.counted: dict[Side, ChangedCode] = {}  # each side whose lines are watched, built with counters
        for code in goals.sides if goals else ():
            if code.watched:
                self.counted[code.counted(code.side)] = code
        self.last_wanted = math.inf  # the index of the first search that has a regression
        self.building, self.stopped = threading.Lock(), threading.Event()
        self.started: set[str] = set()  # the ops of which a graph has run
        self.jobs = patched.target.device.jobs()
        self.all = [_Processes(self, folder) for _ in range(self.jobs)]
        self._idle: LifoQueue[_Processes] = LifoQueue()
        for processes in self.all[::-1]:
            self._idle.put(processes)

    def headers(self) -> Headers:
        return self.all[0].worker(self.patched).headers()

    def each(
        self, searches: Sequence[Search], doing: str, work: Callable[[Search, _Processes], None]
    ) -> None:
        def run(index: int, search: Search) -> None:
            processes = self._idle.get()
            try:
                processes.begin(search, index)
                work(search, processes)
                if search.faults.has_hang or (self.goals and search.faults.has_regression):
                    with self.building:
                        self.last_wanted = min(self.last_wanted, index)
            except _Stopped:
                pass
            finally:
                self._idle.put(processes)

        if not searches or self.stopped.is_set():
            return
        ops = ", ".join(it.op for it in searches) if len(searches) <= 3 else f"{len(searches)} ops"
        built = self._builds()
        progress = self.patched.context.progress(f"{self.patched.target.label}: {doing} {ops}", len(searches))
        with progress as advance, ThreadPoolExecutor(self.jobs) as pool:
            try:
                for future in as_completed([pool.submit(run, *it) for it in enumerate(searches)]):
                    future.result()
                    advance(1)
            except BaseException:
                self.stopped.set()
                raise
        if self.last_wanted < math.inf:
            self.stopped.set()
            # What the later ones have found depends on which thread was first.
            for search in searches[int(self.last_wanted) + 1 :] if self.goals else ():
                search.faults.forget()
        elif self.goals and self._builds() != built:
            for side, code in self.counted.items():
                cases = {it.op: it for it in (*side.request.cases, *code.side.request.cases)}
                code.measure(replace(code.side, request=replace(code.side.request, cases=[*cases.values()])))
            self.goals.update()

    def _builds(self) -> list[Build]:
        return [it.builds[""] for it in (self.patched, *self.counted)]


@contextmanager
def scheduled(stock: Side, patched: Side, cases: Sequence[Case], goals: Goals | None) -> Iterator[Schedule]:
    with tempfile.TemporaryDirectory(prefix="patchkit-") as scratch:
        schedule = Schedule(stock, patched, cases, goals, Path(scratch))
        try:
            yield schedule
        finally:
            for processes in schedule.all:
                processes.stop()


class _Processes:
    """One thread's. They are the `Sides` of a search."""

    def __init__(self, schedule: Schedule, folder: Path) -> None:
        self._schedule, self._folder = schedule, folder
        self._workers: dict[Side, Worker] = {}
        self._case = schedule.patched.request.cases[0]
        self._last: tuple[Graph, CaseRun] | None = None  # on the patched side
        self._timed_out: set[tuple[Side, str]] = set()
        self._waited, self._has_hits, self._index = 0.0, False, 0
        self._counters: dict[Side, tuple[Counters, set[Hit]]] = {}  # with what ran as the process started
        self._is_large: Callable[[Graph], bool] = lambda graph: True  # until a search says

    def begin(self, search: Search, index: int) -> None:
        self._case, self._index = self._schedule.cases[search.op], index
        self._is_large = search.queue.is_large
        # A line that runs once in a process must count for every op that comes to it.
        self.restart(counted=self._has_hits)
        self._has_hits = False

    def clock(self) -> float:
        """It stands still while something is being compiled."""
        return time.monotonic() - self._waited

    def is_admitted(self) -> bool:
        return self._case.op in self._schedule.admitted

    def patched(self, graph: Graph) -> CaseRun:
        self._last = graph, self._run(self._schedule.patched, graph)
        return self._last[1]

    def stock(self, graph: Graph) -> CaseRun:
        patched = self._last[1] if self._last and self._last[0] is graph else None
        if patched and self._schedule.stock is self._schedule.patched:
            return patched
        if not patched or patched.outcome is not RunOutcome.PASS:
            return self._run(self._schedule.stock, graph)
        # Mostly both give the same bits, and then the reference is not computed twice.
        run = self._run(self._schedule.stock, graph.with_option(passes_with=patched.output))
        is_same = run.outcome is RunOutcome.PASS and (run.output, run.form) == (patched.output, patched.form)
        return patched if is_same else run

    def count(self, graphs: Sequence[Graph]) -> set[Hit] | None:
        hits, wanted = set[Hit](), self._schedule.goals.hits if self._schedule.goals else ()
        for side, code in self._schedule.counted.items():
            if (found := self._count(side, graphs)) is None and not code.is_stock:
                return None
            hits.update(it for it in found or () if not it.branch or it in wanted)
        return hits

    def _count(self, side: Side, graphs: Sequence[Graph]) -> set[Hit] | None:
        worker, deaths, hits = self.worker(side), Counter[object](), set()
        counters, at_start = self._counters[side]
        for graph in graphs:
            types = [it for name, it in graph.unusual.items() if name.endswith("type")]
            if deaths[kind := (*(it.function for it in graph.nodes), *types)] >= 2:
                continue  # each costs a process, and there are dozens of quantized types
            if (run := self._run(side, graph)).cause is Cause.TIMEOUT:
                del self._workers[side]  # with what it had counted
                return None
            if self._workers[side] is not worker:  # it was built anew, and counts from nothing
                return self._count(side, graphs)
            hits |= counters.on_device(run)
            deaths[kind] += 2 if run.needs else run.outcome is RunOutcome.CRASH and QUANTIZED in types
        worker.write_counters()
        hits |= counters.take()
        self._has_hits |= bool(hits)
        return hits | at_start

    def restart(self, counted: bool = True) -> None:
        for worker in self._workers.values():
            if counted or not worker.job.counters:
                worker.restart()

    def stop(self) -> None:
        for worker in self._workers.values():
            worker.stop()

    def worker(self, side: Side) -> Worker:
        """On the side's present build."""
        job, worker = side.runner.job(side.target, *side.task(self._case)), self._workers.get(side)
        if worker and worker.job.build == job.build:
            return worker
        if worker:
            worker.stop()
        folder, schedule = Path(tempfile.mkdtemp(dir=self._folder)), self._schedule
        job = replace(job, counters=folder if side in schedule.counted else None)
        worker = self._workers[side] = Worker(side.target, job, folder / "run")
        if job.counters:
            counters = Counters(side, job.build, schedule.counted[side], folder)
            worker.open()
            self._counters[side] = counters, counters.take()  # any graph may depend on what this sets up
        return worker

    def _run(self, side: Side, graph: Graph) -> CaseRun:
        schedule, start = self._schedule, time.monotonic()
        if schedule.stopped.is_set() or self._index > schedule.last_wanted:
            raise _Stopped
        # The first time, it may only have been slow.
        limit = _GRAPH_SECONDS * side.target.slowdown * (3 if (side, graph.source) in self._timed_out else 1)
        worker = self.worker(side)
        try:
            run = worker.run(self._case, graph, limit)
        except NoDevice:
            raise
        except (BadInput, CannotRun) as error:
            if isinstance(error, BadInput) and self._case.op not in schedule.started:
                raise  # later, a rare mistake would cost all the findings
            run = CaseRun(RunOutcome.NOT_RUN, error.problems[0].message)
        if run.needs and schedule.goals and function_name(run.needs) in schedule.goals.users.names:
            schedule.admitted.add(self._case.op)
        if run.needs and not self.is_admitted():
            return run
        if run.needs:
            with schedule.building:
                if self._case not in side.request.cases:
                    side.request = replace(side.request, cases=[*side.request.cases, self._case])
                if side.task(self._case)[1] == worker.job.build:  # or another thread has built it anew
                    side.grow([(self._case, run)])
        if run.cause is Cause.TIMEOUT:
            self._timed_out.add((side, graph.source))
        elif run.needs or not self._is_large(graph):  # if that was slow, its kernel was being compiled
            self._waited += max(0, time.monotonic() - start - 1)
        if run.outcome is not RunOutcome.NOT_RUN:
            schedule.started.add(self._case.op)
        return self._run(side, graph) if run.needs else run
