"""State-space models and linear attention. Most results are the outputs, and then the final states."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from patchkit.graphs.builder import PACKED, WHOLE_ROWS, GraphBuilder
from patchkit.graphs.definitions import generator, reference
from patchkit.graphs.evaluation import Array
from patchkit.graphs.graph import Variable
from patchkit.graphs.ops._arrays import tiled

_TOKENS = 1, 2, 3, 4, 5, 6, 7, 8, 9, 31, 32, 33, 64, 65, 129, 300
_SEQUENCES = 1, 2, 3, 4, 33
_HEADS = 1, 2, 3, 4, 32


@generator("SSM_CONV", 1 << 22)
def ssm_conv_graph(g: GraphBuilder) -> Variable:
    width, channels = g.choice("width", 4, 3, 2, 5, 7, 9, 15, 31), g.size("channels", multiple=_tile(g, 128))
    a = g.tensor("a", (width - 1 + g.size("tokens"), channels, g.size("sequences")), g.type())
    y = g.ssm_conv(a, g.tensor("w", (width, channels), g.type(name="w.type")))
    then = g.choice("then", False, "silu", "add_silu")
    y = g.add(y, g.tensor("bias", [channels], layout=PACKED)) if then == "add_silu" else y
    return g.silu(y) if then else y


def _tile(g: GraphBuilder, size: int) -> int:
    """GPUs take only whole tiles, so that is the plain case."""
    return 1 if g.flag("ragged") else size


@reference(terms=lambda a, w: w.shape[-1])
def ssm_conv(a: Array, w: Array) -> Any:
    windows = np.lib.stride_tricks.sliding_window_view(a[0], w.shape[-1], -1)
    return np.einsum("sctk,ck->stc", windows, w[0, 0])


@generator("SSM_SCAN", 1 << 22)
def ssm_scan_graph(g: GraphBuilder) -> Variable:
    is_mamba2 = g.flag("mamba2")
    state = g.size("state", *((128, 256) if is_mamba2 else (16,)), *((8, 33, 64) if g.flag("ragged") else ()))
    head_size = g.size("head_size", 1, 2, 4, 5, multiple=_tile(g, 16)) if is_mamba2 else 1
    groups = g.size("groups", 1, 2, 4) if is_mamba2 else 1
    heads = groups * g.size("heads", 1, 2, 3, 5, 32, multiple=1 if is_mamba2 else _tile(g, 128))
    tokens, sequences = g.size("tokens", *_TOKENS), g.size("sequences", *_SEQUENCES)
    rows = ("offset", "strided")
    operands = (
        g.tensor("s", (state, head_size, heads, sequences + 1), layout=PACKED),
        g.tensor("x", (head_size, heads, tokens, sequences), layout=rows),
        g.tensor("dt", (heads, tokens, sequences), layout=PACKED, low=-4, high=g.choice("range", 1, 25)),
        g.tensor("A", (1 if is_mamba2 else state, heads), layout=PACKED, low=-4, high=-0.5),
        g.tensor("B", (state, groups, tokens, sequences), layout=rows),
        g.tensor("C", (state, groups, tokens, sequences), layout=rows),
        g.tensor("ids", [sequences], "i32", PACKED, "indices", below=sequences + 1, unique=True),
    )
    return g.ssm_scan(*operands, *([1] if g.has("ssm_scan", "K") else []))


def _scan(state: Array, step: Callable[..., tuple[Array, Array]], *inputs: Array) -> Array:
    """The first two axes of each input are the sequence and the token."""
    outputs = []
    for token in range(inputs[0].shape[1]):
        state, output = step(state, *(values[:, token] for values in inputs))
        outputs.append(output)
    return np.concatenate([np.stack(outputs, 1).reshape(-1), state.reshape(-1)])


# Backends may scan in chunks, as products of matrices in half precision.
@reference(precision=2.0**-11, terms=lambda s, *rest: s.shape[-1])
def ssm_scan(
    s: Array, x: Array, dt: Array, a: Array, b: Array, c: Array, ids: Array, *snapshots: int
) -> Array:
    def step(state: Array, x: Array, dt: Array, b: Array, c: Array) -> tuple[Array, Array]:
        dt = np.logaddexp(0, dt)[..., None, None]
        b, c = (np.repeat(part, x.shape[1] // part.shape[1], 1)[:, :, None] for part in (b, c))
        state = state * np.exp(dt * a[0, 0][:, None]) + dt * x[..., None] * b
        return state, (state * c).sum(-1)

    return _scan(s[ids.reshape(-1)], step, x, dt[0], b, c)


def _linear_attention(g: GraphBuilder) -> tuple[Callable[..., Variable], Variable, tuple[int, int]]:
    """What makes an operand with a vector for each head and token; the state; and the shape of one token."""
    size, heads = g.size("head_size", 64, 128, 8, 33), g.size("heads", *_HEADS)
    sequences = g.size("sequences", *_SEQUENCES)
    tokens = sequences * g.size("tokens", *_TOKENS)

    def operand(name: str, low: float = -1, high: float = 1) -> Variable:
        return g.tensor(name, (size, heads, tokens), layout=PACKED, low=low, high=high)

    return operand, g.tensor("s", (size * size * heads, sequences), layout=PACKED), (size, heads)


def _scan_tokens(state: Array, step: Callable[..., tuple[Array, Array]], *inputs: Array) -> Array:
    """For inputs that hold the tokens of one sequence after those of another."""
    sequences, (heads, size) = state.shape[2], inputs[0].shape[2:]
    by_sequence = (values.reshape(sequences, -1, heads, size) for values in inputs)
    return _scan(state.reshape(sequences, heads, size, size), step, *by_sequence)


def _outer(a: Array, b: Array) -> Any:
    return a[..., :, None] * b[..., None, :]


def _times(matrix: Array, vector: Array) -> Any:
    return (matrix @ vector[..., None])[..., 0]


@generator("RWKV_WKV6", 1 << 16)
def rwkv_wkv6_graph(g: GraphBuilder) -> Variable:
    operand, state, token = _linear_attention(g)
    first = g.tensor("first", token, layout=PACKED)
    return g.rwkv_wkv6(operand("k"), operand("v"), operand("r"), first, operand("decay", 0), state)


@reference(terms=lambda k, *rest: k.shape[-1])
def rwkv_wkv6(k: Array, v: Array, r: Array, first: Array, decay: Array, state: Array) -> Array:
    def step(state: Array, k: Array, v: Array, r: Array, decay: Array) -> tuple[Array, Array]:
        seen = state + first[0, 0][..., None] * _outer(k, v)
        return decay[..., None] * state + _outer(k, v), _times(seen.swapaxes(-1, -2), r)

    return _scan_tokens(state, step, k, v, r, decay)


@generator("GATED_LINEAR_ATTN", 1 << 16)
def gated_linear_attn_graph(g: GraphBuilder) -> Variable:
    operand, state, _ = _linear_attention(g)
    scale = g.choice("scale", 0.125, 2.0)
    return g.gated_linear_attn(operand("k"), operand("v"), operand("q"), operand("gate", 0), state, scale)


@reference(terms=lambda k, *rest: k.shape[-1])
def gated_linear_attn(k: Array, v: Array, q: Array, gate: Array, state: Array, scale: float) -> Array:
    def step(state: Array, k: Array, v: Array, q: Array, gate: Array) -> tuple[Array, Array]:
        state = gate[..., None] * state + _outer(k, v)
        return state, scale * _times(state.swapaxes(-1, -2), q)

    return _scan_tokens(state, step, k, v, q, gate)


@generator("RWKV_WKV7", 1 << 16)
def rwkv_wkv7_graph(g: GraphBuilder) -> Variable:
    operand, state, _ = _linear_attention(g)
    a, b = operand("a", -0.1, 0.1), operand("b", -0.1, 0.1)  # small, or the state would grow without end
    return g.rwkv_wkv7(operand("r"), operand("w", 0, 0.9), operand("k"), operand("v"), a, b, state)


@reference(terms=lambda r, *rest: r.shape[-1])
def rwkv_wkv7(*operands: Array) -> Array:
    def step(state: Array, r: Array, w: Array, k: Array, v: Array, a: Array, b: Array) -> tuple[Array, Array]:
        state = state * w[..., None, :] + _outer(v, k) + _outer(_times(state, a), b)
        return state, _times(state, r)

    return _scan_tokens(operands[-1], step, *operands[:-1])


@generator("GATED_DELTA_NET", 1 << 16)
def gated_delta_net_graph(g: GraphBuilder) -> Variable:
    size, key_heads = g.size("head_size", 16, 32, 64, 128, 8, 33), g.size("key_heads", *_HEADS)
    heads = key_heads * g.size("group", 1, 2, 3)
    rest = g.size("tokens", *_TOKENS), g.size("sequences", *_SEQUENCES)
    norm = round(size**-0.5, 2)  # keys of at most unit length keep the state from growing
    operands = (
        g.tensor("q", (size, key_heads, *rest), layout=WHOLE_ROWS),
        g.tensor("k", (size, key_heads, *rest), layout=WHOLE_ROWS, low=-norm, high=norm),
        g.tensor("v", (size, heads, *rest), layout=WHOLE_ROWS),
        g.tensor("gate", (size if g.flag("gate_per_value") else 1, heads, *rest), layout=PACKED, high=0),
        g.tensor("beta", (1, heads, *rest), layout=PACKED, low=0),
    )
    if g.has("gated_delta_net", "K"):
        return g.gated_delta_net(*operands, g.tensor("s", (size, size, heads, rest[1]), layout=PACKED), 1)
    return g.gated_delta_net(*operands, g.tensor("s", (size * size * heads, 1, rest[1]), layout=PACKED))


@reference(precision=2.0**-11, terms=lambda q, *rest: q.shape[-1])  # in chunks too
def gated_delta_net(
    q: Array, k: Array, v: Array, gate: Array, beta: Array, s: Array, *snapshots: int
) -> Array:
    def step(state: Array, q: Array, k: Array, v: Array, gate: Array, beta: Array) -> tuple[Array, Array]:
        state = state * np.exp(gate)[..., None, :]
        state = state + _outer(beta * (v - _times(state, k)), k)
        return state, _times(state, q) / np.sqrt(size)

    sequences, _, heads, size = v.shape
    return _scan(
        s.reshape(sequences, heads, size, size), step, tiled(q, v.shape), tiled(k, v.shape), v, gate, beta
    )
