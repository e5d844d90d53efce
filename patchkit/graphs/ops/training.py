"""The loss and the optimizers."""

from __future__ import annotations

from typing import Any

import numpy as np

from patchkit.graphs.builder import PACKED, GraphBuilder
from patchkit.graphs.definitions import generator, reference
from patchkit.graphs.evaluation import Array
from patchkit.graphs.graph import Variable
from patchkit.graphs.ops._arrays import softmax


def _logits_and_labels(g: GraphBuilder) -> tuple[Variable, Variable]:
    high = g.choice("range", 3, 100)
    logits = g.operand(low=-high, high=high)
    return logits, g.tensor("labels", logits.ne, logits.type, low=0)


@generator("CROSS_ENTROPY_LOSS")
def loss_graph(g: GraphBuilder) -> Variable:
    return g.cross_entropy_loss(*_logits_and_labels(g))


@reference(floor=1)
def cross_entropy_loss(logits: Array, labels: Array) -> Any:
    shifted = logits - logits.max(-1, keepdims=True)
    return -np.mean(np.sum(labels * (shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))), -1))


@generator("CROSS_ENTROPY_LOSS_BACK")
def loss_back_graph(g: GraphBuilder) -> Variable:
    return g.cross_entropy_loss_back(g.tensor("dy", [1], layout=PACKED, low=0.5), *_logits_and_labels(g))


@reference
def cross_entropy_loss_back(dy: Array, logits: Array, labels: Array) -> Any:
    return dy * (softmax(logits) - labels) / logits[..., 0].size


def _parameter(g: GraphBuilder) -> Variable:
    a = g.operand(layout=())
    g.modify("set_param", a)
    return a


@generator("OPT_STEP_ADAMW")
def adamw_graph(g: GraphBuilder) -> Variable:
    a = _parameter(g)
    m, v = g.tensor("m", a.ne, a.type, ()), g.tensor("v", a.ne, a.type, (), low=0.1)
    settings = g.tensor("settings", [7], layout=PACKED, low=0.1, high=0.9)
    return g.opt_step_adamw(a, g.tensor("gradient", a.ne, a.type), m, v, settings)


@reference(writes=(2, 3))
def opt_step_adamw(a: Array, gradient: Array, m: Array, v: Array, settings: Array) -> Any:
    rate, beta1, beta2, eps, decay, correction1, correction2 = settings.reshape(-1)
    m[...] = beta1 * m + (1 - beta1) * gradient
    v[...] = beta2 * v + (1 - beta2) * gradient**2
    return a * (1 - rate * decay) - rate * m * correction1 / (np.sqrt(v * correction2) + eps)


@generator("OPT_STEP_SGD")
def sgd_graph(g: GraphBuilder) -> Variable:
    a = _parameter(g)
    settings = g.tensor("settings", [2], layout=PACKED, low=0.1, high=0.9)
    return g.opt_step_sgd(a, g.tensor("gradient", a.ne, a.type), settings)


@reference
def opt_step_sgd(a: Array, gradient: Array, settings: Array) -> Any:
    rate, decay = settings.reshape(-1)
    return a * (1 - rate * decay) - rate * gradient
