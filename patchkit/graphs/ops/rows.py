"""Ops that reduce, normalize or sort each row."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from patchkit.graphs.builder import PACKED, GraphBuilder
from patchkit.graphs.definitions import EXACT, SINGLE, Reference, generator, reference
from patchkit.graphs.evaluation import Array
from patchkit.graphs.graph import Variable
from patchkit.graphs.ops._arrays import masked, softmax
from patchkit.graphs.ops.rope import rotated


def _reduction(name: str, g: GraphBuilder) -> Variable:
    return g.call(name, g.operand("f32") if name == "cumsum" else g.operand())


def _norm(name: str, g: GraphBuilder) -> Variable:
    a = g.operand(values=g.filling("a"))
    y = g.call(name, a, _epsilon(g, 0 if g.flag("a.sparse") else a.ne[0]))
    then = g.choice("then", False, "mul", "mul_add", "scale", *(["mul_rope"] if name == "rms_norm" else []))
    if not then or then == "scale":
        return g.scale(y, 0.5) if then else y
    w = g.tensor("w", g.broadcast("w", a.ne), a.type)
    y = g.mul(w, y) if w.ne == a.ne and g.flag("swapped") else g.mul(y, w)
    if then == "mul_add":
        y = g.add(y, g.tensor("bias", g.broadcast("bias", a.ne), a.type))
    return rotated(g, Variable(y.name, a.ne, a.type)) if then == "mul_rope" else y


def _epsilon(g: GraphBuilder, values: int) -> float:
    """A few values can have no variance to speak of, and then the result is all rounding error."""
    epsilon: float = g.choice("eps", 0.1, 1e-5, 0.0)
    g.assume(epsilon == 0.1 or values >= 16)
    return epsilon


def _standardized(x: Array, eps: float, axis: int | tuple[int, ...] = -1) -> Any:
    return (x - x.mean(axis, keepdims=True)) / np.sqrt(x.var(axis, keepdims=True) + eps)


def _chosen(indices: Array, a: Array, *rest: object) -> Array:
    """The values at these indices, which are the same however ties are broken. NaN marks a bad row."""
    indices = indices.astype(np.int64)
    is_repeated = (np.diff(np.sort(indices)) == 0).any(-1, keepdims=True)
    is_bad = is_repeated | (indices < 0) | (indices >= a.shape[-1])
    return np.where(is_bad, np.nan, np.take_along_axis(a, indices % a.shape[-1], -1))


GENERATORS = [
    *(generator(name)(partial(_reduction, name)) for name in ("sum", "sum_rows", "mean", "cumsum")),
    *(generator(name)(partial(_norm, name)) for name in ("norm", "rms_norm", "l2_norm")),
]
REFERENCES = [
    Reference("sum", np.sum, SINGLE),
    Reference("sum_rows", lambda a: a.sum(-1), SINGLE),
    Reference("mean", lambda a: a.mean(-1), SINGLE),
    Reference("cumsum", lambda a: a.cumsum(-1), SINGLE),
    Reference("norm", _standardized),
    Reference("rms_norm", lambda a, eps: a / np.sqrt(np.mean(a * a, -1, keepdims=True) + eps)),
    Reference("l2_norm", lambda a, eps: a / np.maximum(np.linalg.norm(a, axis=-1, keepdims=True), eps)),
    Reference(
        "argmax", lambda a: a.argmax(-1), EXACT, canonical=lambda at, a: _chosen(at.reshape(1, 1, -1, 1), a)
    ),
    Reference("argsort", lambda a, down: np.argsort(-a if down else a), EXACT, canonical=_chosen),
    Reference(
        "top_k", lambda a, k: np.argsort(-a)[..., :k], EXACT, canonical=lambda *it: np.sort(_chosen(*it))
    ),
    Reference("count_equal", lambda a, b: np.sum(a == b), EXACT),
    Reference("soft_max", softmax),
    Reference(
        "soft_max_ext_back", lambda dy, y, scale, _: scale * y * (dy - np.sum(dy * y, -1, keepdims=True))
    ),
]


@generator("GROUP_NORM")
def group_norm_graph(g: GraphBuilder) -> Variable:
    a, groups = g.operand(), g.size("groups", 1, 2, 3, 32)
    g.assume(-(-a.ne[2] // groups) * (groups - 1) < a.ne[2])  # the last group has a channel
    y = g.call("group_norm", a, groups, _epsilon(g, a.ne[0] * a.ne[1]))
    if g.flag("then_mul_add"):
        y = g.add(g.mul(y, g.tensor("w", (1, 1, a.ne[2]), a.type)), g.tensor("bias", (1, 1, a.ne[2]), a.type))
    return y


@reference(terms=lambda a, groups, eps: a[0].size // groups)
def group_norm(a: Array, groups: int, eps: float) -> Array:
    size = -(-a.shape[1] // groups)
    parts = [a[:, start : start + size] for start in range(0, a.shape[1], size)]
    return np.concatenate([_standardized(part, eps, (1, 2, 3)) for part in parts], 1)


@generator("RMS_NORM_BACK")
def rms_norm_back_graph(g: GraphBuilder) -> Variable:
    dy = g.operand()
    return g.rms_norm_back(dy, g.tensor("x", dy.ne, dy.type), _epsilon(g, dy.ne[0]))


@reference(floor=1)
def rms_norm_back(dy: Array, x: Array, eps: float) -> Any:
    square = np.mean(x * x, -1, keepdims=True) + eps
    return (dy - x * np.mean(x * dy, -1, keepdims=True) / square) / np.sqrt(square)


@generator("SOFT_MAX")
def soft_max_graph(g: GraphBuilder) -> Variable:
    high = g.choice("range", 3, 150)
    a = g.operand(layout=PACKED, low=-high, high=high)
    mask, max_bias = None, 0.0
    if type := g.choice("mask", False, "f32", "f16"):
        ne0, ne1, *batch = g.broadcast("m", a.ne, (2, 3))
        mask = g.tensor("m", (ne0, ne1 + g.choice("extra_mask_rows", 0, 3), *batch), type, PACKED, "mask")
        max_bias = g.choice("max_bias", 0.0, 8.0)
    y = g.call("soft_max_ext", a, mask, g.choice("scale", 1.0, 0.25), max_bias)
    if g.has("soft_max_add_sinks") and g.flag("sinks"):
        g.modify("soft_max_add_sinks", y, g.tensor("sinks", [a.ne[2]], layout=PACKED))
    return y


@reference
def soft_max_ext(a: Array, mask: Array | None, scale: float, max_bias: float, sinks: Any = None) -> Array:
    return softmax(masked(scale * a, mask, max_bias), sinks)


@generator("SOFT_MAX_BACK")
def soft_max_back_graph(g: GraphBuilder) -> Variable:
    dy = g.operand()
    y = g.tensor("p", dy.ne, dy.type, low=0, high=1)
    return g.call("soft_max_ext_back", dy, y, g.choice("scale", 1.0, 0.25), 0.0)


def _sortable(g: GraphBuilder, dimensions: int = 4) -> Variable:
    type, ne = g.type(), g.shape(dimensions=dimensions)
    return g.tensor("a", ne, type, values=g.choice("filling", "distinct", "quarters", "mask"))


@generator("ARGMAX")
def argmax_graph(g: GraphBuilder) -> Variable:
    return g.argmax(_sortable(g, 2))


@generator("ARGSORT")
def argsort_graph(g: GraphBuilder) -> Variable:
    if g.flag("routing"):
        return _routing(g)
    return g.argsort(_sortable(g), g.SORT_ORDER_DESC if g.flag("descending") else g.SORT_ORDER_ASC)


def _routing(g: GraphBuilder) -> Variable:
    """The weights of the experts that each token goes to, which backends compute in one kernel."""
    experts, tokens = (
        g.size("experts", 2, 4, 8, 32, 33, 64, 128, 160, 256, 512),
        g.size("tokens", 1, 2, 5, 33),
    )
    used = min(experts, g.size("used", 1, 2, 4, 8))
    logits = g.tensor("logits", (experts, tokens), layout=PACKED, values="distinct")
    gate = g.choice("gate", "soft_max", "sigmoid", "soft_max_last")
    scores = logits if gate == "soft_max_last" else getattr(g, gate)(logits)
    order = g.argsort(scores, g.SORT_ORDER_DESC)
    best = g.view_4d(order, used, tokens, 1, 1, *g.strides("i32", (experts, tokens, 1))[1:], 0)
    y = g.get_rows(g.reshape_3d(scores, 1, experts, tokens), best)
    if gate == "soft_max_last":
        return g.reshape_3d(g.soft_max(g.reshape_2d(y, used, tokens)), 1, used, tokens)
    if g.flag("normalized"):
        y = g.reshape_2d(y, used, tokens)
        y = g.reshape_3d(g.div(y, g.clamp(g.sum_rows(y), 6.103515625e-5, 1e30)), 1, used, tokens)
    return y


@generator("TOP_K")
def top_k_graph(g: GraphBuilder) -> Variable:
    a = _sortable(g)
    return g.top_k(a, min(a.ne[0], g.choice("k", 1, 2, 7, 40, 500, 2048, 1 << 20)))


@generator("COUNT_EQUAL")
def count_equal_graph(g: GraphBuilder) -> Variable:
    a = g.operand("i32", "f32", values="indices", below=2)
    return g.count_equal(a, g.tensor("b", a.ne, a.type, values="indices", below=2))
