"""Convolution, pooling and interpolation."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from patchkit.graphs.builder import PACKED, GraphBuilder
from patchkit.graphs.definitions import EXACT, HALF, SINGLE, generator, reference
from patchkit.graphs.evaluation import Array
from patchkit.graphs.graph import Variable

_KERNELS = 1, 2, 3, 4, 5, 11
_MAX, _NEAREST, _BICUBIC, _ALIGN_CORNERS, _ANTIALIAS = 0, 0, 2, 1 << 8, 1 << 9  # ggml's constants


def _geometry(g: GraphBuilder, axes: int, dilated: bool = True) -> tuple[list[int], ...]:
    """The sizes of the input, the kernel and the output, in ggml's order, and then ggml's arguments."""
    kernel = [g.size(f"kernel{axis}", *_KERNELS) for axis in range(axes)]
    output = [g.size(f"out{axis}") for axis in range(axes)]
    strides = [g.choice(f"stride{axis}", 1, 2, 3) for axis in range(axes)]
    pads = [min(g.choice(f"pad{axis}", 0, 1, 2), kernel[axis] - 1) for axis in range(axes)]
    dilations = [g.choice(f"dilation{axis}", 1, 2) if dilated else 1 for axis in range(axes)]
    spare = g.flag("uneven")  # the last stride does not fit
    image = [
        (out - 1) * stride + (size - 1) * dilation + 1 - 2 * pad + spare * (stride - 1)
        for out, size, stride, pad, dilation in zip(output, kernel, strides, pads, dilations, strict=True)
    ]
    g.assume(min(image) > 0)
    return image, kernel, output, [*strides, *pads, *dilations]


def _windows(x: Array, kernel: Sequence[int], settings: Sequence[int], outside: float = 0) -> Any:
    """Its last axes become those of the output, and then those of the kernel, which is in NumPy's order."""
    strides, pads, dilations = np.reshape(settings, (3, -1))[:, ::-1][:, -len(kernel) :]
    x = np.pad(x, [(0, 0)] * (x.ndim - len(kernel)) + [(pad, pad) for pad in pads], constant_values=outside)
    spans = [(size - 1) * dilation + 1 for size, dilation in zip(kernel, dilations, strict=True)]
    steps: Any = (..., *(slice(None, None, step) for step in (*strides, *dilations)))
    return np.lib.stride_tricks.sliding_window_view(x, spans, tuple(range(-len(kernel), 0)))[steps]


def _scattered(shape: Sequence[int], values: Array, kernel: Sequence[int], settings: Sequence[int]) -> Array:
    """The transpose of _windows: each value is added at the place that it would be taken from."""
    size = math.prod(shape)
    places = _windows(np.arange(size).reshape(shape), kernel, settings, size)
    sums = np.bincount(places.reshape(-1), np.broadcast_to(values, places.shape).reshape(-1), size + 1)
    return sums[:size].reshape(shape)


@generator("IM2COL")
def im2col_graph(g: GraphBuilder) -> Variable:
    is_2d = not g.flag("one_axis")
    image, kernel, _, settings = _geometry(g, 1 + is_2d)
    channels, batch, type = g.size("channels"), g.size("batch"), g.type("f32", "f16", name="output.type")
    w = g.tensor("w", (*kernel, channels, 1), g.type(type, "f32", "f16", "bf16", name="w.type"), ())
    a = g.tensor("a", (*image, channels, batch), g.type())
    return g.im2col(
        w, a, *(settings if is_2d else [n for value in settings for n in (value, 0)]), is_2d, type
    )


@reference(precision=EXACT)
def im2col(w: Array, a: Array, *rest: Any) -> Any:
    *settings, is_2d, _ = rest
    if is_2d:
        return np.moveaxis(_windows(a, w.shape[2:], settings), 1, 3)
    return np.moveaxis(_windows(a[0], w.shape[3:], settings), 1, 2)


