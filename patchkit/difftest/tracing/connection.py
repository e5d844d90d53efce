"""This end of hook.inc: a program that has stopped at a graph, and waits to be told what to compute."""

from __future__ import annotations

import io
import socket
from collections.abc import Callable
from typing import IO

import numpy as np

from patchkit.graphs.evaluation import Array
from patchkit.graphs.nodes import TensorInfo

_ORDER_BYTES = 48
_ALIGNMENT = 32  # in blocks


class ProgramEnded(Exception):
    """Or its graph did, with an exception."""


class Unreadable(Exception):
    """A tensor's values cannot be had."""


class Spool:
    """Bytes that wait on disk, so that memory does not grow with the model."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file

    def put(self, raw: Array) -> Callable[[], Array]:
        start, size = self._file.seek(0, io.SEEK_END), raw.size
        self._file.write(raw.data)

        def get() -> Array:
            self._file.seek(start)
            return np.frombuffer(self._file.read(size), np.uint8)

        return get


Weights = dict[tuple[int, int], dict[int, Callable[[], Array]]]  # by buffer and address, and then by offset


class StoppedProgram:
    device = ""  # ggml's name. It stays empty if the program only handed over weights
    is_big_endian = False

    def __init__(self, connection: socket.socket, weights: Weights, spool: Spool) -> None:
        self._socket, self._input, self._weights = connection, connection.makefile("rb"), weights
        self.nodes: list[TensorInfo] = []
        kind, *words = self._line()
        if kind == "weights":
            buffer, data, offset, size = map(int, words)
            earlier = weights.get((buffer, data), {}) if offset else {}
            weights[buffer, data] = {**earlier, offset: spool.put(self._bytes(size))}
        else:
            self.is_big_endian, self.device = words[1] == "1", " ".join(words[2:])
            tensors = _linked([self._line() for _ in range(int(words[0]))])
            self.nodes = [tensors[int(it)] for it in self._line()]

    def compute(self, first: int, end: int) -> int:
        """Gives ggml's status."""
        self._order("c", first, end)
        return int(self._line()[0])

    def read(self, tensor: TensorInfo) -> Array:
        owner = tensor.owner
        if parts := self._weights.get((owner.buffer, owner.data)):
            raw = np.concatenate([parts[offset]() for offset in sorted(parts)])
            if raw.size == owner.nbytes:
                return raw[tensor.data - owner.data :][: tensor.nbytes]
        self._order("r", tensor.address)
        if self._line() != ["1"]:
            raise Unreadable
        return self._bytes(tensor.nbytes)

    def hash(self, tensor: TensorInfo, without: TensorInfo | None = None) -> object:
        """Of its bytes, less those that a view of it spans."""
        self._order("h", tensor.address, without.address if without else 0)
        return self._line()

    def write(self, tensor: TensorInfo, raw: Array) -> None:
        self._order("w", tensor.address)
        self._socket.sendall(raw.data)

    def resume(self) -> None:
        """With the status of what it computed last."""
        self._order("e")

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


def _linked(rows: list[list[str]]) -> dict[int, TensorInfo]:
    tensors, links = {}, []
    for op, type, name, *words in rows:
        address, buffer, data, view_src, flags, is_weight, block, block_bytes, *rest = map(int, words)
        ne, nb, sources, params = rest[:4], rest[4:8], rest[9 : 9 + rest[8]], rest[9 + rest[8] :]
        text = "".join(filter(str.isprintable, bytes.fromhex(name[1:]).decode(errors="replace")))
        tensor = TensorInfo(
            type.lower(), block, block_bytes, (*ne,), (*nb,), op, params, [], text, bool(is_weight)
        )
        tensor.flags, tensor.address, tensor.buffer, tensor.data = flags, address, buffer, data
        tensors[address] = tensor
        links.append((tensor, view_src, sources))
    for tensor, view_src, sources in links:
        tensor.view_src, tensor.src = tensors.get(view_src), [*map(tensors.get, sources)]
        tensor.offset = (tensor.data - tensor.owner.data) // tensor.block_bytes % _ALIGNMENT
    return tensors
