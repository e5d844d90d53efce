"""Products of matrices."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from patchkit.graphs.builder import FLOATS, PACKED, QUANTIZED, WHOLE_ROWS, GraphBuilder
from patchkit.graphs.definitions import HALF, generator, reference
from patchkit.graphs.evaluation import Array
from patchkit.graphs.graph import Variable
from patchkit.graphs.ops._arrays import grouped, transposed

_VOLUME = 1 << 24  # multiplications
_GROUPS = 1, 2, 3, 4


def _depth(g: GraphBuilder, type: str) -> int:
    """The length of the sums. Many kernels take only whole tiles of it."""
    return g.size("k", multiple=max(g.block(type), g.choice("k_multiple", 1, 32, 256)))


def _gated(g: GraphBuilder, product: Callable[[str], Variable]) -> Variable:
    """A product, or the two of a feed-forward layer and their gate, which backends compute in one kernel."""
    gate = g.choice("then_gate", False, "swiglu", "geglu")
    return g.call(f"{gate}_split", product("gate"), product("a")) if gate else product("a")


@generator("MUL_MAT", _VOLUME)
def mul_mat_graph(g: GraphBuilder) -> Variable:
    type = g.type(*FLOATS, QUANTIZED)
    k, m, n, batch = _depth(g, type), g.size("m"), g.size("n"), (g.size("ne2"), g.size("ne3"))
    results = [size * g.size(f"group{index}", *_GROUPS) for index, size in enumerate(batch, 2)]
    g.assume(m * n * results[0] * results[1] <= 1 << 20)
    b = g.tensor("b", (k, n, *results), g.type(name="b.type"), values=g.filling("b"))

    def product(name: str) -> Variable:
        y = g.mul_mat(g.tensor(name, (k, m, *batch), type, WHOLE_ROWS, weight=not g.flag("scratch")), b)
        if g.has("mul_mat_set_prec") and g.flag("precise"):
            g.modify("mul_mat_set_prec", y, g.PREC_F32)
        for number in range(g.choice("then_add", 0, 1, 2)):
            y = g.add(
                y, g.tensor(f"{name}_bias{number}", g.broadcast("bias", (m, n, *results)), layout=WHOLE_ROWS)
            )
        return y

    return _gated(g, product)


@reference(precision=HALF, terms=lambda a, b: a.shape[-1])
def mul_mat(a: Array, b: Array) -> Any:
    return b @ transposed(grouped(a, b.shape))


@generator("MUL_MAT_ID", _VOLUME)
def mul_mat_id_graph(g: GraphBuilder) -> Variable:
    type = g.type(*FLOATS, QUANTIZED)
    k, m, tokens = _depth(g, type), g.size("m"), g.size("tokens")
    experts = g.size("experts", 1, 2, 4, 8, 33, 128, 256, 513)
    used = min(experts, g.choice("used", 1, 2, 4, 6, 8, 10, 32))
    g.assume(m * used * tokens <= 1 << 20)
    b = g.tensor(
        "b", (k, 1 if g.flag("b.shared") else used, tokens), g.type(name="b.type"), values=g.filling("b")
    )
    ids = g.tensor("ids", (used, tokens), "i32", WHOLE_ROWS, "indices", below=experts, unique=True)

    def product(name: str) -> Variable:
        y = g.mul_mat_id(g.tensor(name, (k, m, experts), type, WHOLE_ROWS, weight=True), b, ids)
        if g.flag("then_add_id"):
            y = g.add_id(y, g.tensor(f"{name}_bias", (m, experts), layout=PACKED), ids)
        return y

    y = _gated(g, product)
    return g.mul(y, g.tensor("scales", (1, used, tokens), layout=PACKED)) if g.flag("then_mul") else y


@reference(precision=HALF, terms=lambda a, b, ids: a.shape[-1])
def mul_mat_id(a: Array, b: Array, ids: Array) -> Array:
    ids = ids[0, 0]
    rows = np.broadcast_to(b[0], (*ids.shape, b.shape[-1]))
    result = np.empty((*ids.shape, a.shape[2]))
    for expert in np.unique(ids):
        result[ids == expert] = rows[ids == expert] @ a[0, expert].T
    return result


@generator("OUT_PROD", 1 << 21)
def out_prod_graph(g: GraphBuilder) -> Variable:
    type = g.type(*FLOATS, QUANTIZED)
    m, n, k = g.size("m", multiple=g.block(type)), g.size("n"), g.size("k")
    batch = g.size("ne2"), g.size("ne3")
    results = [size * g.size(f"group{index}", *_GROUPS) for index, size in enumerate(batch, 2)]
    a = g.tensor("a", (m, k, *batch), type, WHOLE_ROWS)
    return g.out_prod(a, g.tensor("b", (n, k, *results), g.type(name="b.type")))


@reference(precision=HALF, terms=lambda a, b: a.shape[2])
def out_prod(a: Array, b: Array) -> Any:
    return transposed(b) @ grouped(a, b.shape)


@generator("SOLVE_TRI", 1 << 20)
def solve_tri_graph(g: GraphBuilder) -> Variable:
    n = g.size("n", 1, 2, 3, 10, 31, 32, 33, 63, 64, 65, 128, 129, 200)
    k, batch = g.size("k"), (g.size("ne2", multiple=n) // n, g.size("ne3"))
    a = g.tensor("a", (n, n, *batch), layout=(), values="triangular")
    return g.solve_tri(a, g.tensor("b", (k, n, *batch), layout=PACKED), True, True, False)


@reference(precision=HALF, terms=lambda a, *rest: a.shape[-1])
def solve_tri(a: Array, b: Array, *form: bool) -> Any:
    return np.linalg.solve(a, b)
