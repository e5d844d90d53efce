"""What some nodes gave, against float64 on their own operands."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from patchkit.difftest.driver.checking import SMALLEST_NORMAL, compare_within_rounding
from patchkit.difftest.driver.compare import first_wrong
from patchkit.difftest.driver.quantizing import import_gguf
from patchkit.difftest.driver.tensor import NUMPY_TYPES
from patchkit.difftest.tracing.connection import Unreadable
from patchkit.graphs.definitions import Reference
from patchkit.graphs.evaluation import Array, Evaluation, Node, Region, is_integer, largest, rounding
from patchkit.graphs.nodes import NodeCall, TensorInfo, outputs_of, packed_strides

Values = Mapping[TensorInfo, Array]  # as `blocks_in` gives them
_PRODUCTS = "MUL_MAT", "MUL_MAT_ID"
_MAKE_INFINITY = "DIAG_MASK_INF", "FILL", "TOP_K_MASK"
_MOST_WEIGHTS, _MOST_SCORES = 1 << 22, 1 << 24  # beyond these, a product's rows or the queries are sampled
_EDGE = 64  # rows at each end that are always in the sample, since tiles end there


class Sample(NamedTuple):
    axis: int  # of the result, in ggml's order
    indices: Array


class WrongValue(NamedTuple):
    node: TensorInfo
    detail: str
    is_overflow: bool = False  # the reference is no more finite than the result


def decoded(blocks: Array, type: str) -> Array:
    raw = np.ascontiguousarray(blocks)
    if type in NUMPY_TYPES:
        return raw.view(NUMPY_TYPES[type]).astype(np.int64 if is_integer(type) else np.float64)
    gguf = import_gguf()
    try:
        values = gguf.dequantize(raw.view(np.uint8), gguf.GGMLQuantizationType[type.upper()])
    except (KeyError, NotImplementedError, ValueError):
        raise Unreadable from None
    return np.asarray(values, np.float64)


@cache
def _quantization_error(type: str) -> float:
    """The largest, for values from -1 to 1."""
    gguf, values = import_gguf(), np.random.default_rng(0).uniform(-1, 1, (61, 256))
    kind = gguf.GGMLQuantizationType[type.upper()]
    return largest(gguf.dequantize(gguf.quantize(values, kind), kind) - values)


@dataclass
class Judge:
    references: Mapping[str, Reference]
    sampled: int = 0  # nodes
    _rng: np.random.Generator = field(default_factory=lambda: np.random.default_rng(0))

    def wrong_value(self, calls: Sequence[NodeCall], values: Values, is_fine: bool) -> WrongValue | None:
        """`values` has the operands and the results. Raises Unreadable if nothing can be said."""
        try:
            values, sample = self._narrowed(calls[0], values) if len(calls) == 1 else (values, None)
            with np.errstate(all="ignore"):
                return self._judge(calls, values, is_fine, sample)
        except (ArithmeticError, AttributeError, IndexError, NotImplementedError, TypeError, ValueError):
            raise Unreadable from None  # a form of the op that its reference does not know

    def _narrowed(self, call: NodeCall, values: Values) -> tuple[Values, Sample | None]:
        """Less the rows of a large operand that are not needed, or not in the sample."""
        if call.node.op not in ("GET_ROWS", "FLASH_ATTN_EXT", *_PRODUCTS):
            return values, None
        node, (a, b, *rest) = call.node, call.arguments
        if node.op == "GET_ROWS" and math.prod(a.ne) > _MOST_WEIGHTS:
            rows, places = np.unique(values[b], return_inverse=True)
            ids = places.reshape(values[b].shape).astype(values[b].dtype)
            return {**values, a: values[a][:, :, rows], b: ids}, None
        if node.op in _PRODUCTS:
            share, cut, axis = _MOST_WEIGHTS / math.prod(a.ne), [a], 0
        elif node.op == "FLASH_ATTN_EXT":  # its reference holds the score of each query and key
            share, cut, axis = _MOST_SCORES / math.prod(a.ne[1:]) / b.ne[1], [a, *filter(None, rest[1:2])], 2
        else:
            return values, None
        count = max(int(share * a.ne[1]), _EDGE)
        if count + 2 * _EDGE >= a.ne[1] or call.operands.count(a) > 1:
            return values, None
        self.sampled += 1
        rows = np.union1d(self._rng.choice(a.ne[1], count, False), np.arange(-_EDGE, _EDGE) % a.ne[1])
        kept = {it: values[it][:, :, rows] for it in cut} | {node: values[node].take(rows, 3 - axis)}
        return {**values, **kept}, Sample(axis, rows)

    def _judge(
        self, calls: Sequence[NodeCall], values: Values, is_fine: bool, sample: Sample | None
    ) -> WrongValue | None:
        computed = {call.node for call in calls}
        read = {it for call in calls for it in call.operands if it is not call.destination}
        inputs = {it: decoded(values[it], it.type) for it in read if it.viewed not in computed}

        def region(item: Any) -> Any:
            if not isinstance(item, TensorInfo):
                return item
            if item not in computed and (owner := item.viewed) in computed:
                strides = tuple(stride // item.block_bytes for stride in item.nb[::-1])
                return Region(
                    owner, item.ne[::-1], strides, (item.data - owner.data) // item.block_bytes, item.type
                )
            *outer, blocks = (
                values[item].shape if item in values else (*item.ne[:0:-1], item.ne[0] // item.block)
            )
            shape = *outer, blocks * item.block
            return Region(item, shape, packed_strides(shape[::-1], 1, 1)[::-1], 0, item.type)

        nodes = {
            it.node: Node(
                self.references[it.function],
                [*map(region, it.arguments)],
                region(it.node),
                {"sinks": region(it.sinks)} if it.sinks else {},
            )
            for it in calls
        }

        @cache
        def evaluation(seed: int | None) -> Evaluation:
            return Evaluation(inputs, seed, is_fine).run([*nodes.values()])

        for output in outputs_of(calls):
            node, actual = nodes[output], decoded(values[output], output.type)
            exact = evaluation(None).view(node.result)
            if canonical := node.reference.canonical:
                operands = [
                    evaluation(None).view(it) if isinstance(it, Region) else it for it in node.arguments
                ]
                actual, exact = (canonical(it, *operands) for it in (actual, exact))
            is_finite = np.isfinite(exact).all()
            if not is_finite and output.op not in _MAKE_INFINITY:
                is_new = all(np.isfinite(it).all() for it in inputs.values())
                if is_new and (places := np.flatnonzero(~np.isfinite(actual))).size:
                    where = _place(places[0], actual, sample)
                    return WrongValue(output, f"its operands are finite, and its value {where}", True)
            if not is_finite and np.isnan(exact).all():
                raise Unreadable
            if not is_finite:  # where there is no right value, any will do
                actual, exact = (np.where(np.isnan(exact), 0, it) for it in (actual, exact))
            atol, rtol = SMALLEST_NORMAL.get(output.type, 1e-30), rounding(output.type)
            if output.block > 1:
                atol += 2 * _quantization_error(output.type) * largest(exact)
            # The disturbed evaluations cost the most, and they could only allow more than this.
            least = min(node.reference.precision, 2.0**-21 if is_fine else 1) * largest(exact)
            if np.abs(actual - exact).max() <= atol + least:
                continue

            def disturbed(seed: int) -> Array:
                return exact if canonical else evaluation(seed).view(node.result)  # noqa: B023

            found, atol = compare_within_rounding(actual, exact, disturbed, atol, rtol)
            if found.fault:
                index, count = first_wrong(actual, exact, atol, rtol)
                first = f"the first {_place(index, actual, sample)} and should be {exact.flat[index]:.9g}"
                return WrongValue(output, f"{count} of {actual.size} values are wrong; {first}")
        return None


def _place(index: int, values: Array, sample: Sample | None) -> str:
    place = [*map(int, np.unravel_index(index, values.shape)[::-1])]
    if sample:
        place[sample.axis] = int(sample.indices[place[sample.axis]])
    return f"at {place} is {values.flat[index]:.9g}"
