"""Attention, in a vision tower and in an LLM."""

import numpy as np
from _references import attention, causal_mask, padded, rope, rotate, softmax, view

from patchkit.verify import case

F16 = 2e-3  # flash attention works in F16, whose step near 1 is 1e-3
DIM, HEADS = 16, 4


def _by_head(g, tensor):
    """[dim, head, token] as [dim, token, head], in the form that `supports_op` asks for."""
    return g.permute(g.view_3d(tensor, *tensor.ne[:3], *tensor.nb[1:3], 0), 0, 2, 1, 3)


@case(k_type=["f32", "f16"], v_type=["f32", "f16"], kv_heads=4, force=True)  # control: both F16
@case(k_type="f32", v_type="f32", kv_heads=[2, 1], force=True)
@case(k_type="f32", v_type="f32", kv_heads=2, force=True, env={"GGML_OPENVINO_MANUAL_GQA_ATTN": 1})
def flash_attention_types(g, k_type, v_type, kv_heads):
    q = g.random((DIM, 3, HEADS))
    k, v = (g.random((DIM, 7, kv_heads), type=type) for type in (k_type, v_type))
    mask = g.input(causal_mask(3, 7), "f16")
    reference = attention(q.values, k.values, v.values, mask.values, 0.25)
    g.expect(g.flash_attn_ext(q, k, v, mask, 0.25, 0, 0), reference, atol=F16)


@case
def flash_attention_of_nodes(g):
    """K and V are computed in the graph, so they are F32."""
    inputs = [g.random((DIM, HEADS, 6)) for _ in "qkv"]
    mask = g.input(causal_mask(6, 6), "f16")
    # Older backends take views of unnamed nodes for one another.
    nodes = [g.set_name(g.scale(x, 0.5), name) for x, name in zip(inputs, "qkv", strict=True)]
    y = g.flash_attn_ext(*(_by_head(g, node) for node in nodes), mask, 0.25, 0, 0)
    g.expect(y, attention(*(x.values.swapaxes(0, 1) / 2 for x in inputs), mask.values, 0.25), atol=F16)


def _masked_scores(g, nodes):
    """A graph of `nodes` nodes, an odd number, that looks enough like an LLM to be misread as one."""
    kv, q, mask = g.random((DIM * HEADS, 6)), g.random((DIM, 5, HEADS)), g.input(causal_mask(5, 6))
    k, values = view(g, g.scale(kv, 2), 2 * kv.values, (DIM, HEADS, 6), (DIM, DIM * HEADS))
    scores = g.soft_max_ext(g.mul_mat(g.permute(k, 0, 2, 1, 3), q), mask, 0.25, 0)
    reference = softmax(q.values @ values.transpose(1, 2, 0) * 0.25 + mask.values)
    return padded(g, scores, nodes - 5), reference


def _limit(value):
    return {"backends": "openvino", "env": {"GGML_OPENVINO_NAIVE_GRAPH_SIZE": value}}


@case(nodes=25, **_limit(26))
@case(nodes=301, **_limit(10_000_000_000))
@case(nodes=19, **_limit(""))  # control: the default
def naive_graph_size(g, nodes):
    g.expect(*_masked_scores(g, nodes))


@case(**_limit(100))
def large_graph_of_ropes(g):
    """The LLM path of older backends makes one table of angles, for heads of one size."""
    positions = g.input(np.arange(4))
    g.set_input(positions)
    for dim in (16, 8):
        x = g.random((dim, 2, 4))
        g.expect(padded(g, rope(g, x, positions), 12), rotate(x.values, positions.values))


def naive_graph_size_refused(g, value):
    error = g.failure(g.scale(g.random(8), 2))
    g.check(
        f"GGML_OPENVINO_NAIVE_GRAPH_SIZE must be a positive integer, got '{value}'" in error,
        "it was accepted",
    )


for _value in ("0", "-5", "many", "100x", "2.5", "9" * 20):
    case(naive_graph_size_refused, value=_value, **_limit(_value))


@case(flash=[True, False], tokens=[1, 3], backends="openvino")
def llm_layer(g, flash, tokens):
    """Control: attention over a KV cache as llama.cpp builds it, which takes the backend's LLM path."""
    kv_heads, slots, past = 2, 16, 4
    used, width = past + tokens, DIM * kv_heads
    q, k, v = (g.random((DIM * heads, tokens)) for heads in (HEADS, kv_heads, kv_heads))
    k_cache, v_cache = (g.random((width, slots), type="f16", name=f"cache_{kind}_l0") for kind in "kv")
    new = np.arange(past, used)
    positions, rows, mask = g.input(new), g.input(new, "i64"), g.input(causal_mask(tokens, used), "f16")
    cells = g.input((np.arange(width) * slots + new[:, None]).ravel(), "i64")
    for tensor in (positions, rows, cells, mask):
        g.set_input(tensor)

    q_new, k_new = (rope(g, g.reshape_3d(x, DIM, x.ne[0] // DIM, tokens), positions) for x in (q, k))
    stores = [g.set_rows(k_cache, g.view_2d(k_new, width, tokens, k_new.nb[2], 0), rows)]
    keys, key_values = view(g, k_cache, k_cache.values.copy(), (DIM, kv_heads, used), (DIM, width))
    keys, queries = g.permute(keys, 0, 2, 1, 3), _by_head(g, q_new)
    if flash:
        stores.append(g.set_rows(v_cache, v, rows))
        values, cached = view(g, v_cache, v_cache.values.copy(), (DIM, kv_heads, used), (DIM, width))
        y = g.flash_attn_ext(queries, keys, g.permute(values, 0, 2, 1, 3), mask, 0.25, 0, 0)
    else:  # V is kept transposed, and written an element at a time
        flat = [g.reshape_2d(x, 1, x.ne[0] * x.ne[1]) for x in (v_cache, v)]
        stores.append(g.set_rows(*flat, cells))
        values, cached = view(g, v_cache, v_cache.values.copy(), (used, kv_heads, DIM), (slots * DIM, slots))
        cached = cached.transpose(2, 1, 0)
        scores = g.soft_max_ext(g.mul_mat(keys, queries), mask, 0.25, 0)
        y = g.cont(g.permute(g.mul_mat(g.permute(values, 0, 2, 1, 3), scores), 0, 2, 1, 3))

    key_values[past:] = rotate(k.values.reshape(tokens, kv_heads, DIM), new)
    cached[past:] = v.values.reshape(tokens, kv_heads, DIM)
    by_token = rotate(q.values.reshape(tokens, HEADS, DIM), new), key_values, cached
    g.expect(padded(g, y, 10), attention(*(x.swapaxes(0, 1) for x in by_token), mask.values, 0.25), atol=F16)
    g.run(*stores)
