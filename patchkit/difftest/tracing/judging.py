"""What some nodes gave, against float64 on their own operands."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from patchkit.difftest.driver.checking import MARGIN, SMALLEST_NORMAL, compare_within_rounding
from patchkit.difftest.driver.compare import first_wrong
from patchkit.difftest.driver.quantizing import import_gguf
from patchkit.difftest.driver.session import StopRun
from patchkit.difftest.driver.tensor import NUMPY_TYPES
from patchkit.difftest.targets.remote.byte_order import swapped
from patchkit.difftest.tracing.connection import INPUT, Unreadable
from patchkit.graphs.definitions import HALF, Reference
from patchkit.graphs.evaluation import (
    Array,
    Evaluation,
    Node,
    Region,
    is_integer,
    largest,
    largest_per,
    rounding,
)
from patchkit.graphs.nodes import NodeCall, TensorInfo, packed_strides
from patchkit.graphs.subgraph import PRODUCTS, Subgraph, along, blocks_in

Values = Mapping[TensorInfo, Array]  # as `blocks_in` gives them
References = Mapping[str, Reference]
_Bytes = tuple[TensorInfo, Array]
_MAKE_INFINITY = "DIAG_MASK_INF", "FILL", "TOP_K_MASK"
_OUTLIER = 64  # times the median


class Judgement(NamedTuple):
    piece: Subgraph  # that has the first wrong value, or else the largest error
    error: float  # relative to its row's largest value, and beyond the rounding of its type
    fault: str = ""
    wrong: TensorInfo | None = None  # the result that has the fault
    is_overflow: bool = False  # the reference is no more finite than the result
    has_nan: bool = False  # the reference has, so some values have no right one. The others are right


def tolerance_of(
    calls: Sequence[NodeCall], references: References, device: str, is_precise: bool
) -> dict[str, Any]:
    """Options of `expect`. A program's values differ widely in size, so none hides behind another row's."""
    (call, *others), reference = calls, references[calls[0].function]
    if others or any(it.type not in ("f32", "i32") for it in (call.node, *call.operands)):
        return {"per": "row"}
    is_half = reference.precision >= HALF
    # A precise device has no excuse for half precision, but for the CPU backend's table of GELU.
    is_fine = call.node.op in PRODUCTS or (call.node.op.startswith(("GELU", "GEGLU")) and device != "CPU")
    per = "value" if reference.is_elementwise and (is_precise or not is_half) else "row"
    return {"max_error": 0.0, "per": per} if is_precise and is_half and is_fine else {"per": per}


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


def native_blocks(tensor: TensorInfo, raw: Array, is_big_endian: bool) -> Array:
    try:
        own = swapped(raw, tensor.type, tensor.block, tensor.block_bytes) if is_big_endian else raw
    except StopRun:
        raise Unreadable from None
    return blocks_in(own, tensor)


def difference(first: _Bytes, second: _Bytes, is_big_endian: bool, rtol: float = 0) -> float:
    """Between the bytes of two tensors of one type and shape, beyond `rtol`, and relative to `_scales`."""
    type, block = first[0].type, first[0].block
    if np.array_equal(blocks_in(first[1], first[0]), blocks_in(second[1], second[0])):
        return 0
    with suppress(Unreadable), np.errstate(all="ignore"):
        old, new = (decoded(native_blocks(*it, is_big_endian), type) for it in (first, second))
        differs, own = ~np.isclose(new, old, 0, 0, equal_nan=True), np.asarray(largest_per(old, "value"))
        excess = np.abs(new - old) - rtol * own.reshape(-1, block).max(1).repeat(block).reshape(own.shape)
        sizes = excess / (0 if is_integer(type) else _scales(own))
        return float(np.nan_to_num(sizes, nan=np.inf, posinf=np.inf).max(initial=0, where=differs))
    return np.inf


def _scales(sizes: Array) -> Array:
    """Each row's largest size, but an outlier or a mask counts only for itself, however many there are."""
    powers = np.floor(np.log2(ordered := np.sort(sizes)))
    ranks = np.cumsum(powers != np.roll(powers, 1, -1), -1)  # among the powers of two that the row has
    median = ordered.max(-1, keepdims=True, initial=0, where=2 * ranks <= ranks[..., -1:] + 1)
    return np.asarray(np.maximum(sizes, np.minimum(largest_per(sizes, "row"), _OUTLIER * median)))


@cache
def _quantization_error(type: str) -> float:
    """The largest, for values from -1 to 1."""
    gguf, values = import_gguf(), np.random.default_rng(0).uniform(-1, 1, (61, 256))
    kind = gguf.GGMLQuantizationType[type.upper()]
    return largest(gguf.dequantize(gguf.quantize(values, kind), kind) - values)


def judge(subgraph: Subgraph, results: Values, references: References) -> Judgement:
    """Raises Unreadable if nothing can be said."""
    worst = Judgement(subgraph, -1)
    try:
        with np.errstate(all="ignore"):
            for piece, axis, kept in subgraph.pieces():
                own = {node: blocks[along(axis, kept)] for node, blocks in results.items()}
                if (found := _judge(piece, own, references, np.eye(4, dtype=int)[axis] * kept.start)).fault:
                    return found
                worst = max(worst, found, key=lambda it: (it.has_nan, it.error))
    except (ArithmeticError, AttributeError, IndexError, NotImplementedError, TypeError, ValueError):
        raise Unreadable from None  # a form of the op that its reference does not know
    return worst


