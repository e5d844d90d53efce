"""Reshapes, permutes, views and concatenation, outside the patterns of an LLM."""

import numpy as np
from _references import padded, permuted, softmax, view
from numpy.lib.stride_tricks import sliding_window_view

from patchkit.verify import case


@case(kernel=(4, 4, 3, 48), image=(8, 8, 3, 1), stride=4, type=["f32", "f16"])
@case(kernel=(3, 2, 2, 12), image=(9, 6, 2, 2), stride=1, type="f16")
@case(kernel=(4, 4, 3, 16), image=(8, 8, 3, 1), stride=4, type="f16")  # control: 16 is not 4 * 4 * 3
def patch_embedding(g, kernel, image, stride, type):
    # ggml_conv_2d rounds to F16 on the way. Sums of small whole numbers come through that exactly.
    weight = g.weight(g.rng.integers(-3, 4, kernel[::-1]), type)
    x = g.input(g.rng.integers(-3, 4, image[::-1]), "f32")
    windows = sliding_window_view(x.values, kernel[1::-1], (2, 3))[:, :, ::stride, ::stride]
    reference = np.einsum("nchwyx,ocyx->nohw", windows, weight.values)
    g.expect(g.conv_2d(weight, x, stride, stride, 0, 0, 1, 1), reference)


@case(ne=(2, 3, 4, 5), steps=((5, 24, 1, 1),), padding=[0, 20])
@case(ne=(2, 3, 4, 5), steps=((6, 20, 1, 1), (2, 3, 5, 4)), padding=[0, 20])
@case(ne=(2, 3, 4, 5), steps=((2, 3, 4, 5), (2, 3, 10, 2)), padding=0)
@case(ne=(6, 4, 1, 1), steps=[((2, 3, 4, 1),), ((1, 24, 1, 1),)], padding=0)  # controls
def reshapes(g, ne, steps, padding):
    x = g.random(ne)
    y = padded(g, g.scale(x, 3), padding)
    for step in steps:
        y = g.reshape_4d(y, *step)
    other = g.random(steps[-1])
    g.expect(g.add(y, other), 3 * x.values.reshape(other.values.shape) + other.values)


@case(ne=(4, 3, 5), axes=[(1, 2, 0, 3), (2, 0, 1, 3), (1, 0, 2, 3), (2, 1, 0, 3)], of="node")
@case(ne=(4, 3, 5, 2), axes=[(3, 0, 1, 2), (0, 1, 3, 2)], of="node")
@case(ne=(4, 3, 5), axes=[(1, 2, 0, 3), (0, 2, 1, 3)], of="input")
@case(ne=(4, 3, 5), axes=(1, 2, 0, 3), of="cache_v_l0")
@case(ne=(4, 3, 5), axes=(0, 2, 1, 3), of="node")  # control: a query
def permuted_view(g, ne, axes, of):
    x = g.random((ne[0] * ne[1], int(np.prod(ne[2:]))), name=of)
    tensor, values = (g.scale(x, 2), 2 * x.values) if of == "node" else (x, x.values)
    heads, values = view(g, tensor, values, ne, np.cumprod(ne)[:-1].tolist())
    g.expect(g.cont(g.permute(heads, *axes)), permuted(values, axes))


@case(axes=[(1, 2, 0, 3), (0, 2, 1, 3)], of="node", padding=[0, 20])
@case(axes=(1, 2, 0, 3), of="input", padding=20)
def permuted_half(g, axes, of, padding):
    """V, out of K and V side by side."""
    kv = g.random((24, 5))
    v, values = view(g, g.scale(kv, 1) if of == "node" else kv, kv.values, (4, 3, 5), (4, 24), 12)
    g.expect(padded(g, g.cont(g.permute(v, *axes)), padding), permuted(values, axes))


@case(rows=8, first=[0, 16], type="f32")
@case(rows=5, first=3, type=["f16", "q8_0"])
@case(rows=24, first=0, type="f32")  # control: all of it
def weight_rows(g, rows, first, type):
    """One of the Q, K and V that are stored as one weight."""
    weight, x = g.weight(g.rng.integers(-127, 128, (24, 32)) / 128, type), g.random((32, 4))
    part, values = view(g, weight, weight.values, (32, rows), (32,), 32 * first)
    # Quantized weights are decoded in F16, and ggml's CPU code rounds x to match the weight's type.
    g.expect(g.mul_mat(part, x), x.values @ values.T, atol=1e-5 if type == "f32" else 2e-2)