@generator("IM2COL_BACK")
def im2col_back_graph(g: GraphBuilder) -> Variable:
    image, kernel, output, settings = _geometry(g, 2)
    channels, batch = g.size("channels"), g.size("batch")
    dy = g.tensor("a", (channels * math.prod(kernel), *output, batch), g.type())
    w = g.tensor("w", (*kernel, channels, 1), layout=())
    return g.im2col_back(dy, w, [*image, channels, batch], *settings, True)


@reference(precision=SINGLE)
def im2col_back(dy: Array, w: Array, ne: list[int], *rest: Any) -> Any:
    values = np.moveaxis(dy.reshape(*dy.shape[:3], *w.shape[1:]), 3, 1)
    return _scattered(ne[::-1], values, w.shape[2:], rest[:-1])


@generator("IM2COL_3D")
def im2col_3d_graph(g: GraphBuilder) -> Variable:
    image, kernel, _, settings = _geometry(g, 3)
    channels, batch, type = g.size("channels"), g.size("batch"), g.type("f32", "f16", name="output.type")
    w = g.tensor("w", (*kernel, channels), type, ())
    return g.im2col_3d(w, g.tensor("a", (*image, channels * batch), g.type()), channels, *settings, type)


@reference(precision=EXACT)
def im2col_3d(w: Array, a: Array, channels: int, *rest: Any) -> Any:
    return np.moveaxis(_windows(a.reshape(-1, channels, *a.shape[1:]), w.shape[1:], rest[:-1]), 1, 4)


@generator("COL2IM_1D")
def col2im_1d_graph(g: GraphBuilder) -> Variable:
    _, kernel, output, (stride, pad, _) = _geometry(g, 1, dilated=False)
    g.assume((output[0] - 1) * stride + kernel[0] > 2 * pad)
    channels = g.size("channels")
    return g.col2im_1d(
        g.tensor("a", (kernel[0] * channels, output[0]), g.type(), PACKED), stride, channels, pad
    )


@reference(precision=SINGLE)
def col2im_1d(a: Array, stride: int, channels: int, pad: int) -> Array:
    values = a.reshape(a.shape[2], channels, -1).swapaxes(0, 1)
    length = (a.shape[2] - 1) * stride + values.shape[2] - 2 * pad
    return _scattered((channels, length), values, values.shape[2:], (stride, pad, 1))


@generator("CONV_2D", 1 << 21)
def conv_2d_graph(g: GraphBuilder) -> Variable:
    image, kernel, _, settings = _geometry(g, 2)
    channels = g.size("channels")
    w = g.tensor("w", (*kernel, channels, g.size("filters")), g.type(name="w.type"))
    return g.conv_2d_direct(w, g.tensor("a", (*image, channels, g.size("batch")), g.type()), *settings)


@reference(precision=HALF, terms=lambda w, *rest: w[0].size)
def conv_2d_direct(w: Array, a: Array, *settings: int) -> Any:
    return np.einsum("ncyxij,ocij->noyx", _windows(a, w.shape[2:], settings), w)


@generator("CONV_2D_DW")
def conv_2d_dw_graph(g: GraphBuilder) -> Variable:
    image, kernel, _, settings = _geometry(g, 2)
    channels, batch, types = g.size("channels"), g.size("batch"), (g.type(name="w.type"), g.type())
    if not g.flag("channels_first"):
        w = g.tensor("w", (*kernel, 1, channels), types[0])
        return g.conv_2d_dw_direct(w, g.tensor("a", (*image, channels, batch), types[1]), *settings)
    g.assume(channels > 1 and min(image) > 1)  # or ggml could not tell this layout from the other
    w = g.permute(g.tensor("w", (channels, 1, *kernel), types[0], PACKED), 3, 2, 0, 1)
    a = g.permute(g.tensor("a", (channels, *image, batch), types[1], PACKED), 2, 0, 1, 3)
    return g.conv_2d_dw_direct(w, a, *settings)


@reference(terms=lambda w, *rest: w[0].size)
def conv_2d_dw_direct(w: Array, a: Array, *settings: int) -> Any:
    return np.einsum("ncyxij,cij->ncyx", _windows(a, w.shape[2:], settings), w[:, 0])


