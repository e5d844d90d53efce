"""Attention, and the ops that serve it."""

from __future__ import annotations

from typing import Any

import numpy as np

from patchkit.graphs.builder import FLOATS, PACKED, QUANTIZED, WHOLE_ROWS, GraphBuilder
from patchkit.graphs.definitions import EXACT, HALF, SINGLE, generator, reference
from patchkit.graphs.evaluation import Array
from patchkit.graphs.graph import Variable
from patchkit.graphs.ops._arrays import grouped, masked, softmax, tiled, transposed

_HEADS = (64, 64), (128, 128), (32, 32), (40, 40), (72, 72), (80, 80), (96, 96), (112, 112), (256, 256)
_UNEQUAL_HEADS = (192, 128), (320, 256), (512, 512), (576, 512), (8, 8), (20, 12)


@generator("FLASH_ATTN_EXT", 1 << 19)
def flash_attn_ext_graph(g: GraphBuilder) -> Variable:
    key_size, value_size = g.choice("head_size", *_HEADS, *_UNEQUAL_HEADS)
    type = g.type("f16", "f32", "bf16", QUANTIZED)
    keys = g.size("keys") if g.flag("ragged") else g.size("tiles", 1, 2, 3, 4, 17, 64, multiple=256)
    queries, kv_heads, batch = g.size("queries"), g.size("kv_heads"), g.size("ne3")
    heads = kv_heads * g.size("group", 1, 2, 3, 4, 6, 8, 12, 16, 20, 32)
    g.assume(queries * heads * batch * key_size <= 1 << 22)
    q = g.tensor("q", (key_size, queries, heads, batch), layout=WHOLE_ROWS, values=g.filling("q"))
    kv_batch = 1 if g.flag("kv.shared") else batch
    k = g.tensor("k", (key_size, keys, kv_heads, kv_batch), type, WHOLE_ROWS)
    value_type = g.type(type, *FLOATS, QUANTIZED, name="v.type")
    v = g.tensor("v", (value_size, keys, kv_heads, kv_batch), value_type, WHOLE_ROWS)
    mask, max_bias = None, 0.0
    if not g.flag("unmasked"):
        ne = keys, queries, heads if g.flag("mask_per_head") else 1, batch if g.flag("mask_per_batch") else 1
        mask, max_bias = g.tensor("m", ne, "f16", PACKED, "mask"), g.choice("max_bias", 0.0, 8.0)
    y = g.flash_attn_ext(q, k, v, mask, round(4 / key_size**0.5, 2), max_bias, g.choice("softcap", 0.0, 2.0))
    if g.has("flash_attn_ext_add_sinks") and g.flag("sinks"):
        g.modify("flash_attn_ext_add_sinks", y, g.tensor("sinks", [heads], layout=PACKED, low=-2, high=6))
    if g.has("flash_attn_ext_set_prec") and g.flag("precise"):
        g.modify("flash_attn_ext_set_prec", y, g.PREC_F32)
    return y


@reference(precision=HALF, terms=lambda q, k, *rest: max(k.shape[2:]))
def flash_attn_ext(
    q: Array, k: Array, v: Array, mask: Any, scale: float, max_bias: float, softcap: float, sinks: Any = None
) -> Any:
    logits = scale * q @ transposed(grouped(k, q.shape))
    logits = softcap * np.tanh(logits / softcap) if softcap else logits
    return (softmax(masked(logits, mask, max_bias), sinks) @ grouped(v, q.shape)).swapaxes(1, 2)


@generator("LIGHTNING_INDEXER", 1 << 22)
def lightning_indexer_graph(g: GraphBuilder) -> Variable:
    size, heads = g.size("head_size", 128, 64, 32), g.size("heads", 1, 4, 32, 64)
    keys, tokens, batch = g.size("keys"), g.size("tokens"), g.size("ne3")
    q = g.tensor("q", (size, heads, tokens, batch), layout=WHOLE_ROWS)
    k = g.tensor("k", (size, 1, keys, batch), g.type(*FLOATS, QUANTIZED), WHOLE_ROWS)
    weights = g.tensor("w", (heads, tokens, 1, batch), layout=WHOLE_ROWS)
    mask = g.tensor("m", g.broadcast("m", (keys, tokens, 1, batch), [3]), "f16", PACKED, "mask")
    return g.lightning_indexer(q, k, weights, mask)


