"""Ops in which each result depends on one value of each operand."""

from __future__ import annotations

import math
import random
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from patchkit.graphs.builder import ANY_LAYOUT, EVEN_ROWS, FLOATS, PACKED, QUANTIZED, WHOLE_ROWS, GraphBuilder
from patchkit.graphs.definitions import EXACT, FAST_MATH, HALF, SINGLE, Reference, generator, reference
from patchkit.graphs.evaluation import Array
from patchkit.graphs.graph import Variable
from patchkit.graphs.ops._arrays import sigmoid, tiled

Function = Callable[..., Any]
_erf = np.vectorize(math.erf, otypes=[float])
_PROMPTS = "async_copies", "pipelined", "pipelined async_copies", "swapped", "swapped pipelined"

_STEPS: dict[str, Function] = {
    "abs": np.abs,
    "neg": np.negative,
    "sgn": np.sign,
    "step": lambda x: x > 0,
    "relu": lambda x: np.maximum(x, 0),
    "floor": np.floor,
    "ceil": np.ceil,
    "trunc": np.trunc,
    "round": lambda x: np.trunc(x + np.copysign(0.5, x)),  # as C's roundf
}
_CURVES: dict[str, Function] = {
    "tanh": np.tanh,
    "sigmoid": sigmoid,
    "silu": lambda x: x * sigmoid(x),
    "elu": lambda x: np.where(x > 0, x, np.expm1(x)),
    "gelu": lambda x: x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x))),
    "gelu_erf": lambda x: x / 2 * (1 + _erf(x / math.sqrt(2))),
    "gelu_quick": lambda x: x * sigmoid(1.702 * x),
    "hardsigmoid": lambda x: np.clip((x + 3) / 6, 0, 1),
    "hardswish": lambda x: x * np.clip((x + 3) / 6, 0, 1),
    "softplus": lambda x: np.logaddexp(0, x),
    "exp": np.exp,
    "expm1": np.expm1,
}
_OPS: dict[str, Function] = {"sqr": np.square, "sqrt": np.sqrt, "log": np.log, "sin": np.sin, "cos": np.cos}
_BINARY: dict[str, Function] = {"add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide}
_GATES = {
    "reglu": "relu",
    "swiglu": "silu",
    **{f"geglu{end}": f"gelu{end}" for end in ("", "_erf", "_quick")},
}
_EXTREMES = 1e-12, 1e10  # below any epsilon, and past a 32-bit integer
_FROM_A_TABLE = ("gelu", "gelu_quick")  # the CPU looks these up in float16, by design


def _precision(name: str) -> float:
    return HALF if name in _FROM_A_TABLE else FAST_MATH


def _pointwise(name: str, function: Function, precision: float = FAST_MATH) -> Reference:
    is_gated = "glu" in name  # then another value multiplies the error of its curve
    return Reference(name, function, precision, lambda *arguments: 1, floor=1, is_elementwise=not is_gated)


def _unary(name: str, g: GraphBuilder) -> Variable:
    layout = ANY_LAYOUT if name in _OPS else WHOLE_ROWS
    if name in _STEPS and g.flag("ties"):
        a = g.operand(layout=layout, values="quarters")
    else:
        type, is_positive = g.type(), name in ("sqrt", "log")
        extremes = [*_EXTREMES] * (type != "f16" and (is_positive or name in _STEPS))
        high = g.choice("range", 3, 10, *([] if name in ("exp", "expm1") else [150]), *extremes)
        a = g.tensor("a", g.shape(type), type, layout, low=0 if is_positive else -high, high=high)
    if name == "sin" and g.flag("snake"):
        return _snake(g, a)
    y = g.call(name, a)
    if name in ("silu", "sigmoid", "softplus", "gelu", "relu") and g.flag("then_mul"):
        b = g.tensor("b", g.broadcast("b", a.ne), a.type)
        y = g.mul(b, y) if b.ne == a.ne and g.flag("swapped") else g.mul(y, b)
    return g.sqr(y) if name == "relu" and g.flag("then_sqr") else y


def _snake(g: GraphBuilder, a: Variable) -> Variable:
    """What backends fuse, and what only looks like it."""
    column, type = (1, a.ne[1], 1, 1), g.type(name="w.type")
    factor = g.tensor("w", g.broadcast("w", column), type)
    scale = g.tensor("z", g.broadcast("z", column), g.type(type, *FLOATS, name="z.type"))
    wave = g.mul(g.sqr(g.sin(g.mul(a, factor))), scale)
    addend = g.choice("addend", "a", "b", "b, in place")
    add = g.add_inplace if addend.endswith("in place") else g.add
    return add(a if addend == "a" else g.tensor("b", a.ne, a.type), wave)


def _network(g: GraphBuilder) -> Variable:
    """Several ops, each on any earlier result, so that memory is reused while some are still needed."""
    ne = g.shape()
    results = [g.tensor(name, ne, layout=()) for name in "ab"]
    for step in range(g.choice("steps", 3, 6)):
        x, y = (results[-1 - g.choice(f"{it}{step}_age", 0, 1, 2, 3) % len(results)] for it in "xy")
        op = g.choice(f"op{step}", "mul", "add", "sub", "silu", "cont", "soft_max", "scale", "rms_norm")
        rest = [y] if op in _BINARY else [0.5] if op in ("scale", "rms_norm") else []
        results.append(getattr(g, op)(x, *rest))
    return g.add(results[-1], results[2])


def _offloaded_network(g: GraphBuilder, device: Variable) -> Variable:
    """Branches that cross between two devices. The long one passes a scheduler's 16 splits and 30 inputs."""
    rng, ne = random.Random(g.choice("wiring", *range(16))), (g.size("ne0", 1, 8, 33, 1024),)
    weight, results = g.tensor("w", ne, layout=(), weight=True), list[Variable]()
    for step in range(g.choice("steps", 8, 64)):
        x = g.tensor(f"x{step}", ne, layout=(), low=0.5, high=1.5)
        if results and rng.random() < 0.4:
            x = g.add(x, results.pop(rng.randrange(len(results))))
        y = rng.choice([weight, None, *results[-1:]])
        results.append(g.mul(x, y if y is weight else g.tanh(y)) if y else g.silu(x))
    while len(results) > 1:
        results.append(g.add(results.pop(rng.randrange(len(results))), results.pop()))
    for call in [it for it in g.calls if it.is_node and rng.random() < 0.5]:
        g.offload(Variable(call.result), device)
    return results[0]


def _prompt(g: GraphBuilder, features: list[str]) -> Variable:
    """The CPU starts each batch and needs no result, so the batches overlap."""
    options = {it: True for it in features if it != "swapped"}
    device, ne = g.assign("device", "second_device", **options, batches=7), (g.size("ne0", 8, 33, 1024),)
    operands = g.silu(g.tensor("a", ne, layout=())), g.tensor("b", ne, layout=())
    # The wait before the first copy hides a missing one before the second.
    y = g.add(*operands[:: -1 if "swapped" in features else 1])
    g.offload(y, device)
    return y


def _binary(name: str, g: GraphBuilder) -> Variable:
    if name == "add" and g.is_cpu and (features := g.choice("prompt", False, *_PROMPTS)):
        return _prompt(g, features.split())
    if name == "add" and g.flag("network"):
        device = g.second_device()
        return _offloaded_network(g, device) if device else _network(g)
    y = a = g.operand(*FLOATS, *([QUANTIZED] if name == "add" else []))
    if g.block(a.type) > 1:
        return g.call(name, a, g.tensor("b", a.ne))
    type, ne = g.type(a.type, *FLOATS, name="b.type"), g.broadcast("b", a.ne)
    extremes = [(it / 2, it) for it in _EXTREMES if "f16" not in (a.type, type)]
    low, high = g.choice("range", (0.5, 2), (-2, -0.5) if name == "div" else (-1, 1), *extremes)
    y = g.call(name, y, g.tensor("b", ne, type, low=low, high=high))
    for operand in "cdefhij"[: g.choice("chained", 1, 2, 3, 8) - 1 if name != "sub" else 0]:
        y = g.call(name, y, g.tensor(operand, ne, type, low=0.5, high=2))
    return y


def _glu(name: str, g: GraphBuilder) -> Variable:
    type, high = g.type(), g.choice("range", 3, 150)
    ne = g.shape(type)
    operand = partial(g.tensor, type=type, layout=EVEN_ROWS, low=-high, high=high)
    if name == "swiglu_oai":
        alpha = g.choice("alpha", 1.702, 0.5)
        return g.swiglu_oai(operand("a", ne), operand("b", ne), alpha, g.choice("limit", 7.0, 2.0))
    if name == "swiglu_clamp":
        return g.swiglu_clamp(operand("a", ne), operand("b", ne), g.choice("limit", 7.0, 2.0))
    form = g.choice("form", "split", "halves", "swapped")
    if form == "split":
        return g.call(f"{name}_split", operand("a", ne), operand("b", ne))
    return g.call(name if form == "halves" else f"{name}_swapped", operand("a", (2 * ne[0], *ne[1:])))


def _glu_references(name: str, activation: str) -> list[Reference]:
    def split(a: Array, b: Array) -> Any:
        return (_STEPS | _CURVES)[activation](a) * b

    forms: dict[str, Function] = {
        f"{name}_split": split,
        name: lambda a: split(*np.split(a, 2, -1)),
        f"{name}_swapped": lambda a: split(*np.split(a, 2, -1)[::-1]),
    }
    return [_pointwise(form, function, _precision(activation)) for form, function in forms.items()]


def _broadcasting(function: Function, a: Array, b: Array) -> Any:
    return function(a, tiled(b, a.shape))


def _xielu(x: Array, alpha_n: float, alpha_p: float, beta: float, eps: float) -> Any:
    below = (np.expm1(np.minimum(x, eps)) - x) * (beta + np.logaddexp(0, alpha_n))
    return np.where(x > 0, np.logaddexp(0, alpha_p) * x * x, below) + beta * x


def _swiglu_oai(a: Array, b: Array, alpha: float, limit: float) -> Any:
    gate = np.minimum(a, limit)
    return gate * sigmoid(alpha * gate) * (np.clip(b, -limit, limit) + 1)


GENERATORS = [
    *(generator(name)(partial(_unary, name)) for name in (*_STEPS, *_CURVES, *_OPS)),
    *(generator(name)(partial(_binary, name)) for name in _BINARY),
    *(generator(name)(partial(_glu, name)) for name in (*_GATES, "swiglu_oai", "swiglu_clamp")),
]
REFERENCES = [
    *(_pointwise(name, function, EXACT) for name, function in _STEPS.items()),
    *(_pointwise(name, function, _precision(name)) for name, function in (_CURVES | _OPS).items()),
    *(_pointwise(name, partial(_broadcasting, function), SINGLE) for name, function in _BINARY.items()),
    *(form for name, activation in _GATES.items() for form in _glu_references(name, activation)),
    _pointwise("swiglu_oai", _swiglu_oai),
    _pointwise("swiglu_clamp", lambda a, b, top: _CURVES["silu"](np.minimum(a, top)) * np.clip(b, -top, top)),
    _pointwise("xielu", _xielu),
    _pointwise("leaky_relu", lambda x, slope, in_place: np.where(x > 0, x, slope * x), SINGLE),
    _pointwise("add1", np.add, SINGLE),
    _pointwise("scale", np.multiply, SINGLE),
    _pointwise("scale_bias", lambda a, scale, bias: scale * a + bias, SINGLE),
    _pointwise("clamp", np.clip, EXACT),
    _pointwise("fill", np.full_like, EXACT),
    _pointwise("silu_back", lambda dy, x: dy * sigmoid(x) * (1 + x * sigmoid(-x))),
    _pointwise("sigmoid_back", lambda dy, x: dy * sigmoid(x) * sigmoid(-x)),
]


@generator("XIELU")
def xielu_graph(g: GraphBuilder) -> Variable:
    alphas = g.choice("alpha_n", 4.0, -1.0), g.choice("alpha_p", 2.0, -0.5)
    return g.xielu(
        g.operand(low=-3, high=3), *alphas, g.choice("beta", 0.5, 0.0), g.choice("eps", -1e-6, -0.5)
    )


@generator("LEAKY_RELU")
def leaky_relu_graph(g: GraphBuilder) -> Variable:
    return g.leaky_relu(g.operand(), g.choice("slope", 0.125, 2.0), g.flag("in_place"))


@generator("ADD1")
def add1_graph(g: GraphBuilder) -> Variable:
    a = g.operand(*FLOATS, QUANTIZED, layout=EVEN_ROWS)
    return g.call("add1", a, g.tensor("b", [1], g.type(name="b.type"), PACKED))


@generator("SCALE")
def scale_graph(g: GraphBuilder) -> Variable:
    a = g.operand(layout=WHOLE_ROWS)
    scale, bias = g.choice("scale", 1.5, -0.25, 1.0, 0.0), g.choice("bias", False, 0.25, -2.0)
    y = g.call("scale_bias", a, scale, bias) if bias else g.call("scale", a, scale)
    return g.scale(g.tanh(y), g.choice("softcap", 30.0, 2.0)) if g.flag("then_softcap") else y


@generator("CLAMP")
def clamp_graph(g: GraphBuilder) -> Variable:
    return g.call("clamp", g.operand(), *g.choice("bounds", (-0.5, 0.25), (0.25, 0.75), (-100.0, -0.5)))


@generator("FILL")
def fill_graph(g: GraphBuilder) -> Variable:
    return g.call("fill", g.operand("f32", "f16", layout=PACKED), g.choice("value", 1.5, 0.0))


def _backward(name: str, g: GraphBuilder) -> Variable:
    dy = g.operand()
    return g.call(name, dy, g.tensor("x", dy.ne, dy.type, low=-5, high=5))


BACKWARD = [generator(name)(partial(_backward, name)) for name in ("silu_back", "sigmoid_back")]


@generator("ADD_ID")
def add_id_graph(g: GraphBuilder) -> Variable:
    type, experts = g.type(), g.size("experts", 1, 2, 8, 33)
    a = g.tensor("a", g.shape(dimensions=3), type)
    b = g.tensor("b", (a.ne[0], experts), type)
    return g.add_id(a, b, g.tensor("ids", a.ne[1:3], "i32", values="indices", below=experts))


@reference(precision=SINGLE)
def add_id(a: Array, b: Array, ids: Array) -> Any:
    return a + b[0, 0][ids[0, 0]]


@generator("ARANGE")
def arange_graph(g: GraphBuilder) -> Variable:
    start, step = g.choice("start", 0.0, -3.0), g.choice("step", 1.0, 0.25)
    return g.arange(start, start + step * g.size("ne0"), step)


@reference(precision=SINGLE)
def arange(start: float, stop: float, step: float) -> Array:
    return np.arange(start, stop, step)


@generator("TIMESTEP_EMBEDDING")
def timestep_embedding_graph(g: GraphBuilder) -> Variable:
    steps = g.tensor("a", [g.size("steps")], g.type(), low=0, high=100)
    return g.timestep_embedding(steps, g.size("dim"), g.choice("max_period", 10000, 100))


@reference(floor=1)
def timestep_embedding(steps: Array, dim: int, max_period: int) -> Array:
    angles = steps.reshape(-1, 1) * float(max_period) ** -np.linspace(0, 1, dim // 2, endpoint=False)
    return np.hstack([np.cos(angles), np.sin(angles), np.zeros((steps.size, dim % 2))])
