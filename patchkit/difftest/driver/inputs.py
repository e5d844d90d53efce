"""Inputs that are valid for an op, and the same in every run."""

from __future__ import annotations

import base64
import math
import zlib
from collections.abc import Callable, Sequence
from functools import cache

import numpy as np

from patchkit.difftest.driver.graph import GraphSession
from patchkit.difftest.driver.quantizing import Quantizer
from patchkit.difftest.driver.tensor import Input
from patchkit.graphs.evaluation import Array, is_integer

_BLOCKS = 61  # of a quantized type
_PART = 16  # the fewest values of a block that have a scale of their own


class InputMaker:
    """Each method takes a shape in ggml's order."""

    def __init__(self, session: GraphSession) -> None:
        self._session = session
        self.seed(0)

    def seed(self, seed: int) -> None:
        self._rng = np.random.default_rng(seed)

    def random(
        self,
        ne: int | Sequence[int],
        low: float = -1,
        high: float = 1,
        type: str = "f32",
        weight: bool = False,
        special: str = "",
    ) -> Input:
        """Uniform values. Those of a quantized type lie from about -1 to 1, in runs of several sizes."""
        shape, ggml = tuple(np.atleast_1d(ne))[::-1], self._session.ggml
        if (block := ggml.blck_size(ggml.symbol(f"TYPE_{type.upper()}"))) > 1:
            blocks = _made_once(_quantized_blocks, self._session, type)
            stored = blocks[self._rng.integers(len(blocks), size=math.prod(shape) // block)].reshape(-1)
            return self._session.input(np.broadcast_to(0.0, shape), type, weight=weight, stored=stored)
        scale = 100 if is_integer(type) else 1
        values = scale * self._rng.uniform(low, high, shape)
        if special == "coarse values":  # no type rounds them, so a right product is as exact as float32
            values = np.round(values * 127 / high) / 128
            values[..., ::32] = np.copysign(127 / 128, values[..., ::32])
        elif special:
            factors = {"zeros": 0, "outliers": 300, "denormals": 1e-6 if type == "f16" else 1e-40}
            chosen = self._rng.integers(values.size, size=1 + values.size // 16)
            values.flat[chosen] *= {**factors, "huge values": 1e6}[special]
        return self._session.input(values, type, weight=weight)

    def literal(self, ne: Sequence[int], data: str, type: str = "f32", weight: bool = False) -> Input:
        """`data` is its bytes, compressed with zlib and then in base 64, as `trace` writes them."""
        stored = np.frombuffer(zlib.decompress(base64.b64decode(data)), np.uint8)
        return self._session.input(np.broadcast_to(0.0, tuple(ne)[::-1]), type, weight=weight, stored=stored)

    def sparse(self, ne: Sequence[int], type: str = "f32") -> Input:
        """The first row is all zeros, and so are about half of the others."""
        values = self._rng.uniform(-1, 1, tuple(ne)[::-1])
        rows = values.reshape(-1, ne[0])
        rows[0] = rows[self._rng.random(len(rows)) < 0.5] = 0
        return self._session.input(values, type)

    def distinct(self, ne: Sequence[int], type: str = "f32") -> Input:
        """No two values of a row are close, so they have one order."""
        size = math.prod(ne)
        values = (self._rng.permutation(size) - size // 2) / 2 ** max(0, size.bit_length() - 3)
        return self._session.input(values.reshape(tuple(ne)[::-1]), type)

    def quarters(self, ne: Sequence[int], type: str = "f32") -> Input:
        """Multiples of a quarter, so that some are zero and some are ties for rounding."""
        return self._session.input(self._rng.integers(-12, 13, tuple(ne)[::-1]) / 4, type)

    def indices(self, ne: Sequence[int], below: int, unique: bool = False, type: str = "i32") -> Input:
        """With `unique`, a row repeats an index only once it has used them all."""
        shape = tuple(ne)[::-1]
        if not unique:
            return self._session.input(self._rng.integers(below, size=shape), type)
        orders = self._rng.permuted(np.broadcast_to(np.arange(below), (*shape[:-1], below)), axis=-1)
        return self._session.input(orders[..., np.arange(ne[0]) % below], type)

    def mask(self, ne: Sequence[int], type: str = "f32") -> Input:
        """Minus infinity outside a window of each row. No window is empty."""
        shape, columns = tuple(ne)[::-1], np.arange(ne[0])
        last = self._rng.integers(self._rng.integers(ne[0] // 2, ne[0]) + 1, size=(*shape[:-1], 1))
        first = self._rng.integers(last + 1) * self._rng.integers(2, size=last.shape)
        values = self._rng.uniform(-2, 0, shape)
        return self._session.input(np.where((first <= columns) & (columns <= last), values, -np.inf), type)

    def triangular(self, ne: Sequence[int], type: str = "f32") -> Input:
        """Lower triangular, and far from singular."""
        shape = (*ne, 1)[::-1] if len(ne) == 1 else tuple(ne)[::-1]
        below = np.tril(self._rng.uniform(-1, 1, shape), -1) / ne[0]
        return self._session.input(
            below + np.eye(shape[-2], shape[-1]) * self._rng.uniform(1, 2, shape), type
        )


@cache
def _made_once(make: Callable[[GraphSession, str], Array], session: GraphSession, type: str) -> Array:
    """A sweep starts hundreds of processes in one folder, and only the first has to make it."""
    if not (path := session.scratch / f"{make.__name__}-{type}.npy").exists():
        np.save(partial := path.with_stem("partial"), make(session, type))
        partial.replace(path)
    return np.asarray(np.load(path))


def _quantized_blocks(session: GraphSession, type: str) -> Array:
    ggml, rng = session.ggml, np.random.default_rng(0)
    number = ggml.symbol(f"TYPE_{type.upper()}")
    block, size = ggml.blck_size(number), ggml.type_size(number)
    if not type.startswith("iq"):
        # Were all parts of one size, their scales would be equal, and a kernel could take the wrong one.
        sizes = rng.uniform(0.4, 1, (_BLOCKS, 1, 1)) * rng.uniform(0.2, 1, (_BLOCKS, block // _PART, 1))
        values = sizes * rng.uniform(-1, 1, (*sizes.shape[:2], _PART))
        return session.input(values.reshape(_BLOCKS, block), type).stored.reshape(_BLOCKS, size)
    # These quantizers take seconds to start. Any bits are a valid block, so take those of the right scale.
    blocks = rng.integers(256, size=(40 * _BLOCKS, size), dtype=np.uint8)
    values = Quantizer(ggml, number).decode(blocks).reshape(-1, block)
    with np.errstate(invalid="ignore"):
        largest = np.abs(values).max(1)
        return blocks[(largest > 0.5) & (largest < 1.5)]  # type: ignore[no-any-return]


def quantization_error(session: GraphSession, type: str) -> float:
    """The largest, for values from -1 to 1."""
    return float(_made_once(_quantization_errors, session, type).max())


def _quantization_errors(session: GraphSession, type: str) -> Array:
    values = np.random.default_rng(0).uniform(-1, 1, (_BLOCKS, 256))
    return np.abs(session.input(values, type).values - values)