@reference(precision=HALF, terms=lambda q, *rest: q.shape[-1], floor=1)
def lightning_indexer(q: Array, k: Array, weights: Array, mask: Array) -> Any:
    matches = np.maximum(q @ transposed(k.swapaxes(1, 2)), 0)
    scores = (weights.swapaxes(1, 2) @ matches).swapaxes(1, 2)
    return scores + tiled(mask, scores.shape)


@generator("TOP_K_MASK")
def top_k_mask_graph(g: GraphBuilder) -> Variable:
    type, ne = g.type("f32", "f16"), g.shape()
    mask = g.tensor("m", g.broadcast("m", ne, (1, 2, 3)), type, WHOLE_ROWS)
    picks = g.tensor(
        "picks", (g.size("k", 1, 2, 7, 64, 300), *ne[1:]), "i32", values="indices", below=ne[0] + 1
    )
    extra = g.tensor("extra", (2, *ne[1:]), "i32", values="indices", below=ne[0]) if g.flag("extra") else None
    return g.top_k_mask(mask, picks, None, None, extra)


@reference(precision=EXACT)
def top_k_mask(mask: Array, picks: Array, score: None, blocks: None, extra: Array | None) -> Array:
    kept = np.zeros((*picks.shape[:3], mask.shape[3] + 1), bool)  # the last is for a pick out of range
    np.put_along_axis(kept, picks if extra is None else np.concatenate([picks, extra], -1), True, -1)
    return np.where(kept[..., :-1], tiled(mask, kept[..., :-1].shape), -np.inf)


@generator("WIN_PART")
def win_part_graph(g: GraphBuilder) -> Variable:
    window = g.size("window", 1, 2, 3, 7)
    return g.win_part(g.tensor("a", g.shape(dimensions=3)), window)


@reference(precision=EXACT)
def win_part(a: Array, window: int) -> Any:
    image = np.pad(a[0], [(0, -a.shape[1] % window), (0, -a.shape[2] % window), (0, 0)])
    return image.reshape(len(image) // window, window, -1, window, a.shape[3]).swapaxes(1, 2)


@generator("WIN_UNPART")
def win_unpart_graph(g: GraphBuilder) -> Variable:
    window, (channels, width, height, _) = g.size("window", 1, 2, 3, 7), g.shape(dimensions=3)
    windows = -(-width // window) * -(-height // window)
    return g.win_unpart(g.tensor("a", (channels, window, window, windows)), width, height, window)


@reference(precision=EXACT)
def win_unpart(a: Array, width: int, height: int, window: int) -> Any:
    rows = -(-height // window)
    image = a.reshape(rows, -1, *a.shape[1:]).swapaxes(1, 2).reshape(rows * window, -1, a.shape[3])
    return image[:height, :width]


@generator("GET_REL_POS", 1 << 16)
def get_rel_pos_graph(g: GraphBuilder) -> Variable:
    side = g.size("side", 1, 2, 3, 14, 33)
    return g.get_rel_pos(g.tensor("a", (g.size("ne0"), 2 * side - 1), g.type("f16", *FLOATS)), side, side)


@reference(precision=EXACT)
def get_rel_pos(a: Array, queries: int, keys: int) -> Any:
    return a[0, 0][np.subtract.outer(np.arange(queries), np.arange(keys)) + keys - 1]


@generator("ADD_REL_POS", 1 << 16)
def add_rel_pos_graph(g: GraphBuilder) -> Variable:
    side, ne1, ne2, ne3 = g.size("side", 1, 2, 3, 14), g.size("ne1"), g.size("ne2"), g.size("ne3")
    a = g.tensor("a", (side * side, ne1 * ne2, ne3), layout=PACKED)
    return g.call("add_rel_pos", a, *(g.tensor(name, (side, ne1, ne2, ne3), layout=PACKED) for name in "wh"))


@reference(precision=SINGLE)
def add_rel_pos(a: Array, widths: Array, heights: Array) -> Any:
    return a.reshape(*widths.shape, -1) + widths[..., None, :] + heights[..., None]
