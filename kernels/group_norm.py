"""Each group of channels is brought to mean 0 and variance 1. The last group may have fewer channels."""

from patchkit.verify import case
from patchkit.verify.sweep import checked


@case(side=[3, 24], channels=[6, 5], batch=[1, 3])
def group_norm_last_group(g, side, channels, batch):
    """Three groups. CUDA has another kernel for groups of 1,024 values or more."""
    g = checked(g)
    g.expect(g.group_norm(g.random((side, side, channels, batch), low=0), 3, 1e-5))
