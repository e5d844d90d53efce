"""A graph in this process's memory, as a request to runner.cpp."""

from __future__ import annotations

import struct
from collections.abc import Iterator, Mapping, Sequence
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from patchkit.difftest.driver.library import Library
from patchkit.difftest.driver.memory import GUARD_BYTES
from patchkit.difftest.targets.remote.byte_order import swapped
from patchkit.graphs.evaluation import Array


class Request(IntEnum):
    SUPPORTS = 0
    COMPUTE = 1


class Answer(IntEnum):
    DONE = 0
    NO_ROOM = 1
    ENDED = 2  # with the signal's number, or 0 for exit()
    NO_DEVICE = 3


class _Part(NamedTuple):
    """Memory that travels. The runner writes and reads it through the tensor."""

    tensor: Any
    memory: Array
    owners: list[Any]  # the tensors whose values lie there, in the order in which they are written
    comes_back: bool


def words(*numbers: int) -> bytes:
    return struct.pack(f"<{len(numbers)}q", *numbers)


class GraphMessage:
    def __init__(self, ggml: Library, nodes: Sequence[Any], repacked: Mapping[Any, int]) -> None:
        """`repacked` has the weights that go in an extra type of buffer, with the number of that type."""
        self._ggml, self._nodes, self._repacked = ggml, nodes, repacked
        found: dict[Any, None] = {}
        for tensor in (it for node in nodes for it in (*node.src, node) if it):
            found |= dict.fromkeys(filter(None, (tensor.view_src, tensor)))
        self._tensors = [*found]
        self._parts: list[_Part] = []

    def supports(self) -> bytes:
        return self._graph(Request.SUPPORTS, self._tensors)

    def compute(self, threads: int, swaps: bool) -> bytes:
        buffers = dict.fromkeys(it.buffer for it in self._tensors)
        self._parts = [part for buffer in buffers for part in self._parts_of(buffer)]
        tensors = [*dict.fromkeys((*self._tensors, *(it.tensor for it in self._parts)))]
        pieces = [self._graph(Request.COMPUTE, tensors), words(threads, len(self._parts))]
        for part in self._parts:
            inputs = [it for it in part.owners if swaps and it.op == self._ggml.OP_NONE]
            data = self._swapped(part, part.memory, inputs)
            pieces += [words(tensors.index(part.tensor), part.comes_back), data.tobytes()]
        return b"".join(pieces)

    @property
    def result_size(self) -> int:
        return sum(part.memory.size for part in self._parts if part.comes_back)

    def take_results(self, data: bytes, swaps: bool) -> None:
        rest = np.frombuffer(data, np.uint8)
        for part in (it for it in self._parts if it.comes_back):
            own, rest = np.split(rest, [part.memory.size])
            part.memory[:] = self._swapped(part, own, part.owners if swaps else [])

    def _graph(self, request: Request, tensors: Sequence[Any]) -> bytes:
        ggml, number = self._ggml, {it: index for index, it in enumerate(tensors)}
        pieces = [words(request, len(tensors))]
        for it in tensors:
            links = (number.get(other, -1) for other in (*it.src, it.view_src))
            pieces += [words(it.type, it.op, it.flags, *it.ne, *it.nb, *it.op_params, *links, it.view_offs)]
            pieces += [ggml.ffi.buffer(it.name)[:]]
        buffers = [*dict.fromkeys(it.buffer for it in tensors if it.buffer)]
        weights = {it.buffer: it for it in tensors if it in self._repacked}
        pieces += [words(len(buffers))]
        for buffer in buffers:
            usage, size = ggml.backend_buffer_get_usage(buffer), ggml.backend_buffer_get_size(buffer)
            weight = weights.get(buffer)
            pieces += [words(self._repacked.get(weight, 0), usage, size, number.get(weight, -1))]
        for it in tensors:
            offset = self._address(it.data) - self._base(it.buffer) if it.buffer else 0
            pieces += [words(buffers.index(it.buffer) if it.buffer else -1, offset)]
        return b"".join([*pieces, words(len(self._nodes), *map(number.__getitem__, self._nodes))])

    def _parts_of(self, buffer: Any) -> Iterator[_Part]:
        """All up to its last tensor, with the guards around them."""
        ggml = self._ggml
        owners = [it for it in self._tensors if it.buffer == buffer and not it.view_src]
        owners.sort(key=lambda it: it.op != ggml.OP_NONE)
        first = owners[0]
        if first in self._repacked:
            yield _Part(first, self._memory(self._address(first.data), ggml.nbytes(first)), owners, False)
        elif ggml.nbytes(first) > 2 * (size := ggml.row_size(first.type, ggml.nelements(first))):
            # It is spread over more memory than can be touched.
            axis = ggml.n_dims(first) - 1
            for index in range(first.ne[axis]):
                yield self._part(buffer, index * first.nb[axis], size // first.ne[axis], owners)
        elif size := ggml.backend_buffer_get_size(buffer):
            used = max(self._address(it.data) + ggml.nbytes(it) for it in owners) - self._base(buffer)
            yield self._part(buffer, 0, min(size, used + GUARD_BYTES), owners)

    def _part(self, buffer: Any, offset: int, size: int, owners: list[Any]) -> _Part:
        ffi, start = self._ggml.ffi, self._base(buffer) + offset
        fields = {"type": self._ggml.TYPE_I8, "ne": [size, 1, 1, 1], "nb": [1, size, size, size]}
        tensor = ffi.new(
            "struct ggml_tensor *", {**fields, "buffer": buffer, "data": ffi.cast("void *", start)}
        )
        return _Part(tensor, self._memory(start, size), owners, True)

    def _swapped(self, part: _Part, data: Array, tensors: Sequence[Any]) -> Array:
        """Where ggml's allocator gave two tensors the same memory, the later one's type counts."""
        ggml, result = self._ggml, data.copy() if tensors else data
        for it in tensors:
            start = self._address(it.data) - part.memory.ctypes.data
            own = slice(max(0, start), start + ggml.nbytes(it))
            name = ggml.text(ggml.type_name(it.type)).lower()
            result[own] = swapped(data[own], name, ggml.blck_size(it.type), ggml.type_size(it.type))
        return result

    def _memory(self, address: int, size: int) -> Array:
        ffi = self._ggml.ffi
        return np.frombuffer(ffi.buffer(ffi.cast("char *", address), size), np.uint8)

    def _base(self, buffer: Any) -> int:
        return self._address(self._ggml.backend_buffer_get_base(buffer))

    def _address(self, pointer: Any) -> int:
        return int(self._ggml.ffi.cast("uintptr_t", pointer))
