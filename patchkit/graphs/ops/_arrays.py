"""Mathematics that several references share."""

from __future__ import annotations

import numpy as np

from patchkit.graphs.evaluation import Array


def tiled(values: Array, shape: tuple[int, ...]) -> Array:
    """Repeated as a whole, as ggml broadcasts for an element-wise op."""
    return np.tile(
        values, [size // own if own > 1 else 1 for size, own in zip(shape, values.shape, strict=True)]
    )


def grouped(values: Array, shape: tuple[int, ...]) -> Array:
    """With each matrix repeated in its place, as ggml broadcasts for a product."""
    for axis in (0, 1):
        if 1 < values.shape[axis] < shape[axis]:
            values = np.repeat(values, shape[axis] // values.shape[axis], axis)
    return values


def transposed(values: Array) -> Array:
    return values.swapaxes(-1, -2)


def sigmoid(x: Array) -> Array:
    return np.exp(-np.logaddexp(0, -x))


def softmax(x: Array, sinks: Array | None = None) -> Array:
    """A sink is one more logit for each head, whose share is dropped."""
    extra = -np.inf if sinks is None else sinks.reshape(-1, 1, 1)
    top = np.maximum(x.max(-1, keepdims=True), extra)
    weights: Array = np.exp(x - top)
    weights /= weights.sum(-1, keepdims=True) + np.exp(extra - top)
    return weights


def masked(logits: Array, mask: Array | None, max_bias: float) -> Array:
    """With ALiBi, each head scales the mask by a slope of its own."""
    if mask is None:
        return logits
    heads = np.arange(logits.shape[1])
    power = 2 ** (len(heads).bit_length() - 1)
    exponents = np.where(heads < power, heads + 1, heads - power + 0.5)
    slopes = 2.0 ** (-max_bias * exponents / power)
    result: Array = logits + slopes[:, None, None] * tiled(mask[:, :, : logits.shape[2]], logits.shape)
    return result
