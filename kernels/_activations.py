"""References that several cases share."""

import math

import numpy as np


def gelu_tanh(x):
    return 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))


def gelu_erf(x):
    return 0.5 * x * (1 + np.vectorize(math.erf)(x / math.sqrt(2)))


def gelu_tolerance(g):
    """ggml's CPU code looks the tanh form up in a table of F16, which rounds its input and its output."""
    return {"atol": 2e-4, "rtol": 2**-9} if g.backend == "cpu" else {"atol": 2e-6}
