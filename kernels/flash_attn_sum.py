"""Flash attention over many keys, each of which adds little to the sum."""

from patchkit.verify import case
from patchkit.verify.sweep import checked

HEAD = 64


@case(backends="cpu", keys=[16, 8192], type=["f16", "q8_0"])
def flash_attn_sum(g, keys, type):
    """With three queries, the CPU takes one key at a time. A sum in half precision stops growing at 2,048."""
    g = checked(g)
    k, v = (g.random((HEAD, keys), low=0.5, type=type) for _ in range(2))
    g.expect(g.flash_attn_ext(g.random((HEAD, 3)), k, v, None, 1 / HEAD, 0.0, 0.0))
