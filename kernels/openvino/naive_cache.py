"""A small graph is compiled once, and never answered with another graph's model."""

from pathlib import Path

import numpy as np
from _references import permuted, view

from patchkit.verify import case

WATCHED = {"backends": "openvino", "env": {"GGML_OPENVINO_DUMP_IR": 1}}
CAPACITY = 32


def _compiles(g, tensor, reference, **tolerances):
    """Run and check one graph, and say whether that compiled it: each compile writes this file."""
    dump = Path("IR_naive.xml")
    dump.unlink(missing_ok=True)
    g.expect(tensor, reference, **tolerances)
    g.run()
    return dump.exists()


def _silu(x):
    return x / (1 + np.exp(-x))


def _six_layers(g, width):
    """Gives the input, the output, and a function for the reference."""
    x, bound = g.random((width, 4)), 2 / np.sqrt(width)
    layers = [[g.random(ne, -bound, bound, weight=True) for ne in ((width, width), width)] for _ in range(6)]
    y = x
    for weight, bias in layers:
        y = g.silu(g.add(g.mul_mat(weight, y), bias))

    def reference():
        values = x.values
        for weight, bias in layers:
            values = _silu(values @ weight.values.T + bias.values)
        return values

    return x, y, reference


@case(**WATCHED)
def cache_compiles_once(g):
    x, y, reference = _six_layers(g, 32)
    compiled = []
    for _ in range(5):
        x.set(g.rng.uniform(-1, 1, (4, 32)))
        compiled.append(_compiles(g, y, reference, atol=1e-5))
    g.check(compiled == [True, False, False, False, False], f"it compiled {sum(compiled)} times in 5 runs")


@case(width=[32, 1024], backends="openvino", bench=True)
def cache_speed(g, width):
    """The weights are hashed at every call, which the wider graph shows the cost of."""
    _, y, reference = _six_layers(g, width)
    g.expect(y, reference, atol=1e-5)


def _scaled(g, factor):
    """Compute a graph that is told apart by `factor` alone, in tensors of its own."""
    x = g.random(8)
    compiled = _compiles(g, g.scale(x, factor), factor * x.values)
    g.free()
    return compiled


@case(**WATCHED)
def cache_outlives_tensors(g):
    compiled = [_scaled(g, factor) for factor in (2, 3, 2, 3)]
    g.check(
        compiled == [True, True, False, False], f"two graphs, each made twice, compiled {sum(compiled)} times"
    )


@case(**WATCHED)
def cache_is_bounded(g):
    for factor in range(2, CAPACITY + 3):
        _scaled(g, factor)
        g.check(_scaled(g, 1) == (factor == 2), "it compiled a graph that is in constant use again")
    g.check(_scaled(g, 2), f"it kept more than {CAPACITY} models")


@case(**WATCHED)
def cache_ends_with_the_backend(g):
    _scaled(g, 2)
    g.ggml.backend_free(g.handle)
    g.handle = g.ggml.backend_init_by_name(g.job.ggml_device.encode(), g.ggml.ffi.NULL)
    g.check(_scaled(g, 2), "it kept a model after the last backend was freed")


@case(backends="openvino", env={**WATCHED["env"], "GGML_OPENVINO_DISABLE_CACHE": 1})
def cache_disabled(g):
    g.check(_scaled(g, 2) and _scaled(g, 2), "it kept a model")


def _variant(g, differs, second):
    """One of two graphs of one size and the same names."""
    ne = (4, 8) if differs == "shape" and second else (8, 4)
    a, b = g.random(ne), g.random(ne, type="f16" if differs == "type" and second else "f32")
    if differs == "op":
        return (g.mul(a, b), a.values * b.values) if second else (g.add(a, b), a.values + b.values)
    if differs == "unary":
        return (g.silu(a), _silu(a.values)) if second else (g.tanh(a), np.tanh(a.values))
    if differs == "wiring":
        last = b if second else a
        return g.mul(g.add(a, b), last), (a.values + b.values) * last.values
    if differs == "parameter":
        eps = 0.5 if second else 1e-5
        return g.rms_norm(a, eps), a.values / np.sqrt((a.values**2).mean(-1, keepdims=True) + eps)
    if differs == "axes":
        cube, axes = g.random((3, 3, 3)), (1, 2, 0, 3) if second else (2, 0, 1, 3)
        return g.cont(g.permute(cube, *axes)), permuted(cube.values, axes)
    if differs in ("offset", "stride"):
        step, offset = (16 if second else 8, 0) if differs == "stride" else (8, 16 if second else 0)
        part, values = view(g, a, a.values, (4, 2, 1, 1), (step, 32, 32), offset)
        return g.cont(part), values
    return g.mul_mat(b, a), a.values @ b.values.T


def _in_turn(g, differs):
    for second in (False, True, False, True):
        g.expect(*_variant(g, differs, second))
        g.free()


@case(differs=["op", "shape", "type", "wiring", "parameter"], backends="openvino")
def cache_tells_graphs_apart(g, differs):
    _in_turn(g, differs)


@case(differs=["unary", "offset", "stride", "axes"], backends="openvino")
def cache_tells_details_apart(g, differs):
    """These need ops that older backends lack."""
    _in_turn(g, differs)


@case(backends="openvino")
def cache_sees_the_last_bit_of_a_parameter(g):
    for factor in (1, 1 + 2**-23, 1):
        g.expect(g.scale(g.input(np.ones(8)), factor), np.full(8, factor), atol=0, rtol=0)
        g.free()


@case(type=["f32", "f16", "q8_0"], how=["set", "remade"], backends="openvino")
def cache_sees_new_weights(g, type, how):
    tolerance = 2e-2 if type == "q8_0" else 1e-5  # quantized weights are decoded in F16
    for turn in range(3):
        if how == "remade" or not turn:
            g.free()
            weight, x = g.random((32, 16), type=type, weight=True), g.random((32, 4))
            y = g.mul_mat(weight, x)
        weight.set(g.rng.uniform(-1, 1, (16, 32)))
        g.expect(y, x.values @ weight.values.T, atol=tolerance)
        g.run(times=2)


@case(weight=[True, False], backends="openvino")
def cache_sees_equal_weights_made_again(g, weight):
    """Outside a buffer of weights, a quantized tensor is repacked in place when a graph first uses it."""
    values = g.rng.uniform(-1, 1, (16, 64))
    for _ in range(4):
        matrix, x = g.input(values, "q8_0", weight=weight), g.random((64, 4))
        g.expect(g.mul_mat(matrix, x), x.values @ matrix.values.T, atol=2e-2)
        g.free()


@case(backends="openvino")
def cache_sees_one_changed_value(g):
    """The value is written straight into the weight's memory, which the backend is not told of."""
    weight, x = g.random((256, 256), weight=True), g.random((256, 2))
    y = g.mul_mat(weight, x)
    g.expect(y, x.values @ weight.values.T, atol=1e-4)
    g.run()
    values = weight.values.copy()
    values[131, 77] = 9
    weight.set(values)
    weight.is_uploaded = True
    g.ggml.ffi.cast("float *", weight.pointer.data)[131 * 256 + 77] = 9
    g.expect(y, x.values @ values.T, atol=1e-4)


@case(backends="openvino")
def cache_tells_weights_from_inputs(g):
    for is_weight in (True, False, True):
        a, x = g.random((8, 4), name="a", weight=is_weight), g.random((8, 4))
        g.expect(g.add(x, a), x.values + a.values)
        g.free()
