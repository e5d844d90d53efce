"""DeepSeek V4's residual streams."""

from __future__ import annotations

from typing import Any

import numpy as np

from patchkit.graphs.builder import PACKED, GraphBuilder
from patchkit.graphs.definitions import generator, reference
from patchkit.graphs.evaluation import Array
from patchkit.graphs.graph import Variable
from patchkit.graphs.ops._arrays import sigmoid, softmax


@generator("DSV4_HC_COMB", 1 << 17)
def comb_graph(g: GraphBuilder) -> Variable:
    mixes = g.tensor("a", (24, g.size("tokens")))
    scale, base = g.tensor("scale", [3], layout=PACKED), g.tensor("base", [24], layout=PACKED)
    return g.dsv4_hc_comb(mixes, scale, base, g.choice("eps", 1e-6, 0.01), g.choice("iterations", 1, 2, 20))


@reference
def dsv4_hc_comb(mixes: Array, scale: Array, base: Array, eps: float, iterations: int) -> Array:
    weights = softmax((mixes * scale[..., 2] + base)[..., 8:].reshape(-1, 4, 4)) + eps
    for turn in range(2 * iterations - 1):
        weights /= weights.sum(-1 if turn % 2 else -2, keepdims=True) + eps
    return weights


@generator("DSV4_HC_PRE")
def pre_graph(g: GraphBuilder) -> Variable:
    a = g.tensor("a", (g.size("ne0"), g.size("streams", 4, 1, 2, 8), g.size("tokens")))
    if g.has("dsv4_hc_pre_gated") and g.flag("gated"):
        return g.dsv4_hc_pre_gated(a, g.tensor("gate", a.ne), g.choice("scale", 0.5, 2.0))
    return g.dsv4_hc_pre(a, g.tensor("w", a.ne[1:]))


@reference
def dsv4_hc_pre(x: Array, weights: Array) -> Any:
    return np.einsum("thi,th->ti", x[0], weights[0, 0])


@reference
def dsv4_hc_pre_gated(x: Array, gate: Array, scale: float) -> Any:
    return scale * (x * sigmoid(gate)).sum(2)


@generator("DSV4_HC_POST")
def post_graph(g: GraphBuilder) -> Variable:
    width, streams, tokens = g.size("ne0"), g.size("streams", 4, 1, 2, 8), g.size("tokens")
    x, residual = g.tensor("a", (width, tokens)), g.tensor("residual", (width, streams, tokens))
    post, comb = g.tensor("post", (streams, tokens)), g.tensor("comb", (streams, streams, tokens))
    return g.dsv4_hc_post(x, residual, post, comb)


@reference
def dsv4_hc_post(x: Array, residual: Array, post: Array, comb: Array) -> Any:
    return np.einsum("ti,td->tdi", x[0, 0], post[0, 0]) + np.einsum("tsi,tsd->tdi", residual[0], comb[0])
