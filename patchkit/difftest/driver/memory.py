"""Device memory for a graph: NaN inside each tensor, and guard values around it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from patchkit.difftest.driver.library import Library
from patchkit.difftest.driver.scheduler import Scheduler
from patchkit.difftest.driver.second_device import SecondDevice
from patchkit.difftest.driver.session import StopRun
from patchkit.difftest.runs import RunOutcome
from patchkit.graphs.evaluation import Array

GUARD_BYTES = 1024
_SLACK_BYTES = 64 << 20  # never touched. A wild write lands there, and not in the heap
_NAN = 0xFF  # in every byte, it is NaN in every float type, and -1 in every integer


@dataclass(frozen=True)
class _Guard:
    whole: Any  # a tensor that spans the buffer
    offset: int
    pattern: Array
    where: str


class GraphMemory:
    def __init__(self, library: Library, context: Any, backend: Any, separate: bool, type: Any) -> None:
        """With `separate`, each tensor is an allocation of its own, whose edges a sanitizer can see."""
        self._library, self._context, self._separate = library, context, separate
        self._type = type
        self._backend = backend
        self._cleanups: list[Callable[[], object]] = []
        self.scheduler: Scheduler | None = None
        self._guards: list[_Guard] = []
        self._rng = np.random.default_rng(0)

    def allocate(self, tensors: Sequence[Any], usage: int) -> None:
        library = self._library
        for group in [[tensor] for tensor in tensors] if self._separate else [tensors] if tensors else []:
            margin = 0 if self._separate else GUARD_BYTES
            spans = list(self._spans(group, margin))
            size = max(1, spans[-1][1]) if self._separate else _rounded(spans[-1][1] + margin, 4)
            has_slack = margin and library.backend_buft_is_host(self._type)
            buffer = self._new_buffer(self._type, size + (_SLACK_BYTES if has_slack else 0))
            library.backend_buffer_set_usage(buffer, usage)
            base = library.ffi.cast("char *", library.backend_buffer_get_base(buffer))
            if has_slack:
                np.frombuffer(library.ffi.buffer(base, size), np.uint8).fill(_NAN)
            else:
                library.backend_buffer_clear(buffer, _NAN)
            for tensor, (start, _) in zip(group, spans, strict=True):
                library.backend_tensor_alloc(buffer, tensor, base + start)
            if margin:
                whole = library.new_tensor_1d(self._context, library.TYPE_F32, size // 4)
                whole.buffer, whole.data = buffer, base
                for tensor, (start, end) in zip(group, spans, strict=True):
                    self._guard(whole, start - margin, f"before {self._describe(tensor)}")
                    self._guard(whole, end, f"after {self._describe(tensor)}")

    def reserve(self, tensor: Any, type: Any = None) -> None:
        """Give it a buffer of its own, and touch none of that."""
        library, type = self._library, type or self._type
        buffer = self._new_buffer(type, library.backend_buft_get_alloc_size(type, tensor))
        library.backend_tensor_alloc(buffer, tensor, library.backend_buffer_get_base(buffer))

    def allocate_graph(
        self, graph: Any, nodes: Sequence[Any], allocator: str, device: SecondDevice | None = None
    ) -> None:
        """By ggml's `gallocr`, or by its `sched`."""
        library = self._library
        if allocator == "gallocr":
            gallocr = library.gallocr_new(self._type)
            self._cleanups.append(partial(library.gallocr_free, gallocr))
            has_room = library.gallocr_alloc_graph(gallocr, graph)
        else:
            self.scheduler = Scheduler(library, self._backend, graph, nodes, device)
            self._cleanups.append(self.scheduler.free)
            has_room = self.scheduler.allocate()
        if not has_room:
            raise StopRun(RunOutcome.NOT_RUN, "the device has no room for the graph")

    def compute(self, backend: Any, graph: Any) -> int:
        """Gives ggml's status. A case may have put another backend in the place of the first."""
        return int(self._library.backend_graph_compute(backend, graph))

    def repack(self, weight: Any, users: Sequence[Any]) -> bool:
        """Put it in the device's first extra buffer type that all its users accept, as llama.cpp does."""
        library = self._library
        device = library.backend_get_device(self._backend)
        registry = library.backend_dev_backend_reg(device)
        lister = library.backend_reg_get_proc_address(registry, b"ggml_backend_dev_get_extra_bufts")
        if not lister:
            return False
        types, index = library.ffi.cast("ggml_backend_dev_get_extra_bufts_t", lister)(device), 0
        while types and (type := types[index]):
            weight.buffer, index = library.backend_buft_alloc_buffer(type, 0), index + 1
            fits = all(library.backend_supports_op(self._backend, node) for node in users)
            library.backend_buffer_free(weight.buffer)
            weight.buffer = library.ffi.NULL
            if fits:
                self.reserve(weight, type)
                library.backend_buffer_set_usage(weight.buffer, library.BACKEND_BUFFER_USAGE_WEIGHTS)
                return True
        return False

    def _new_buffer(self, type: Any, size: int) -> Any:
        if not (buffer := self._library.backend_buft_alloc_buffer(type, size)):
            raise StopRun(RunOutcome.NOT_RUN, f"the device has no room for {size:,} bytes")
        self._cleanups.append(partial(self._library.backend_buffer_free, buffer))
        return buffer

    def _spans(self, tensors: Sequence[Any], margin: int) -> Iterator[tuple[int, int]]:
        alignment = self._library.backend_buft_get_alignment(self._type)
        free = 0
        for tensor in tensors:
            start = _rounded(free + margin, alignment)
            end = start + self._library.backend_buft_get_alloc_size(self._type, tensor)
            yield start, end
            free = end + margin

    def _describe(self, tensor: Any) -> str:
        return f"{self._library.text(tensor.name)} ({self._library.text(self._library.op_desc(tensor))})"

    def _guard(self, whole: Any, offset: int, where: str) -> None:
        # Numbers, each different: NaN would pass through a stray y[n] = f(x[n]) with its bits unchanged.
        pattern = self._rng.uniform(100, 200, GUARD_BYTES // 4).astype(np.float32).view(np.uint8)
        self._library.backend_tensor_set(whole, self._library.ffi.from_buffer(pattern), offset, pattern.size)
        self._guards.append(_Guard(whole, offset, pattern, where))

    def poison(self, tensor: Any) -> None:
        """Fill it with NaN again, so that an earlier run's result cannot pass for this one's."""
        library = self._library
        size = library.nbytes(tensor)
        filled = size - size % 4  # Vulkan fills only whole words
        if filled:
            library.backend_tensor_memset(tensor, _NAN, 0, filled)
        if rest := bytes([_NAN]) * (size - filled):
            library.backend_tensor_set(tensor, library.ffi.from_buffer(rest), filled, len(rest))

    def overwritten_guard(self) -> str:
        """Where a guard was written over, or "" if none was."""
        found = np.empty(GUARD_BYTES, np.uint8)
        for guard in self._guards:
            self._library.backend_tensor_get(
                guard.whole, self._library.ffi.from_buffer(found), guard.offset, found.size
            )
            if not np.array_equal(found, guard.pattern):
                return guard.where
        return ""

    def free(self) -> None:
        for cleanup in self._cleanups:
            cleanup()


def _rounded(size: int, unit: int) -> int:
    return -(-size // unit) * unit
