"""Ops that move values, and compute little or nothing."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from patchkit.graphs.builder import ALL_TYPES, FLOATS, PACKED, QUANTIZED, WHOLE_ROWS, GraphBuilder
from patchkit.graphs.choices import SIZES
from patchkit.graphs.definitions import EXACT, SINGLE, Reference, generator, reference
from patchkit.graphs.evaluation import Array
from patchkit.graphs.graph import Variable
from patchkit.graphs.ops._arrays import tiled

_FACTORS = 1, 2, 3, 33
_LARGE_COPIES: dict[str, Any] = {"volume": 5 << 20, "sizes": (*SIZES, 65536 * 32 + 1)}  # past a grid of tiles


def _copy(name: str, g: GraphBuilder) -> Variable:
    a = g.operand(*ALL_TYPES)
    if name == "cont" and g.flag("flattened"):
        return g.cont_2d(a, a.ne[0] * a.ne[1], a.ne[2] * a.ne[3])
    return g.dup(a) if name == "dup" else g.cont(a)


COPIES = [generator(name, **_LARGE_COPIES)(partial(_copy, name)) for name in ("dup", "cont")]
REFERENCES = [
    *(
        Reference(name, lambda a, *rest: a, EXACT)
        for name in ("dup", "cont", "cont_2d", "cont_4d", "cast", "cpy")
    ),
    Reference("concat", lambda a, b, dim: np.concatenate([a, b], 3 - dim), EXACT),
    Reference("roll", lambda a, *shifts: np.roll(a, shifts, (3, 2, 1, 0)), EXACT),
    Reference("repeat_4d", lambda a, *ne: np.broadcast_to(tiled(a, ne[::-1]), ne[::-1]), EXACT),
    Reference("pad_ext", lambda a, *ends: np.pad(a, np.reshape(ends, (4, 2))[::-1]), EXACT),
    Reference("pad_ext_circular", lambda a, *ends: np.pad(a, np.reshape(ends, (4, 2))[::-1], "wrap"), EXACT),
    Reference("pad_reflect_1d", lambda a, *ends: np.pad(a, [(0, 0)] * 3 + [ends], "reflect"), EXACT),
    Reference("diag", lambda a: np.where(np.eye(a.shape[-1]), a, 0), EXACT),
    Reference("tri", lambda a, kind: np.triu(a, kind) if kind < 2 else np.tril(a, 2 - kind), EXACT),
    Reference("diag_mask_zero", np.tril, EXACT),
]


@generator("CPY", **_LARGE_COPIES)
def cpy_graph(g: GraphBuilder) -> Variable:
    source = g.type(*ALL_TYPES)
    target = g.type(source, *FLOATS, QUANTIZED, "i32", name="b.type")
    ne = g.shape(max(source, target, key=g.block))
    if target == "i32" != source:
        a = g.tensor("a", ne, source, low=-9, high=9)
    else:
        a = g.tensor("a", ne, source, values=g.filling("a") if source in FLOATS else "random")
    reshaped = {False: ne, "flat": (ne[0] * ne[1], ne[2] * ne[3]), "swapped": (ne[0], ne[3], ne[1], ne[2])}
    return g.cpy(a, g.tensor("b", reshaped[g.choice("b.reshaped", *reshaped)], target))


@generator("CONCAT")
def concat_graph(g: GraphBuilder) -> Variable:
    a, dim = g.operand(*ALL_TYPES), g.choice("dim", 0, 1, 2, 3)
    ne = [*a.ne]
    ne[dim] = g.size("added", multiple=g.block(a.type) if dim == 0 else 1)
    return g.concat(a, g.tensor("b", ne, a.type), dim)


@generator("ROLL")
def roll_graph(g: GraphBuilder) -> Variable:
    a = g.operand(*FLOATS, "i32", layout=WHOLE_ROWS)
    shifts = [g.choice(f"shift{index}", 0, 1, -1, 5, -2) for index in range(4)]
    return g.roll(a, *(max(1 - size, min(size - 1, shift)) for size, shift in zip(a.ne, shifts, strict=True)))


def _repeated(g: GraphBuilder, ne: tuple[int, ...]) -> list[int]:
    return [size * g.size(f"times{index}", *_FACTORS, 65536) for index, size in enumerate(ne)]


@generator("REPEAT")
def repeat_graph(g: GraphBuilder) -> Variable:
    a = g.operand(*ALL_TYPES)
    return g.repeat_4d(a, *_repeated(g, a.ne))


@generator("REPEAT_BACK")
def repeat_back_graph(g: GraphBuilder) -> Variable:
    type, ne = g.type(), g.shape()
    return g.repeat_back(g.tensor("a", _repeated(g, ne), type), g.tensor("b", ne, type, ()))


@reference(precision=SINGLE)
def repeat_back(a: Array, b: Array) -> Any:
    split = [number for whole, size in zip(a.shape, b.shape, strict=True) for number in (whole // size, size)]
    return a.reshape(split).sum((0, 2, 4, 6))


@generator("PAD")
def pad_graph(g: GraphBuilder) -> Variable:
    a, is_circular = g.operand(), g.flag("circular")
    ends = [g.choice(f"{side}{index}", 0, 1, 3) for index in range(4) for side in ("left", "right")]
    g.assume(np.prod([size + sum(ends[2 * i : 2 * i + 2]) for i, size in enumerate(a.ne)]) < 1 << 21)
    g.assume(not is_circular or all(end <= a.ne[index // 2] for index, end in enumerate(ends)))
    return (g.pad_ext_circular if is_circular else g.pad_ext)(a, *ends)


@generator("PAD_REFLECT_1D")
def pad_reflect_1d_graph(g: GraphBuilder) -> Variable:
    a = g.operand("f32", layout=PACKED)
    return g.pad_reflect_1d(
        a, *(min(a.ne[0] - 1, g.choice(side, 1, 0, 9, 300)) for side in ("left", "right"))
    )


@generator("DIAG", volume=1 << 17)
def diag_graph(g: GraphBuilder) -> Variable:
    ne0 = g.size("ne0", 1, 2, 3, 8, 33, 257)
    ne = ne0, 1, g.size("ne2", multiple=ne0) // ne0, g.size("ne3")
    return g.diag(g.tensor("a", ne, g.type()))


@generator("TRI")
def tri_graph(g: GraphBuilder) -> Variable:
    side = g.size("side", 1, 2, 3, 8, 31, 33, 64, 129, 513)
    a = g.tensor("a", (side, side, g.size("ne2", multiple=side) // side, g.size("ne3")), g.type(), PACKED)
    return g.tri(a, getattr(g, f"TRI_TYPE_{g.choice('part', 'LOWER', 'LOWER_DIAG', 'UPPER', 'UPPER_DIAG')}"))


def _diag_mask(name: str, g: GraphBuilder) -> Variable:
    return g.call(name, g.operand(), g.choice("n_past", 0, 1, 5))


@reference(precision=EXACT, canonical=lambda y, *rest: np.where(y < -3e38, -np.inf, y))  # CUDA's is finite
def diag_mask_inf(a: Array, past: int) -> Array:
    return np.where(np.tri(a.shape[2], a.shape[3], past), a, -np.inf)


MASKS = [generator(name)(partial(_diag_mask, name)) for name in ("diag_mask_inf", "diag_mask_zero")]


@generator("GET_ROWS")
def get_rows_graph(g: GraphBuilder) -> Variable:
    a = g.operand(*FLOATS, QUANTIZED, "i32")
    return g.get_rows(
        a, g.tensor("ids", (g.size("taken"), *a.ne[2:]), "i32", values="indices", below=a.ne[1])
    )


@reference(precision=SINGLE)  # a device may dequantize in another order
def get_rows(a: Array, ids: Array) -> Array:
    return np.take_along_axis(a, ids[0][..., None].astype(int), 2)


@generator("GET_ROWS_BACK")
def get_rows_back_graph(g: GraphBuilder) -> Variable:
    type, ne0, taken, rows = g.type(), g.size("ne0"), g.size("taken"), g.size("rows")
    ids = g.tensor("ids", [taken], "i32", PACKED, "indices", below=rows)
    return g.get_rows_back(g.tensor("a", (ne0, taken), type), ids, g.tensor("c", (ne0, rows), layout=()))


@reference(precision=SINGLE, terms=lambda a, *rest: a.shape[2])
def get_rows_back(a: Array, ids: Array, like: Array) -> Array:
    result = np.zeros(like.shape[2:])
    np.add.at(result, ids.reshape(-1), a[0, 0])
    return result


@generator("SET_ROWS")
def set_rows_graph(g: GraphBuilder) -> Variable:
    a = g.operand(*FLOATS, QUANTIZED, layout=WHOLE_ROWS)
    rows = max(1, a.ne[1] // g.choice("one_row_in", 1, 2, 5))
    b = g.tensor("b", (a.ne[0], rows, *a.ne[2:]), g.type(name="b.type"), WHOLE_ROWS, g.filling("b"))
    ne = g.broadcast("ids", (rows, *a.ne[2:], 1), (1, 2))
    type = g.type("i64", "i32", name="ids.type")
    return g.set_rows(a, b, g.tensor("ids", ne, type, WHOLE_ROWS, "indices", below=a.ne[1], unique=True))


@reference(precision=EXACT)
def set_rows(a: Array, b: Array, ids: Array) -> Array:
    result = a.copy()
    np.put_along_axis(result, tiled(ids[0][..., None], (*b.shape[:3], 1)), b, 2)
    return result


def _into_part(name: str, g: GraphBuilder) -> Variable:
    type = g.type("f32", "i32", "f16") if name == "set" else "f32"
    b = g.tensor("b", g.shape(), type)
    margins = [g.choice(f"margin{index}", 0, 1, 3) for index in range(4)]
    a = g.tensor("a", [size + margin for size, margin in zip(b.ne, margins, strict=True)], type, PACKED)
    nb = g.strides(type, a.ne)
    offset = sum(stride * margin for stride, margin in zip(nb, margins, strict=True))
    return g.call(name, a, b, *nb[1:], offset if g.flag("at_the_end") else 0)


def _with_part(kept: int, a: Array, b: Array, *nb_and_offset: int) -> Array:
    """`a` is packed, and `b` goes into a view of it."""
    *nb, offset = nb_and_offset
    size, result = nb[0] // a.shape[3], a.flatten()
    strides = [stride // size * result.itemsize for stride in (*nb[::-1], size)]
    part = np.lib.stride_tricks.as_strided(result[offset // size :], b.shape, strides)
    part[...] = kept * part + b
    return result


PARTS = [
    *(generator(name)(partial(_into_part, name)) for name in ("acc", "set")),
    Reference("acc", partial(_with_part, 1), SINGLE),
    Reference("set", partial(_with_part, 0), EXACT),
]
