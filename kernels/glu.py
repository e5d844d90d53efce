"""The split form of a gated unit, whose two inputs may be views with different strides."""

import numpy as np

from patchkit.verify import case

NE = (8, 4, 3, 2)


def first_columns(g, width, type):
    """A view of shape NE, in a tensor with rows this wide, and its values."""
    whole = g.random((width, *NE[1:]), -3, 3, type=type)
    return g.view_4d(whole, *NE, *whole.nb[1:], 0), whole.values[..., : NE[0]]


@case(gate=[8, 24], up=[8, 24], type=["f32", "f16"])
def swiglu_strides(g, gate, up, type):
    (a, x), (b, y) = first_columns(g, gate, type), first_columns(g, up, type)
    rtol = 2**-10 if type == "f16" else 1e-5  # a unit in the last place of F16
    g.expect(g.swiglu_split(a, b), x / (1 + np.exp(-x)) * y, rtol=rtol)
