"""Rotary position embedding."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import numpy as np

from patchkit.graphs.builder import PACKED, GraphBuilder
from patchkit.graphs.definitions import Reference, generator
from patchkit.graphs.evaluation import Array
from patchkit.graphs.graph import Variable

_NORMAL, _NEOX, _MROPE, _VISION, _IMROPE = 0, 2, 8, 24, 40  # ggml's modes
_PRECISION = 2.0**-14  # of an angle of up to 64 radians, which kernels make by repeated multiplication
_SCALINGS = {  # ggml's arguments from n_ctx_orig on, but for the base
    False: (512, 1.0, 0.0, 1.0, 32.0, 1.0),
    "linear": (512, 0.5, 0.0, 1.25, 32.0, 1.0),
    "yarn": (512, 0.5, 0.75, 1.25, 32.0, 1.0),
    "another yarn": (64, 0.25, 1.0, 1.0, 1.0, 0.125),
}


def rotated(g: GraphBuilder, a: Variable, backward: bool = False) -> Variable:
    g.assume(a.ne[0] % 2 == 0)
    mode = g.choice("mode", "NORMAL", "NEOX", "MROPE", "IMROPE", "VISION")
    pairs = a.ne[0] // 2
    pairs = pairs if mode == "VISION" or not g.flag("partial") else max(1, pairs // 2)
    is_multi = mode not in ("NORMAL", "NEOX")
    positions = g.tensor("pos", [a.ne[2] * (4 if is_multi else 1)], "i32", PACKED, "indices", below=64)
    factors = g.tensor("factors", [pairs], layout=PACKED, low=1, high=2) if g.flag("factors") else None
    context, *scaling = _SCALINGS[g.choice("scaling", *_SCALINGS)]
    rest = getattr(g, f"ROPE_TYPE_{mode}"), context, g.choice("base", 10000.0, 100.0), *scaling
    suffix = "_back" if backward else ""
    if not is_multi:
        return g.call(f"rope_ext{suffix}", a, positions, factors, 2 * pairs, *rest)
    if mode == "VISION":
        g.assume(pairs % 2 == 0)
        return g.call(f"rope_multi{suffix}", a, positions, factors, pairs, [pairs // 2] * 2 + [0, 0], *rest)
    part = pairs // g.choice("sections", 3, 4)
    sections = (
        [pairs - 2 * part, part, part, 0]
        if g.choice("sections", 3, 4) == 3
        else [pairs - 3 * part, *[part] * 3]
    )
    return g.call(f"rope_multi{suffix}", a, positions, factors, 2 * pairs, sections, *rest)


def _operand(g: GraphBuilder) -> Variable:
    type, ne0 = g.type(), g.size("pairs", 1, 2, 3, 4, 6, 16, 20, 32, 40, 48, 64, 128, 256, 257, multiple=2)
    return g.tensor("a", (ne0, g.size("ne1"), g.size("ne2"), g.size("ne3")), type)


@generator("ROPE")
def rope_graph(g: GraphBuilder) -> Variable:
    a = _operand(g)
    y = rotated(g, a)
    if not (type := g.choice("then_set_rows", False, "f16", "f32")):
        return y
    g.assume(a.ne[3] == 1 and not g.flag("in_place"))
    width, tokens = a.ne[0] * a.ne[1], a.ne[2]
    cache = g.tensor("cache", (width, tokens + 2), type, ())
    rows = g.tensor("rows", [tokens], "i64", (), "indices", below=tokens + 2, unique=True)
    return g.set_rows(cache, g.view_2d(y, width, tokens, g.strides(a.type, a.ne)[2], 0), rows)


@generator("ROPE_BACK")
def rope_back_graph(g: GraphBuilder) -> Variable:
    return rotated(g, _operand(g), backward=True)


def _rope(
    sign: int,
    a: Array,
    positions: Array,
    factors: Array | None,
    n_dims: int,
    sections: list[int],
    mode: int,
    context: int,
    base: float,
    scale: float,
    extrapolation: float,
    magnitude: float,
    *betas: float,
) -> Array:
    pair = np.arange(n_dims if mode == _VISION else n_dims // 2)
    stream, exponent = _streams(pair, sections, mode)
    angles = positions.reshape(-1, a.shape[1]).T[:, stream] * base ** (-2 * exponent / n_dims)
    angles = angles / (1 if factors is None else factors.reshape(-1)[pair])
    kept: Any = 0.0
    if extrapolation:  # YaRN keeps the fast angles, scales the slow ones, and blends those between
        fast, slow = (n_dims * math.log(context / (beta * 2 * math.pi), base) / 2 for beta in betas)
        low, high = max(0, math.floor(fast)), min(n_dims - 1, math.ceil(slow))
        kept = extrapolation * (1 - np.clip((pair - low) / max(0.001, high - low), 0, 1))
        magnitude *= 1 + 0.1 * math.log(1 / scale)
    angles = angles * (scale * (1 - kept) + kept)
    first, second = (2 * pair, 2 * pair + 1) if mode == _NORMAL else (pair, pair + len(pair))
    turned = (a[..., first] + 1j * a[..., second]) * magnitude * np.exp(sign * 1j * angles)[:, None]
    result = a.copy()
    result[..., first], result[..., second] = turned.real, turned.imag
    return result


def _streams(pair: Array, sections: list[int], mode: int) -> tuple[Array, Array]:
    """For each pair: which of the four positions it takes, and how many steps down its frequency is."""
    if not mode & _MROPE:
        return np.zeros_like(pair), pair
    place, ends = pair % sum(sections), np.cumsum(sections)
    if mode == _IMROPE:
        return np.where(place < 3 * np.take(sections, place % 3), place % 3, 3), pair
    stream = np.searchsorted(ends, place, "right")
    return stream, place - (ends - sections)[stream] if mode == _VISION else pair


def _plain(sign: int, a: Array, positions: Array, factors: Array | None, n_dims: int, *rest: Any) -> Array:
    return _rope(sign, a, positions, factors, n_dims, [], *rest)


REFERENCES = [
    Reference(f"rope_{form}{suffix}", partial(function, sign), _PRECISION, lambda *_: 1, floor=1, rounds=(1,))
    for form, function in (("ext", _plain), ("multi", _rope))
    for suffix, sign in (("", 1), ("_back", -1))
]
