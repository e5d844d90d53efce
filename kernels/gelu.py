"""ggml's GELU is the tanh approximation, and GELU_ERF the exact form. They differ by up to 4.7e-4."""

import _activations as reference
import numpy as np

from patchkit.verify import case


@case(form=["tanh", "erf"])
def gelu(g, form):
    x = g.input(np.linspace(-6, 6, 1024))
    if form == "tanh":
        g.expect(g.gelu(x), reference.gelu_tanh(x.values), **reference.gelu_tolerance(g))
    else:
        g.expect(g.gelu_erf(x), reference.gelu_erf(x.values), atol=2e-6)


@case
def gelu_erf_view(g):
    """The backend must get it right, or leave it to another."""
    x = g.random((1, 1, 2, 3))
    y = g.gelu_erf(g.permute(x, 0, 1, 3, 2))
    if g.refuses(y):
        g.check(not g.refuses(g.gelu(x)), "the backend refuses plain inputs too")
    else:
        g.expect(y, reference.gelu_erf(x.values.swapaxes(0, 1)), atol=2e-6)