def _judge(piece: Subgraph, results: Values, references: References, origin: Array) -> Judgement:
    inputs, nodes, per = _inputs(piece), _nodes(piece, results, references), piece.options["per"]

    @cache
    def evaluation(seed: int | None) -> Evaluation:
        return Evaluation(inputs, seed, "max_error" in piece.options, per).run([*nodes.values()])

    def at(index: int) -> str:
        place = origin + np.unravel_index(index, actual.shape)[::-1]
        return f"at {place.tolist()}"

    error, has_nan = 0.0, False
    for output, blocks in results.items():
        node, actual = nodes[output], decoded(blocks, output.type)
        exact = evaluation(None).view(node.result)
        if canonical := node.reference.canonical:
            operands = [evaluation(None).view(it) if isinstance(it, Region) else it for it in node.arguments]
            actual, exact = (canonical(it, *operands) for it in (actual, exact))
        if not np.isfinite(exact).all():
            is_new = output.op not in _MAKE_INFINITY and all(np.isfinite(it).all() for it in inputs.values())
            if is_new and (places := np.flatnonzero(~np.isfinite(actual))).size:
                fault = f"its operands are finite, and its value {at(places[0])} is {actual.flat[places[0]]}"
                return Judgement(piece, 0, fault, output, is_overflow=True)
            # Kernels differ in what they make of NaN, unless they only move it.
            is_nan, only_moves = np.isnan(exact), not any(it.reference.precision for it in nodes.values())
            has_nan |= bool((is_nan & ~(np.isnan(actual) & only_moves)).any())
            actual, exact = (np.where(is_nan, 0, it) for it in (actual, exact))
        if np.array_equal(actual, exact):
            continue
        scale, rtol = largest_per(exact, "row"), rounding(output.type)
        atol = SMALLEST_NORMAL.get(output.type, 1e-30) + (
            output.block > 1 and 2 * _quantization_error(output.type) * scale
        )
        excess, own = (
            np.abs(actual - exact) - (atol + rtol * np.abs(exact)),
            evaluation(None).own_error(node, exact),
        )
        error = max(error, largest(np.maximum(excess, 0) / np.maximum(scale, node.reference.floor)))
        if (
            excess <= MARGIN * own
        ).all():  # the disturbed evaluations cost the most, and could only allow more
            continue

        def disturbed(seed: int) -> Array:
            return exact if canonical else evaluation(seed).view(node.result)  # noqa: B023

        found, atol = compare_within_rounding(actual, exact, disturbed, atol, rtol, per, own)
        if found.fault:
            index, count = first_wrong(actual, exact, atol, rtol)
            pair = actual.flat[index], exact.flat[index]
            first = f"the first {at(index)} {_how_wrong(*pair, _tells_of_weights(pair, output, inputs))}"
            return Judgement(piece, error, f"{count} of {actual.size} values are wrong; {first}", output)
    return Judgement(piece, error, has_nan=has_nan)


def _tells_of_weights(shown: tuple[float, float], output: TensorInfo, inputs: Values) -> bool:
    """A product hides its weights in a sum. Most other ops can be undone, and some only copy."""
    if not output.op.startswith("MUL_MAT") and any(map(_is_of_weights, inputs)):
        return True
    sizes = np.abs([it for it in shown if it and np.isfinite(it)], dtype=np.float32)
    return any(np.isin(np.abs(it, dtype=np.float32), sizes).any() for it in inputs.values())


def _is_of_weights(tensor: TensorInfo) -> bool:
    """Whether a weight went into it by way of no product. All else that went into it may be zero."""
    waiting, seen = [tensor], {tensor}
    while waiting:
        it = waiting.pop()
        if it.is_weight or (it.op == "NONE" and not (it.is_scratch or it.flags & INPUT)):  # few mark them
            return True
        sources = set() if it.op.startswith("MUL_MAT") else {*filter(None, it.src)}
        waiting += sources - seen
        seen |= sources
    return False


def _how_wrong(actual: float, exact: float, is_private: bool) -> str:
    if not is_private:
        return f"is {actual:.9g} and should be {exact:.9g}"
    if not np.isfinite([actual, exact]).all():
        return f"should be {exact}" if np.isfinite(actual) else f"is {actual}"
    return f"is off by {100 * abs(actual - exact) / max(abs(actual), abs(exact)):.3g}%"


def _inputs(piece: Subgraph) -> dict[TensorInfo, Array]:
    read = {it for call in piece.calls for it in call.operands if it is not call.destination}
    blocks = {key: it.blocks for key, it in piece.operands.items() if key in read}
    if any(it is None for it in blocks.values()):
        raise Unreadable
    return {key: decoded(it, key.type) for key, it in blocks.items() if it is not None}


def _nodes(piece: Subgraph, results: Values, references: References) -> dict[TensorInfo, Node]:
    computed = {call.node for call in piece.calls}

    def region(item: Any) -> Any:
        if not isinstance(item, TensorInfo):
            return item
        if item not in computed and (owner := item.viewed) in computed:
            strides = tuple(stride // item.block_bytes for stride in item.nb[::-1])
            return Region(
                owner, item.ne[::-1], strides, (item.data - owner.data) // item.block_bytes, item.type
            )
        ne = piece.operands[item].tensor.ne if item in piece.operands else item.ne
        if item in results:
            ne = results[item].shape[3] * item.block, *results[item].shape[2::-1]
        return Region(item, ne[::-1], packed_strides(ne, 1, 1)[::-1], 0, item.type)

    return {
        it.node: Node(
            references[it.function],
            [*map(region, it.arguments)],
            region(it.node),
            {"sinks": region(it.sinks)} if it.sinks else {},
        )
        for it in piece.calls
    }
