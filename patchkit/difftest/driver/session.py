"""What every case gets as `g`, whatever it runs on."""

from __future__ import annotations

import ctypes
import sys
import time
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from patchkit.difftest.driver.compare import Difference, compare
from patchkit.difftest.driver.job import Channel, Job, Phase, Reply
from patchkit.difftest.processes import read_log
from patchkit.difftest.runs import CaseRun, Cause, RunOutcome, Timing
from patchkit.graphs.evaluation import Array

ATOL, RTOL = 1e-6, 1e-5
LLVMPIPE_LOOP_LIMIT = 65535  # for all the loops of one invocation together
_TURNS_FOR_A_TERM = 10  # of loops, as llvmpipe counts them in a nest with one for each dimension
_SAMPLES, _SAMPLE_SECONDS, _WARM_UP_SECONDS = 7, 0.01, 0.05


@dataclass(frozen=True)
class Expectation:
    output: Any  # a tensor or a buffer
    reference: Any  # an array, or a function that gives one
    atol: float
    rtol: float


class StopRun(BaseException):
    """Ends a run with an outcome. A case's own `except Exception` lets it through."""

    def __init__(self, outcome: RunOutcome, detail: str, cause: Cause | None = None) -> None:
        self.outcome, self.detail, self.cause = outcome, detail, cause


def stray_write(where: str) -> StopRun:
    return StopRun(RunOutcome.WRONG, f"it wrote {where}", Cause.STRAY_WRITE)


class Session:
    is_emulated = False
    loop_limit: int | None = None  # the turns after which the device silently ends a kernel's loops
    longest_sum = 0  # the most terms that one thread may have added up
    ggml_order = True  # of the shapes and indices in messages; else NumPy's

    def __init__(self, job: Job, channel: Channel) -> None:
        self.job = job
        self.backend = job.backend
        self.folder = Path(job.case.place.file).parent  # where the case's own files are
        self.rng = np.random.default_rng([job.seed, zlib.crc32(job.case.id.encode())])
        self.so_far = CaseRun(RunOutcome.NOT_RUN)
        self._checks = 0
        self._channel = channel
        self._phase = channel.shared_phase()

    # For cases

    @property
    def log(self) -> str:
        """All that this process has printed so far."""
        sys.stdout.flush()
        _libc().fflush(None)
        return read_log(self._channel.folder)

    def check(self, holds: object, fault: str) -> None:
        """The run is `wrong`, with this message, unless the condition holds."""
        self._checks += 1
        if not holds and not self.job.trace:
            raise StopRun(RunOutcome.WRONG, fault)

    def skip(self, reason: str) -> NoReturn:
        """The run is `not run`."""
        raise StopRun(RunOutcome.NOT_RUN, reason)

    def unsupported(self, reason: str) -> NoReturn:
        """The run is `unsupported`: this build lacks what the case needs."""
        raise StopRun(RunOutcome.UNSUPPORTED, reason)

    def file(self, path: str) -> Path:
        """A file of the tree under test, to read. The case lists it in `files`."""
        if path not in self.job.case.options.files:
            raise ValueError(f"list it in the case, as in @case(files=[{path!r}])")
        if not self.job.build.tree or not (self.job.build.tree / path).exists():
            self.unsupported(f"the tree has no {path}")
        return self.job.build.tree / path

    def xp(self, tensor: Any) -> Any:
        """The array module for a reference about this large: NumPy, unless a GPU's session offers CuPy."""
        return np

    def load(self, name: str) -> dict[str, Array]:
        """The arrays of an .npz file beside the case."""
        with np.load(self.folder / name) as archive:
            return dict(archive)

    def compare(
        self, actual: Any, reference: Any, atol: float = ATOL, rtol: float = RTOL, name: str = ""
    ) -> None:
        """The run is `wrong` unless these arrays agree."""
        actual, reference = on_host(actual), on_host(reference)
        if actual.size or reference.size:  # or it is no check, as where a mask has left nothing
            self.check_difference(compare(actual, reference, atol, rtol, self.ggml_order), name)

    def check_difference(self, found: Difference, name: str = "") -> None:
        if found.error is not None:
            self.record(error=max(found.error, self.so_far.error or 0), error_map=found.error_map)
        message = f"{name}: {found.fault}" if name else found.fault
        if found.fault and (doubt := self.driver_doubt):
            raise StopRun(RunOutcome.WRONG, f"{message}\n{doubt}", Cause.DRIVER_LIMIT)
        self.check(not found.fault, message)

    @property
    def driver_doubt(self) -> str:
        """Why wrong values may not be the kernel's fault, or ""."""
        if not self.loop_limit or self.longest_sum * _TURNS_FOR_A_TERM <= self.loop_limit:
            return ""
        return f"its wrong values may be the driver's, which ends loops after {self.loop_limit:,} turns"

    # For subclasses

    @property
    def scratch(self) -> Path:
        """For what later processes on this build may use again."""
        (path := self._channel.folder / "scratch").mkdir(exist_ok=True)
        return path

    def open(self) -> None:
        """Called before the case."""

    def finish(self) -> None:
        """Called after it."""
        if not self._checks and not self.job.trace:
            raise ValueError("the case checks nothing; give it a g.expect(...) or a g.check(...)")

    def compute_and_check(
        self, compute: Callable[[], None], expected: Sequence[Expectation], times: int
    ) -> None:
        if self.job.bench:  # it has passed already, and its references can cost more than all the timing
            self._checks += len(expected)
            expected = ()
        references = [item.reference() if callable(item.reference) else item.reference for item in expected]
        for number in range(times):
            compute()
            for item, reference in zip(expected, references, strict=True):
                name = item.output.name + (f", run {number + 1}" if number else "")
                actual, reference = on_host(item.output.read()), on_host(reference)
                self.check_difference(compare(actual, reference, item.atol, item.rtol, self.ggml_order), name)

    def record(self, **facts: Any) -> None:
        """Note fields of the CaseRun now, so that they outlive a crash."""
        self.so_far = replace(self.so_far, **facts)
        self._channel.answer(Reply(self.so_far))

    @contextmanager
    def under_test(self) -> Iterator[None]:
        """A hang counts against the code under test only in here."""
        self._phase[0] = Phase.INSIDE
        try:
            yield
        finally:
            self._phase[0] = Phase.OUTSIDE

    def measure(self, repeat: Callable[[int], object], size: int) -> None:
        """Time `repeat(n)`, which does the work n times and waits. The work moves `size` bytes."""

        def seconds(times: int) -> float:
            start = time.perf_counter()
            repeat(times)
            return (time.perf_counter() - start) / times

        with self.under_test():
            seconds(max(1, round(_WARM_UP_SECONDS / seconds(1))))
            batch = max(1, round(_SAMPLE_SECONDS / seconds(1)))
            samples = tuple(seconds(batch) for _ in range(_SAMPLES))
        self.record(timing=Timing(samples, size))


def outcome_of(session: Session, *steps: Callable[[], object]) -> CaseRun:
    """It passes unless one of the steps stops the run."""
    try:
        for step in steps:
            step()
    except StopRun as stop:
        cause = stop.cause or session.so_far.cause
        return replace(session.so_far, outcome=stop.outcome, detail=stop.detail, cause=cause)
    return replace(session.so_far, outcome=RunOutcome.PASS)


@cache
def _libc() -> ctypes.CDLL:
    return ctypes.CDLL(None)


def on_host(values: Any) -> Array:
    """A NumPy array of anything like one, CuPy's included."""
    return np.asarray(values.get() if hasattr(values, "__cuda_array_interface__") else values)