WINDOWS = {  # of 8 x 24 values: shape, steps, offset
    "columns": ((3, 24), (8,), 4),
    "block": ((4, 3), (8,), 42),
    "row": ((8,), (), 16),
    "heads": ((4, 2, 6), (4, 16), 8),
    "overlapping": ((5, 7), (3,), 1),
}


@case(window=[*WINDOWS], op="mul", weight=True)
@case(window="row", op=["scale", "reshape", "view", "softmax", "mask"], weight=True)
@case(window=["block", "columns"], op="mul", weight=False)
def view_operand(g, window, op, weight):
    source = g.random((8, 24), weight=weight)
    part, values = view(g, source, source.values, *WINDOWS[window])
    if op == "scale":
        part, values = g.scale(part, 2), 2 * values
    elif op == "reshape":
        part, values = g.reshape_2d(part, 2, 4), values.reshape(4, 2)
    elif op == "view":
        part, values = g.view_1d(part, 3, 2 * part.nb[0]), values[2:5]
    elif op == "softmax":
        part, values = g.soft_max(part), softmax(values)
    elif op == "mask":
        logits = g.random(8)
        part, values = g.soft_max_ext(logits, part, 1, 0), softmax(logits.values + values)
    x = g.random(values.shape[::-1])
    g.expect(g.mul(x, part), x.values * values)


@case
def summed_weight_rows(g):
    """All the rows of a weight, added up, look like the sum of experts in a mixture."""
    weight = g.random((8, 2), weight=True)
    first, second = (g.view_2d(weight, 8, 1, weight.nb[2], row * weight.nb[1]) for row in (0, 1))
    g.expect(g.add(first, second), weight.values.sum(0))


@case(force=True)
def product_of_views(g):
    weight, x = g.random((8, 24), weight=True), g.random((8, 6))
    rows, row_values = view(g, weight, weight.values, (8, 5), (8,), 24)
    tokens, token_values = view(g, x, x.values, (8, 2), (8,), 16)
    g.expect(g.mul_mat(rows, tokens), token_values @ row_values.T, atol=1e-5)


@case
def scaled_through_a_view(g):
    """Control: what is scaled in place keeps its shape."""
    x, other = g.random((8, 4)), g.random((8, 4))
    y = g.scale(x, 3)
    g.expect(g.add(other, y), other.values + 6 * x.values)
    g.run(g.scale_inplace(g.view_1d(y, 32, 0), 2))


@case
def rows_set_through_a_view(g):
    """Control."""
    table, row = g.random((8, 4)), g.random(8)
    written = g.set_rows(g.view_2d(table, 8, 2, table.nb[1], 0), row, g.input([1], "i64"))
    g.expect(written, [table.values[0], row.values])


@case(first=(8, 1), second=(8, 4), dim=1, weights=["first", "second", "both", "neither"])
@case(first=(3, 4), second=(8, 4), dim=0, weights="first")
@case(first=(8, 4, 2), second=(8, 4), dim=2, weights=["second", "both"])
@case(first=(8,), second=(8, 1, 1, 3), dim=3, weights="first")
def concat_weight(g, first, second, dim, weights):
    a = g.random(first, weight=weights in ("first", "both"))
    b = g.random(second, weight=weights in ("second", "both"))
    parts = [tensor.values.reshape(tensor.ne[::-1]) for tensor in (a, b)]
    g.expect(g.concat(a, b, dim), np.concatenate(parts, 3 - dim))


@case(op=["transpose", "permute", "pad"], weight=True)
@case(op="permute", weight=False)  # control
def rearranged_weight(g, op, weight):
    matrix = g.random((8, 3), weight=weight)
    if op == "pad":
        y, values = g.pad(matrix, 1, 2, 0, 0), np.pad(matrix.values, [(0, 2), (0, 1)])
    elif op == "permute":
        y, values = g.cont(g.permute(matrix, 2, 0, 1, 3)), permuted(matrix.values, (2, 0, 1, 3))
    else:
        y, values = g.cont(g.transpose(matrix)), matrix.values.T
    x = g.random(y.ne)
    g.expect(g.add(x, y), x.values + values)


@case
def output_of_weights_alone(g):
    """In a large graph, where outputs are bound by their shape."""
    weight = g.random((8, 3), weight=True)
    g.expect(padded(g, weight, 20), weight.values)
