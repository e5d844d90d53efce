"""The `g` of a case that launches standalone kernels. Shapes are in NumPy's order."""

from __future__ import annotations

import math
import operator
import pickle
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np

from patchkit.difftest.driver.session import ATOL, RTOL, Expectation, Session, StopRun, on_host, stray_write
from patchkit.difftest.targets.standalone.buffer import (
    GUARD_BYTES,
    Allocation,
    Buffer,
    Role,
    as_type,
    element_type,
)
from patchkit.difftest.targets.standalone.kernel import Compiled, Kernel, Unusable, kernels_of
from patchkit.graphs.evaluation import Array

Shape = int | Sequence[int]


class KernelSession(Session, ABC):
    ggml_order = False

    def open(self) -> None:
        self._kernels: list[tuple[Kernel, Compiled]] = []
        for kernel in kernels_of(self.job.case):
            compiled = pickle.loads((self.job.build.folder / kernel.key).read_bytes())
            if isinstance(compiled, Unusable):
                raise StopRun(compiled.outcome, compiled.detail)
            self._kernels.append((kernel, compiled))
        self.record(used=frozenset().union(*(self.job.build.kernels[it.key] for it, _ in self._kernels)))
        self._made = 0  # buffers
        self._launches: list[Any] = []
        self._used: dict[Buffer, None] = {}
        self._expected: list[Expectation] = []
        self._last: tuple[list[Any], int] | None = None  # what ran last, and the bytes that it moved

    # Making buffers

    def input(self, values: Any, type: str = "", name: str = "") -> Buffer:
        """A buffer with these values. float64 becomes f32 and int64 i32, unless a type is named."""
        given = as_type(on_host(values), type)
        return self._new(name, Role.INPUT, given.shape, given.dtype, given)

    def random(self, shape: Shape, low: float = -1, high: float = 1, **options: Any) -> Buffer:
        """An input of seeded, uniform values. `options` are those of `input`."""
        whole = element_type(options.get("type") or "f32").kind != "f"
        draw = self.rng.integers if whole else self.rng.uniform
        return self.input(draw(low, high, _sizes(shape)), **options)  # type: ignore[call-overload]

    def output(self, shape: Shape, type: str = "f32", name: str = "") -> Buffer:
        """A buffer that holds NaN, or all ones in an integer's bits, before every run."""
        return self._new(name, Role.OUTPUT, _sizes(shape), element_type(type))

    def buffer(self, shape: Shape, type: str = "f32", name: str = "") -> Buffer:
        """One too large for the host: the case writes `buffer[row] = values`, and reads `buffer[row]`."""
        return self._new(name, Role.MANUAL, _sizes(shape), element_type(type))

    def _new(
        self, name: str, role: Role, shape: tuple[int, ...], dtype: np.dtype[Any], given: Array | None = None
    ) -> Buffer:
        is_bare = self.job.case.options.separate or self.job.sanitized or self.is_emulated
        margin = 0 if is_bare else GUARD_BYTES
        memory = self._allocate(math.prod(shape) * dtype.itemsize + 2 * margin)
        self._made += 1
        name = name or f"{'buffer' if role is Role.MANUAL else role.name.lower()}_{self._made - 1}"
        return Buffer(name, role, shape, dtype, memory, margin, given)

    # Running

    def expect(self, buffer: Buffer, reference: Any, atol: float = ATOL, rtol: float = RTOL) -> None:
        """After the next run, compare it with an array, or a function that gives one."""
        self._expected.append(Expectation(buffer, reference, atol, rtol))

    def run(self, *outputs: Buffer, times: int = 1) -> None:
        """Do the launches so far, in order, and check each time. `outputs` are more inputs to write to."""
        launches, used, expected = self._launches, self._used, self._expected
        self._launches, self._used, self._expected = [], {}, []
        written = {*outputs, *(item.output for item in expected)}
        if not launches or times < 1:
            raise ValueError("there is nothing to run; call g.launch(...) first")
        if idle := sorted(buffer.name for buffer in written if buffer not in used):
            raise ValueError(f"a result is expected in {idle[0]}, but no launch of this run is given it")

        def compute() -> None:
            for buffer in used:
                buffer.reset()
            with self.under_test():
                self._submit(launches, 1)
            for buffer in used:
                if where := buffer.overwritten_guard():
                    raise stray_write(f"outside its buffers, just {where}")
                if buffer not in written and not buffer.is_intact():
                    raise stray_write(f"over its input {buffer.name}")

        self.compute_and_check(compute, expected, times)
        rewritten = [buffer for buffer in written if buffer.role is not Role.OUTPUT]
        self._last = launches, sum(buffer.nbytes for buffer in (*used, *rewritten))

    def finish(self) -> None:
        if self._launches or self._expected or not self._last:
            self.run()
        super().finish()
        if self.job.bench and self._last:
            launches, size = self._last
            self.measure(lambda times: self._submit(launches, times), size)

    # For subclasses

    @abstractmethod
    def _allocate(self, size: int) -> Allocation:
        """Skips the run where the device has no room."""

    @abstractmethod
    def _submit(self, launches: Sequence[Any], times: int) -> None:
        """Do them all, so many times over, and wait."""

    def _kernel(self, entry: str, arguments: Sequence[object]) -> tuple[Kernel, Compiled]:
        """The one with this entry, filled in or not. It must take so many arguments."""
        declared = self.job.case.options.entry
        for spelled, (kernel, compiled) in zip(declared, self._kernels, strict=True):
            if entry in (spelled, kernel.entry) or (not entry and len(declared) == 1):
                if len(arguments) != len(compiled.parameters):
                    self._reject_arguments(
                        kernel, f"takes {len(compiled.parameters)} arguments, not {len(arguments)}"
                    )
                return kernel, compiled
        raise ValueError(f"give g.launch one of the case's entries, as in entry={declared[0]!r}")

    def _queue(self, launch: object, buffers: Sequence[Buffer]) -> None:
        self._launches.append(launch)
        self._used |= dict.fromkeys(buffers)

    def _reject_arguments(self, kernel: Kernel, fault: str) -> NoReturn:
        """A patch may change what a kernel of the tree takes. Beside the case, it is a slip."""
        if not self.job.case.is_of_tree:
            raise TypeError(f"{kernel.entry} {fault}")
        self.unsupported(f"{kernel.entry} {fault}")


def launch_shape(what: str, shape: Shape, limits: Sequence[int]) -> tuple[int, ...]:
    """As x, y, z."""
    sizes = _sizes(shape)
    if not 1 <= len(sizes) <= 3 or not all(
        0 < size <= most for size, most in zip(sizes, limits, strict=False)
    ):
        raise ValueError(f"the {what} is {list(sizes)}; x, y and z go from 1 to {list(limits)}")
    return (*sizes, 1, 1)[:3]


def _sizes(shape: Shape) -> tuple[int, ...]:
    sizes = tuple(map(operator.index, shape if isinstance(shape, Sequence) else [shape]))
    if any(size < 0 for size in sizes):
        raise ValueError(f"{list(sizes)} has a negative size")
    return sizes
