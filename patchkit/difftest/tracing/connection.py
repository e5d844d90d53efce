"""This end of hook.inc: a program that has stopped at a graph, and waits to be told what to compute."""

from __future__ import annotations

import io
import socket
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import IO, NamedTuple

import numpy as np

from patchkit.graphs.evaluation import Array
from patchkit.graphs.nodes import TensorInfo

COPY = "the scheduler's copy"  # as an op, whose operand is the original
INPUT, _OUTPUT, COMPUTE = 1, 2, 16  # ggml's flags
_ORDER_BYTES = 48
_ALIGNMENT = 32  # in blocks


class ProgramEnded(Exception):
    """Or its graph did, with an exception."""


class Unreadable(Exception):
    """A tensor's values cannot be had."""


class Spool:
    """Bytes that wait on disk, so that memory does not grow with the model."""

    def __init__(self, file: IO[bytes], is_packed: bool = False) -> None:
        """Packing takes time, and pays for a cache that is mostly empty."""
        self._file, self._is_packed = file, is_packed

    def put(self, raw: Array) -> Callable[[], Array]:
        is_packed = self._is_packed and np.count_nonzero(raw) < raw.size // 2
        start = self._file.seek(0, io.SEEK_END)
        size = self._file.write(zlib.compress(raw.data, 1) if is_packed else raw.data)

        def get() -> Array:
            self._file.seek(start)
            data = self._file.read(size)
            return np.frombuffer(zlib.decompress(data) if is_packed else data, np.uint8)

        return get


Weights = dict[tuple[int, int], dict[int, Callable[[], Array]]]  # by buffer and address, and then by offset


class GraphStart(NamedTuple):
    nodes: Sequence[TensorInfo]  # with each of the scheduler's copies before its first reader
    others: Sequence[TensorInfo]  # that lie in backends' buffers, and that a later graph may need
    has_callback: bool  # which may change the last node of a part


class Part(NamedTuple):
    """The nodes that one backend gets at once."""

    nodes: Sequence[TensorInfo]
    device: str  # ggml's name


class GraphEnd:
    pass


class OtherThread:
    """Than the one of its process that last computed a graph or moved a tensor."""


class WrongTransfer(NamedTuple):
    call: TensorInfo  # its op is ggml's function
    detail: str


class Reordered(NamedTuple):
    """By the scheduler, or by a backend that it asked."""

    given: Sequence[TensorInfo]
    left: Sequence[TensorInfo]


class GraphEdge(NamedTuple):
    """Just before or just after a whole graph, watched or not."""

    nodes: Sequence[TensorInfo]
    thread: str
    is_done: bool


class ReadBack(NamedTuple):
    kind: str  # "read" with a call, or "ready" to be read in the host's memory
    tensor: TensorInfo  # one row of what was read
    raw: Array


Stop = GraphStart | Part | GraphEnd | OtherThread | WrongTransfer | Reordered | GraphEdge | ReadBack


