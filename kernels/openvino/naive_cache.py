"""A small graph is compiled once, and never answered with another graph's model."""

from pathlib import Path

import numpy as np
from _references import view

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


@case(**WATCHED)
def cache_compiles_once(g):
    x = g.random((32, 4))
    layers = [(g.random((32, 32), -0.3, 0.3, weight=True), g.random(32, weight=True)) for _ in range(6)]
    y = g.scale(x, 1)
    for weight, bias in layers:
        y = g.add(g.mul_mat(weight, y), bias)
    compiled = []
    for _ in range(5):
        x.set(g.rng.uniform(-1, 1, (4, 32)))
        reference = x.values
        for weight, bias in layers:
            reference = reference @ weight.values.T + bias.values
        compiled.append(_compiles(g, y, reference, atol=1e-5))
    g.check(compiled == [True, False, False, False, False], f"it compiled {sum(compiled)} times in 5 runs")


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
    if differs in ("offset", "stride"):
        step, offset = (16 if second else 8, 0) if differs == "stride" else (8, 16 if second else 0)
        part, values = view(g, a, a.values, (8, 2), (step,), offset)
        return g.cont(part), values
    return g.mul_mat(b, g.scale(a, 1)), a.values @ b.values.T


@case(differs=["op", "unary", "shape", "type", "wiring", "offset", "stride"], backends="openvino")
def cache_tells_graphs_apart(g, differs):
    for second in (False, True, False, True):
        g.expect(*_variant(g, differs, second))
        g.free()


@case(backends="openvino")
def cache_sees_the_last_bit_of_a_parameter(g):
    for factor in (1, 1 + 2**-23, 1):
        g.expect(g.scale(g.input(np.ones(8)), factor), np.full(8, factor), atol=0, rtol=0)
        g.free()


def _project(g, weight, x):
    """A graph that starts with MUL_MAT may run in bf16."""
    return g.mul_mat(weight, g.scale(x, 1))


@case(type=["f32", "f16", "q8_0"], how=["set", "remade"], backends="openvino")
def cache_sees_new_weights(g, type, how):
    tolerance = 2e-2 if type == "q8_0" else 1e-5  # quantized weights are decoded in F16
    for turn in range(3):
        if how == "remade" or not turn:
            g.free()
            weight, x = g.random((32, 16), type=type, weight=True), g.random((32, 4))
            y = _project(g, weight, x)
        weight.set(g.rng.uniform(-1, 1, (16, 32)))
        g.expect(y, x.values @ weight.values.T, atol=tolerance)
        g.run(times=2)


@case(backends="openvino")
def cache_sees_one_changed_value(g):
    """The value is written straight into the weight's memory, which the backend is not told of."""
    weight, x = g.random((256, 256), weight=True), g.random((256, 2))
    y = _project(g, weight, x)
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


@case(backends="openvino")
def cache_sees_output_flags(g):
    for both in (False, True):
        x = g.random(8)
        first = g.scale(x, 3)
        if both:
            g.expect(first, 3 * x.values)
        g.expect(g.scale(first, 5), 15 * x.values)
        g.free()