@generator("CONV_3D", 1 << 21)
def conv_3d_graph(g: GraphBuilder) -> Variable:
    image, kernel, _, settings = _geometry(g, 3)
    channels, batch, filters = g.size("channels"), g.size("batch"), g.size("filters")
    w = g.tensor("w", (*kernel, channels * filters), g.type(name="w.type"))
    a = g.tensor("a", (*image, channels * batch), g.type())
    return g.conv_3d_direct(w, a, *settings, channels, batch, filters)


@reference(precision=HALF, terms=lambda w, *rest: w.size // rest[-1])
def conv_3d_direct(w: Array, a: Array, *rest: int) -> Any:
    *settings, channels, batch, filters = rest
    windows = _windows(a.reshape(batch, channels, *a.shape[1:]), w.shape[1:], settings)
    return np.einsum("nczyxijk,ocijk->nozyx", windows, w.reshape(filters, channels, *w.shape[1:]))


@generator("CONV_TRANSPOSE_1D")
def conv_transpose_1d_graph(g: GraphBuilder) -> Variable:
    channels = g.size("channels")
    w = g.tensor(
        "w", (g.size("kernel", *_KERNELS, 16, 129), g.size("filters"), channels), g.type(name="w.type")
    )
    a = g.tensor("a", (g.size("length", *range(1, 6), 33, 257, 1025), channels), g.type())
    return g.conv_transpose_1d(w, a, g.choice("stride", 1, 2, 3, 8), 0, 1)


@reference(precision=HALF, terms=lambda w, *rest: w[0, :, 0].size)
def conv_transpose_1d(w: Array, a: Array, stride: int, pad: int, dilation: int) -> Array:
    shape = w.shape[2], (a.shape[3] - 1) * stride + w.shape[3]
    return _scattered(shape, np.einsum("cx,coi->oxi", a[0, 0], w[0]), w.shape[3:], (stride, 0, 1))


@generator("CONV_TRANSPOSE_2D")
def conv_transpose_2d_graph(g: GraphBuilder) -> Variable:
    kernel, channels = [g.size(f"kernel{axis}", *_KERNELS) for axis in (0, 1)], g.size("channels")
    w = g.tensor("w", (*kernel, g.size("filters"), channels), g.type(name="w.type"))
    a = g.tensor("a", (g.size("width"), g.size("height"), channels, g.size("batch")), g.type())
    return g.conv_transpose_2d_p0(w, a, g.choice("stride", 1, 2, 3))


@reference(precision=HALF, terms=lambda w, *rest: w[:, 0].size)
def conv_transpose_2d_p0(w: Array, a: Array, stride: int) -> Array:
    image = [(size - 1) * stride + kernel for size, kernel in zip(a.shape[2:], w.shape[2:], strict=True)]
    values = np.einsum("ncyx,coij->noyxij", a, w)
    return _scattered((len(a), w.shape[1], *image), values, w.shape[2:], (stride, stride, 0, 0, 1, 1))


def _pooling(g: GraphBuilder, axes: int) -> tuple[list[int], list[int], list[Any]]:
    """The shapes of the input and the output, and ggml's arguments."""
    image, kernel, output, settings = _geometry(g, axes, dilated=False)
    rest = [g.size(f"ne{axis}") for axis in range(axes, 4)]
    kind = g.OP_POOL_AVG if g.flag("average") else g.OP_POOL_MAX
    return [*image, *rest], [*output, *rest], [kind, *kernel, *settings[: 2 * axes]]


@generator("POOL_1D")
def pool_1d_graph(g: GraphBuilder) -> Variable:
    ne, _, arguments = _pooling(g, 1)
    return g.pool_1d(g.tensor("a", ne, g.type()), *arguments)


@reference(precision=SINGLE)
def pool_1d(a: Array, kind: int, kernel: int, stride: int, pad: int) -> Any:
    """Its average leaves the padding out, where that of pool_2d counts it."""
    return (np.nanmax if kind == _MAX else np.nanmean)(_windows(a, [kernel], (stride, pad, 1), np.nan), -1)


@generator("POOL_2D")
def pool_2d_graph(g: GraphBuilder) -> Variable:
    ne, _, arguments = _pooling(g, 2)
    return g.pool_2d(g.tensor("a", ne, g.type()), *arguments)


@reference(precision=SINGLE)
def pool_2d(a: Array, kind: int, k0: int, k1: int, *settings: int) -> Any:
    windows = _windows(a, (k1, k0), (*settings, 1, 1), -np.inf if kind == _MAX else 0)
    return (np.max if kind == _MAX else np.mean)(windows, (-2, -1))


@generator("POOL_2D_BACK")
def pool_2d_back_graph(g: GraphBuilder) -> Variable:
    ne, output, arguments = _pooling(g, 2)
    return g.pool_2d_back(g.tensor("a", output, g.type()), g.tensor("x", ne, values="distinct"), *arguments)


@reference(precision=SINGLE)
def pool_2d_back(dy: Array, x: Array, kind: int, k0: int, k1: int, *settings: int) -> Array:
    windows = _windows(x, (k1, k0), (*settings, 1, 1), -np.inf)
    shares = windows == windows.max((-2, -1), keepdims=True) if kind == _MAX else 1 / (k0 * k1)
    return _scattered(x.shape, dy[..., None, None] * shares, (k1, k0), (*settings, 1, 1))


@generator("UPSCALE", 1 << 18)
def upscale_graph(g: GraphBuilder) -> Variable:
    a, mode = g.operand("f32"), g.choice("mode", "NEAREST", "BILINEAR", "BICUBIC")
    # Nearest takes powers of two: with other factors, rounding decides which of two values is taken.
    factors = (2, 1, 4, 0.5) if mode == "NEAREST" else (2, 1, 3, 1.5, 0.5, 0.4)
    ne = [size * g.choice(f"factor{axis}", *factors) for axis, size in enumerate(a.ne[:2])]
    g.assume(all(size == int(size) for size in ne) if mode == "NEAREST" else max(a.ne[:2]) <= 513)
    flags = {"NEAREST": (), "BILINEAR": ("ALIGN_CORNERS", "ANTIALIAS"), "BICUBIC": ("ALIGN_CORNERS",)}[mode]
    flag = g.choice("flag", False, *flags)
    word = getattr(g, f"SCALE_MODE_{mode}{f' | g.SCALE_FLAG_{flag}' if flag else ''}")
    planes = a.ne[2] * g.choice("factor2", 1, 2)
    return g.interpolate(a, *(max(1, int(size)) for size in ne), planes, a.ne[3], word)


@reference(precision=2.0**-14, floor=1)  # a place in a row of 513 is rounded to that
def interpolate(a: Array, *rest: int) -> Array:
    *ne, mode = rest
    for axis, size in zip((3, 2, 1, 0), ne, strict=True):
        if axis < 2 or mode == _NEAREST:
            a = np.take(a, np.arange(size) * a.shape[axis] // size, axis)
        else:
            a = np.moveaxis(np.moveaxis(a, axis, -1) @ _resampling(a.shape[axis], size, mode), -1, axis)
    return a


def _resampling(old: int, new: int, mode: int) -> Any:
    """The weight of each old value in each new one."""
    is_aligned = bool(mode & _ALIGN_CORNERS)
    scale = (new - 1) / (old - 1) if is_aligned and min(old, new) > 1 else new / old
    centre = 0 if is_aligned else 0.5
    sources = np.arange(-2, old + 2)  # those outside take the value at the edge
    x = np.abs(np.subtract.outer(sources, (np.arange(new) + centre) / scale - centre))
    if mode & _ANTIALIAS:
        weights = np.maximum(0, 1 - x[2:-2] * min(1, scale))
        return weights / weights.sum(0)
    if mode & 0xFF == _BICUBIC:  # Keys's kernel, with a = -0.75
        weights = np.where(x < 1, (1.25 * x - 2.25) * x * x + 1, (x < 2) * -0.75 * (x - 1) * (x - 2) ** 2)
    else:
        weights = np.maximum(0, 1 - x)
    return np.equal.outer(np.arange(old), np.clip(sources, 0, old - 1)) @ weights