class StoppedProgram:
    is_big_endian = False

    def __init__(self, connection: socket.socket, weights: Weights, spool: Spool) -> None:
        self._socket, self._input = connection, connection.makefile("rb")
        self._weights, self._spool = weights, spool

    def stops(self) -> Iterator[Stop]:
        """After each, the program goes on with the status of what it computed last."""
        graphs: list[dict[int, TensorInfo]] = []  # a callback may compute one within another
        while graphs or self._input.peek(1):
            kind, *words = self._line()
            if kind == "weights":
                buffer, data, offset, size = map(int, words)
                earlier = self._weights.get((buffer, data), {}) if offset else {}
                self._weights[buffer, data] = {**earlier, offset: self._spool.put(self._bytes(size))}
                continue
            if kind == "thread":
                yield OtherThread()
                continue
            if kind == "wrong":
                call = TensorInfo("", 1, 1, (), (), words[0], name=name_in(words[1]))
                yield WrongTransfer(call, " ".join(words[2:]))
                continue
            if kind == "layout":
                known = _linked([self._line() for _ in range(int(words[0]))])
                yield Reordered(self._tensors(known), self._tensors(known))
                continue
            if kind in ("read", "ready"):
                block, step, size = map(int, words[2:])
                ne, nb = (size // step * block, 1, 1, 1), (step, size, size, size)
                row = TensorInfo(words[1].lower(), block, step, ne, nb, name=name_in(words[0]))
                yield ReadBack(kind, row, self._bytes(size))
                continue
            if kind in ("graph", "before", "after"):
                self.is_big_endian, thread = words[1] == "1", " ".join(words[3:])
                known = _linked([self._line() for _ in range(int(words[0]))])
                nodes, copies, others = (self._tensors(known) for _ in range(3))
                nodes = _with_copies(nodes, copies)
                if kind == "graph":
                    graphs.append(known)
                    yield GraphStart(nodes, others, words[2] == "1")
                else:
                    yield GraphEdge(nodes, thread, kind == "after")
            elif kind == "part":
                yield Part(self._tensors(graphs[-1]), " ".join(words))
            else:
                graphs.pop()
                yield GraphEnd()
            self._order("e")

    def compute(self, first: int, end: int, is_guarded: bool = False) -> tuple[int, str]:
        """Gives ggml's status, and where a guard was overwritten."""
        self._order("g" if is_guarded else "c", first, end)
        status, *where = self._line()
        return int(status), " ".join(where)

    def read(self, tensor: TensorInfo) -> Array:
        if is_copy_of_weights(tensor):
            tensor = tensor.src[0] or tensor
        owner = tensor.owner
        if parts := self._weights.get((owner.buffer, owner.data)):
            raw = np.concatenate([parts[offset]() for offset in sorted(parts)])
            if raw.size == owner.nbytes:
                return raw[tensor.data - owner.data :][: tensor.nbytes]
        return self.held(tensor)

    def held(self, tensor: TensorInfo) -> Array:
        """What its memory holds now."""
        self._order("r", tensor.address)
        if self._line() != ["1"]:
            raise Unreadable
        return self._bytes(tensor.nbytes)

    def hash(self, tensor: TensorInfo, without: Iterable[TensorInfo] = ()) -> str:
        """Of its bytes, less the values of some views of it."""
        for view in without:
            self._order("v", view.address)
        self._order("h", tensor.address)
        return self._line()[0]

    def number(self, tensor: TensorInfo) -> int:
        """It grows with each tensor that the program makes in one context."""
        self._order("n", tensor.address)
        return int(self._line()[0])

    def write(self, tensor: TensorInfo, raw: Array) -> None:
        self._order("w", tensor.address)
        self._socket.sendall(raw.data)

    def _tensors(self, known: dict[int, TensorInfo]) -> list[TensorInfo]:
        return [known[int(it)] for it in self._line()]

    def _order(self, verb: str, first: int = 0, second: int = 0) -> None:
        self._socket.sendall(f"{verb} {first} {second}".ljust(_ORDER_BYTES).encode())

    def _line(self) -> list[str]:
        if not (line := self._input.readline()).endswith(b"\n"):
            raise ProgramEnded
        return line.decode(errors="replace").split()

    def _bytes(self, size: int) -> Array:
        raw = np.empty(size, np.uint8)
        if self._input.readinto(raw.data) < size:
            raise ProgramEnded
        return raw


def is_copy_of_weights(tensor: TensorInfo) -> bool:
    """It may have only the experts that are used, so its reader is checked against the original."""
    return tensor.op == COPY and all(it and it.is_weight for it in tensor.src)


def _with_copies(nodes: Sequence[TensorInfo], pairs: Sequence[TensorInfo]) -> list[TensorInfo]:
    for copy, original in zip(pairs[::2], pairs[1::2], strict=True):
        copy.op, copy.src = COPY, [*filter(None, copy.src), original]
    return [*{it: 0 for node in nodes for it in (*node.src, node) if it and (it is node or it.op == COPY)}]


def name_in(word: str) -> str:
    return "".join(filter(str.isprintable, bytes.fromhex(word[1:]).decode(errors="replace")))


def _linked(rows: list[list[str]]) -> dict[int, TensorInfo]:
    tensors, links = {}, []
    for op, type, name, *words in rows:
        address, buffer, data, view_src, view_offs, flags, *rest = map(int, words)
        weight, scratch, block, block_bytes, *rest = rest
        ne, nb, sources, params = rest[:4], rest[4:8], rest[9 : 9 + rest[8]], rest[9 + rest[8] :]
        tensor = TensorInfo(type.lower(), block, block_bytes, (*ne,), (*nb,), op, params, [], name_in(name))
        tensor.is_weight, tensor.is_scratch, tensor.is_output = map(bool, (weight, scratch, flags & _OUTPUT))
        tensor.flags, tensor.address, tensor.buffer, tensor.data = flags, address, buffer, data
        tensors[address], tensor.view_offs = tensor, view_offs
        links.append((tensor, view_src, sources))
    for tensor, view_src, sources in links:
        tensor.view_src, tensor.src = tensors.get(view_src), [*map(tensors.get, sources)]
        tensor.offset = (tensor.data - tensor.owner.data) // tensor.block_bytes % _ALIGNMENT
    return tensors
