"""Float64 references that several cases share. Arrays are in NumPy's order, shapes in ggml's."""

import numpy as np
from numpy.lib.stride_tricks import as_strided


def softmax(x):
    weights = np.exp(x - x.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


def attention(q, k, v, mask, scale):
    """Arrays are [head, token, dim]; the result is [token, head, dim]. K and V may have fewer heads."""
    k, v = (np.repeat(array, len(q) // len(array), 0) for array in (k, v))
    return (softmax(q @ k.swapaxes(1, 2) * scale + mask) @ v).swapaxes(0, 1)


def causal_mask(queries, keys):
    """The queries are the last of the keys."""
    return np.triu(np.full((queries, keys), -np.inf), keys - queries + 1)


def rotate(x, positions, neox=True):
    """RoPE at base 10,000 of x[token, head, dim], with a position for each token, or each token and pair."""
    pairs = x.shape[-1] // 2
    angle = np.reshape(positions, (len(x), 1, -1)) * 10000.0 ** (-np.arange(pairs) / pairs)
    first, second = (np.s_[..., :pairs], np.s_[..., pairs:]) if neox else (np.s_[..., 0::2], np.s_[..., 1::2])
    result = np.empty_like(x)
    result[first] = x[first] * np.cos(angle) - x[second] * np.sin(angle)
    result[second] = x[first] * np.sin(angle) + x[second] * np.cos(angle)
    return result


def rope(g, x, positions, neox=True):
    """The graph that `rotate` is the reference of."""
    mode = g.ROPE_TYPE_NEOX if neox else g.ROPE_TYPE_NORMAL
    return g.rope_ext(x, positions, None, x.ne[0], mode, 0, 10000, 1, 0, 1, 32, 1)


def view(g, tensor, values, ne, steps=(), offset=0):
    """A view and its values. `steps` (of dimensions 1 and up) and `offset` count elements."""
    *strides, start = (count * tensor.nb[1] // tensor.ne[0] for count in (*steps, offset))
    made = getattr(g, f"view_{len(ne)}d")(tensor, *ne, *strides, start)
    flat = np.ravel(values)[offset:]
    return made, as_strided(flat, ne[::-1], [step * flat.itemsize for step in (1, *steps)][::-1])


def permuted(values, axes):
    """What ggml_permute gives: dimension i goes to `axes[i]`."""
    full = values.reshape((1,) * (4 - values.ndim) + values.shape)
    return np.moveaxis(full, [3, 2, 1, 0], [3 - axis for axis in axes])


def padded(g, tensor, nodes):
    """The same values, an even number of nodes later."""
    for _ in range(nodes // 2):
        tensor = g.scale(g.scale(tensor, 2), 0.5)
    return tensor
