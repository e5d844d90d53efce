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
MOST_WEIGHTS = 1 << 22  # of a product's first operand, beyond which its rows are sampled
_EDGE = 64  # rows at each end that are always in the sample, since tiles end there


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
        values, columns = self._narrowed(calls[0], values) if len(calls) == 1 else (values, None)
        try:
            with np.errstate(all="ignore"):
                return self._judge(calls, values, is_fine, columns)
        except (ArithmeticError, AttributeError, IndexError, NotImplementedError, TypeError, ValueError):
            raise Unreadable from None  # a form of the op that its reference does not know

    def _narrowed(self, call: NodeCall, values: Values) -> tuple[Values, Array | None]:
        """Less the rows of a large operand that are not needed or not sampled, and the columns then left."""
        a, b, *_ = *call.operands, None, None
        if not a or not b or a is b or math.prod(a.ne) <= MOST_WEIGHTS:
            return values, None
        if call.node.op == "GET_ROWS":
            rows, places = np.unique(values[b], return_inverse=True)
            ids = places.reshape(values[b].shape).astype(values[b].dtype)
            return ({**values, a: values[a][:, :, rows], b: ids} if rows[-1] < a.ne[1] else values), None
        count = max(MOST_WEIGHTS * a.ne[1] // math.prod(a.ne), _EDGE)
        if call.node.op not in _PRODUCTS or count + 2 * _EDGE >= a.ne[1]:
            return values, None
        self.sampled += 1
        rows = np.union1d(self._rng.choice(a.ne[1], count, False), np.arange(-_EDGE, _EDGE) % a.ne[1])
        return {**values, a: values[a][:, :, rows], call.node: values[call.node][..., rows]}, rows

    def _judge(
        self, calls: Sequence[NodeCall], values: Values, is_fine: bool, columns: Array | None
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
                    where = _place(places[0], actual, columns)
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
                first = f"the first {_place(index, actual, columns)} and should be {exact.flat[index]:.9g}"
                return WrongValue(output, f"{count} of {actual.size} values are wrong; {first}")
        return None


def _place(index: int, values: Array, columns: Array | None) -> str:
    column, *others = map(int, np.unravel_index(index, values.shape)[::-1])
    return f"at {[column if columns is None else int(columns[column]), *others]} is {values.flat[index]:.9g}"
