"""GEGLU is gelu(a) * b, with the tanh form of GELU."""

import numpy as np
from _activations import gelu_tanh, gelu_tolerance

from patchkit.verify import case


@case(halves=["split", "joined", "swapped"])
def geglu(g, halves):
    a, b = g.random((256, 4), -6, 6), g.random((256, 4))
    if halves == "split":
        y = g.geglu_split(a, b)
    elif halves == "joined":
        y = g.geglu(g.input(np.hstack([a.values, b.values])))
    else:
        y = g.geglu_swapped(g.input(np.hstack([b.values, a.values])))
    g.expect(y, gelu_tanh(a.values) * b.values, **gelu_tolerance(g))
