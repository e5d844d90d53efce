"""A graph in float64, and how far from that a right kernel may be.

No op has a tolerance of its own. The graph is computed again with an error of the allowed precision added to
all that each op reads and writes, and the change in the result shows what rounding can do.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from patchkit.graphs.definitions import FAST_MATH, HALF, SINGLE, Reference

Array = NDArray[Any]
Scope = Literal["tensor", "row", "value"]  # whose largest value an error is relative to
_SHORTEST_ROW = 16  # the largest of fewer values may be small by chance
_ROUNDING = {"f32": 2.0**-23, "f16": 2.0**-10, "bf16": 2.0**-7}
_OVERFLOW = {"f32": 2.0**128, "f16": 65520, "bf16": 2.0**128}
_NEAR_OVERFLOW = 2.0**120
_QUANTIZED_ROUNDING = 2.0**-8  # kernels turn the other operand into 8 bits
_SHORT_BLOCKS = {"q4_0", "q4_1", "q5_0", "q5_1", "q8_0", "iq4_nl", "mxfp4"}


@dataclass(frozen=True)
class Region:
    """Where a tensor's values lie in those of the tensor that owns its memory. All counts are of values."""

    owner: Any
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int
    type: str


@dataclass
class Node:
    reference: Reference
    arguments: Sequence[Any]  # with a Region for each tensor
    result: Region
    named: Mapping[str, Region] = field(default_factory=dict)


def rounding(type: str) -> float:
    """The relative error of computing in this type."""
    return _ROUNDING.get(type, 0 if is_integer(type) else _QUANTIZED_ROUNDING)


def is_integer(type: str) -> bool:
    return type in ("i8", "i16", "i32", "i64")


class Evaluation:
    def __init__(
        self,
        inputs: Mapping[Any, Array],
        seed: int | None = None,
        is_fine: bool = False,
        per: Scope = "tensor",
    ) -> None:
        """With a seed, each node adds errors. If it `is_fine`, they are only those of float32 arithmetic."""
        self._is_fine, self._per = is_fine, per
        self._precisions: dict[Region, float] = {}
        self.memory = {owner: values.reshape(-1).copy() for owner, values in inputs.items()}
        self.longest_sum = 1
        self.may_overflow = False  # in a product or a scan, where the order of the terms decides
        self._rng = None if seed is None else np.random.default_rng(seed)

    def run(self, nodes: Sequence[Node]) -> Evaluation:
        with np.errstate(all="ignore"):
            for node in nodes:
                self._run(node)
        return self

    def view(self, region: Region) -> Array:
        if region.owner not in self.memory:
            self.memory[region.owner] = np.zeros(math.prod(region.shape))
        values = self.memory[region.owner][region.offset :]
        strides = [stride * values.itemsize for stride in region.strides]
        return np.lib.stride_tricks.as_strided(values, region.shape, strides)

    def own_error(self, node: Node, values: Array) -> Array | float:
        """How far the results of a node that has run may be off, with no error in what it read."""
        precision, reference = self._precisions[node.result], node.reference
        scale, least = largest_per(values, self._per), precision * reference.floor
        if self._per == "value":  # a curve's terms may cancel, but in float32 even if it is then tabulated
            least = FAST_MATH * reference.floor * (reference.precision > SINGLE)
        elif self._per == "row":  # a row far below the others may underflow in half precision
            least = max(least, precision**2 * float(np.max(scale)))
        return np.maximum(precision * scale, least)

    def _run(self, node: Node) -> None:
        reference = node.reference
        arguments = [self.view(item) if isinstance(item, Region) else item for item in node.arguments]
        named = {name: self.view(region) for name, region in node.named.items()}
        result, precision = self.view(node.result), 0.0
        terms = _terms(reference, arguments, result.size)
        self.longest_sum = max(self.longest_sum, terms)
        if reference.precision:
            precision = _fine_precision(node, terms) if self._is_fine else _precision(node, terms)
            arguments = [self._disturbed(item, precision) for item in arguments]
            if self._rng and self._per != "tensor" and (block := _quantized_block(node)):
                for index, item in enumerate(node.arguments):
                    if isinstance(item, Region) and item.type == "f32":
                        arguments[index] = _as_if_quantized(arguments[index], block, self._rng)
            for index in reference.rounds:
                arguments[index] = self._disturbed(arguments[index].astype(float), SINGLE)
        self._precisions[node.result] = precision
        values = np.reshape(reference(*arguments, **named), result.shape)
        self.may_overflow |= bool(reference.terms) and largest(values) > _NEAR_OVERFLOW
        if self._rng and precision:
            values = values + self.own_error(node, values) * self._rng.uniform(-1, 1, values.shape)
            for index in reference.writes:
                self.view(node.arguments[index])[...] = arguments[index]
        result[...] = np.trunc(values) if is_integer(node.result.type) else values
        if limit := _OVERFLOW.get(node.result.type):
            result[np.abs(result) >= limit] *= np.inf

    def _disturbed(self, value: Any, precision: float) -> Any:
        if not (self._rng and isinstance(value, np.ndarray) and value.dtype.kind == "f"):
            return value
        return value * (1 + precision * self._rng.uniform(-1, 1, value.shape))


def _quantized_block(node: Node) -> int:
    """A product with a quantized operand turns the other into 8 bits, with one scale for so many values."""
    types = {it.type for it in node.arguments if isinstance(it, Region) and not is_integer(it.type)}
    if node.reference.precision < HALF or not (quantized := types - _ROUNDING.keys()):
        return 0
    return 32 if quantized <= _SHORT_BLOCKS else 256


def _as_if_quantized(values: Array, block: int, rng: np.random.Generator) -> Array:
    """An outlier costs the others in its block their accuracy."""
    blocks = values.reshape(-1, math.gcd(block, values.shape[-1]))
    errors = _QUANTIZED_ROUNDING * largest_per(blocks, "row") * rng.uniform(-1, 1, blocks.shape)
    return values + errors.reshape(values.shape)


def _terms(reference: Reference, arguments: Sequence[Any], results: int) -> int:
    arrays = [item for item in arguments if isinstance(item, np.ndarray)]
    lengths = [max(array.shape[-1], array.size // results) for array in arrays]
    return reference.terms(*arguments) if reference.terms else max(lengths, default=1)


def _precision(node: Node, terms: int) -> float:
    """The coarsest of the op's own, its types', and what the additions of a long sum lose."""
    reference = node.reference
    addition = 2.0**-12 if reference.precision >= HALF else 2.0**-24
    types = [item.type for item in (*node.arguments, node.result) if isinstance(item, Region)]
    return max(reference.precision, addition * math.sqrt(terms), *map(rounding, types))


def _fine_precision(node: Node, terms: int) -> float:
    return max(SINGLE, 2.0**-24 * math.sqrt(terms), _ROUNDING.get(node.result.type, 0))


def largest(values: Array) -> float:
    """In magnitude, of those that are finite."""
    return float(np.abs(values).max(initial=0, where=np.isfinite(values)))


def largest_per(values: Array, per: Scope) -> Array | float:
    if per == "tensor" or (per == "row" and values.shape[-1] < _SHORTEST_ROW):
        return largest(values)
    sizes: Array = np.abs(values, dtype=float)
    sizes[~np.isfinite(sizes)] = 0
    return sizes.max(-1, keepdims=True) if per == "row" else sizes
